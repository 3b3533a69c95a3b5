//! `deltafan schema` and `deltafan completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Error};

pub fn schema() -> Result<(), Error> {
    Ok(writeln!(std::io::stdout(), "{:#}", crate::config::schema().as_value())?)
}

pub fn completions(shell: Shell) -> Result<(), Error> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "deltafan", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
