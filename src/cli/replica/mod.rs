//! `deltafan replica`.

mod prepare;
mod promote;

use super::{Error, Global};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add the source's types, tables, indexes and constraints that the replica lacks
    Prepare(prepare::Args),
    /// Cut over: once the replica equals its stopped source, set its sequences and stop the sink for good
    Promote(promote::Args),
}

pub async fn run(command: Command, global: &Global) -> Result<(), Error> {
    match command {
        Command::Prepare(args) => prepare::run(args, global).await,
        Command::Promote(args) => promote::run(args, global).await,
    }
}
