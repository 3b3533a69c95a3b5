//! `purge`.

use deltafan_engine::dead_letter::{DeadLetterQueue, LetterEntry, LetterFilter};

use super::{Conditions, resolve, some_letters};
use crate::cli::{Error, confirm, remark};

#[derive(clap::Args)]
#[command(group(some_letters()))]
pub struct Args {
    /// Letters' ids, or their first digits
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every resolved letter that meets the conditions, if there are any
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    conditions: Conditions,
    /// Say what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

impl Args {
    pub fn filter(&self) -> LetterFilter {
        LetterFilter { ids: self.ids.clone(), resolved: true, ..self.conditions.filter() }
    }
}

pub async fn run(dlq: &DeadLetterQueue<'_>, entries: &[&LetterEntry], args: &Args, json: bool) -> Result<(), Error> {
    let meant = Vec::from_iter(entries.iter().copied().filter(|entry| !args.ids.is_empty() || !entry.is_open()));
    let plan = dlq.plan_purge(&meant).await?;
    plan.kept.iter().for_each(|(entry, reason)| remark(format_args!("{} is kept, as {reason}", entry.id)));
    if !args.dry_run && !plan.removable.is_empty() {
        if !args.yes && !confirm(&format!("Remove {} resolved letters for good?", plan.removable.len())) {
            return Err(Error::Failed("nothing was purged".into()));
        }
        dlq.purge(&plan).await?;
    }
    let printed = resolve::report(&plan.removable, "purged", args.dry_run, json);
    match plan.kept.len() {
        0 => printed,
        kept => Err(Error::Failed(format!("{kept} of {} letters cannot be purged yet", meant.len()))),
    }
}
