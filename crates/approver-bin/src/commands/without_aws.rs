//! What stands for a command that needs AWS, in a build without it.

use anyhow::Result;
use approver_ops::bad_input;

use crate::exit::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(hide = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub(crate) async fn execute(_: Args) -> Result<Outcome> {
    Err(bad_input("this command needs the cargo feature `aws`, which this build was made without"))
}
