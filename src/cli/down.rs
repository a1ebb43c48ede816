//! `stagectl down`

use clap::Args;

use super::exit;
use super::run_flags::{ConsentFlags, LossFlags, RunFlags, permission};
use crate::engine::facts::request::Request;
use crate::model::problem::Problem;
use crate::setup::Invocation;

const EXAMPLES: &str = "\
Examples:
  stagectl down
  stagectl down --through in-cluster        keep the cluster and the network
  stagectl down --env prod --confirm prod --auto-approve";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    #[command(flatten)]
    consent: ConsentFlags,
    /// Confirm the teardown of a protected environment by giving its name
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Like --confirm, but with a value that expires when the state changes; give any value to
    /// have the right one printed
    #[arg(long, value_name = "VALUE")]
    confirm_state: Option<String>,
    #[command(flatten)]
    teardown: TeardownFlags,
    #[command(flatten)]
    losses: LossFlags,
    #[command(flatten)]
    run: RunFlags,
}

/// The flags that `plan --destroy` shares.
#[derive(Debug, Args)]
pub struct TeardownFlags {
    /// Drop the objects of an unreachable cluster from the state; with several clusters, name
    /// the provider
    #[arg(long, value_name = "PROVIDER")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "")]
    forget_unreachable: Vec<String>,
    /// Also delete the cloud resources that a destroyed cluster has left outside the state
    #[arg(long)]
    sweep: bool,
}

impl TeardownFlags {
    pub fn request(&self) -> Request {
        Request {
            forget_unreachable: permission(&self.forget_unreachable),
            destroys: true,
            sweep: self.sweep,
            ..Request::default()
        }
    }
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let mut request = flags.losses.add_to(flags.teardown.request(), invocation);
    request.confirmed_state = flags.confirm_state.clone();
    let mut options = flags.run.run_options(request);
    options.consent = Some(flags.consent.options());
    options.confirmed_name = flags.confirm.clone();
    // `--confirm-state` can stand in for `--confirm`. Its value holds the environment's name, and
    // is checked later, against the state.
    options.checks_confirmed_name = flags.confirm.is_some() || flags.confirm_state.is_none();
    let report = flags.run.report_options(invocation);
    let result = invocation
        .run_and_report(options, report, |_, _| Ok(()))
        .await?;
    Ok(exit::code_of_run(result))
}
