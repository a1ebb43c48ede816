//! `stagectl ci`

use clap::{Args, ValueEnum};

use super::{Invocation, print};
use crate::gitlab;
use crate::model::problem::Problem;

const EXAMPLES: &str = "\
Examples:
  stagectl -C infra ci gitlab > .gitlab-ci.yml    from the repository's root";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    #[arg(value_enum)]
    system: System,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum System {
    Gitlab,
}

pub fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let System::Gitlab = flags.system;
    let directory = invocation.common.directory.as_deref();
    print(gitlab::pipeline(&invocation.config()?, directory).as_bytes())
}
