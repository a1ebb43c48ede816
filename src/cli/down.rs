//! `stagectl down`

use clap::Args;

use super::Invocation;
use super::consent::{ConsentFlags, permission};
use super::run::{RunFlags, Setup};
use crate::engine::facts::request::Request;

use crate::model::problem::Problem;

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
    /// Repeat the name of a protected environment
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Confirm with a value that goes stale when the state changes; a wrong one prints it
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
    /// Drop the objects of an unreachable cluster from the state; with several, say whose
    #[arg(long, value_name = "PROVIDER")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "")]
    forget_unreachable: Vec<String>,
    /// Also delete the cloud resources that a destroyed cluster has left outside the state
    #[arg(long)]
    sweep: bool,
}

/// The flags with which a user accepts a loss. `up` and `plan` share them.
#[derive(Debug, Args)]
pub struct LossFlags {
    /// Delete the listed volume claims, and their data; `down` lists all of a destroyed cluster's
    #[arg(long)]
    delete_volumes: bool,
    /// Delete a cluster without draining it, which may leave its load balancers behind
    #[arg(long)]
    no_drain: bool,
}

impl LossFlags {
    pub fn add_to(&self, request: Request) -> Request {
        Request {
            delete_volumes: self.delete_volumes,
            no_drain: self.no_drain,
            ..request
        }
    }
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
    // The value of `--confirm-state` holds the environment's name, and is checked with the state.
    let checks_name = flags.confirm.is_some() || flags.confirm_state.is_none();
    let setup = Setup {
        request: Request {
            confirmed_state: flags.confirm_state.clone(),
            ..flags.losses.add_to(flags.teardown.request())
        },
        consent: Some(&flags.consent),
        confirmation: checks_name.then_some(flags.confirm.as_deref()),
        ..Setup::default()
    };
    invocation
        .report_on(&flags.run, None, setup, |_, _| Ok(()))
        .await
}
