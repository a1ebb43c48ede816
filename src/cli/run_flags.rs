//! The flags that `up`, `down` and `plan` share.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::arguments::{Format, duration};
use crate::ci::manual_run;
use crate::engine::facts::request::{Permission, Request, TypedLosses};
use crate::model::address::Target;
use crate::report;
use crate::setup::Invocation;
use crate::setup::consent::ConsentOptions;
use crate::setup::run::RunOptions;
use crate::setup::selection::SelectionOptions;

/// The flags of `up`, `down` and `plan`.
#[derive(Debug, Args)]
pub struct RunFlags {
    /// End after this stage
    #[arg(long, value_name = "STAGE")]
    through: Option<String>,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Leave Terraform's diffs out of the text
    #[arg(long)]
    no_diff: bool,
    /// Print Terraform's own diff, with nothing folded
    #[arg(long, conflicts_with = "no_diff")]
    full_diff: bool,
    /// Stop after this time, as in 50m; Terraform first finishes what it has begun and saves
    /// its state
    #[arg(long, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// Write the result as JSON, which GitLab takes as a Terraform report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// The output format; `json` prints one event per line on stdout
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl RunFlags {
    pub fn run_options(&self, request: Request) -> RunOptions {
        RunOptions {
            request: Request {
                hides_diffs: self.no_diff,
                ..request
            },
            folds_releases: !self.full_diff,
            selection: SelectionOptions {
                through: self.through.clone(),
                only: self.selection.only.clone(),
                targets: self.selection.target.clone(),
            },
            deadline: self.deadline,
            ..RunOptions::default()
        }
    }

    pub fn report_options(&self, invocation: &Invocation) -> report::Options {
        report::Options {
            json: self.format == Format::Json,
            verbose: invocation.flags.verbose,
            hides_diffs: self.no_diff,
            report: self.report.as_ref().map(|file| invocation.path(file)),
            markdown: self.markdown.as_ref().map(|file| invocation.path(file)),
            ..report::Options::default()
        }
    }
}

#[derive(Debug, Args)]
pub struct SelectionFlags {
    /// Change only this stage; can be repeated
    #[arg(long, value_name = "STAGE", conflicts_with_all = ["through", "target"])]
    only: Vec<String>,
    /// Change only this resource or module; can be repeated
    #[arg(long, value_name = "ADDRESS", conflicts_with = "through")]
    target: Vec<Target>,
}

/// The flags of `up` and `down`.
#[derive(Debug, Args)]
pub struct ConsentFlags {
    /// Apply without asking
    #[arg(long, conflicts_with = "approval")]
    auto_approve: bool,
    /// Apply what `plan --save-approval` wrote, and nothing more
    #[arg(long, value_name = "FILE")]
    approval: Option<PathBuf>,
    /// Ask before each apply, and not once for the whole run
    #[arg(long, conflicts_with_all = ["auto_approve", "approval"])]
    ask_each_step: bool,
}

impl ConsentFlags {
    pub fn options(&self) -> ConsentOptions {
        ConsentOptions {
            auto_approve: self.auto_approve,
            approval: self.approval.clone(),
            ask_each_step: self.ask_each_step,
        }
    }
}

/// The flags with which a user accepts a loss, in `up`, `down` and `plan`.
#[derive(Debug, Args)]
pub struct LossFlags {
    /// Delete the volume claims that the plan lists, and their data; in `down`, that is every
    /// claim of a cluster that is destroyed
    #[arg(long)]
    delete_volumes: bool,
    /// Delete a cluster without first removing its load balancers and Karpenter's nodes, which
    /// may then stay behind
    #[arg(long)]
    no_drain: bool,
}

impl LossFlags {
    pub fn add_to(&self, request: Request, invocation: &Invocation) -> Request {
        let environment = &invocation.environment;
        let typed = environment.get(manual_run::ALLOW_LOSS);
        Request {
            typed_losses: TypedLosses {
                text: typed.cloned().unwrap_or_default(),
                place: manual_run::where_to_type(environment, request.destroys),
                takes_no_value: manual_run::takes_no_value(environment, request.destroys),
                ..TypedLosses::default()
            },
            delete_volumes: self.delete_volumes,
            no_drain: self.no_drain,
            ..request
        }
    }
}

/// Reads a flag that can be given bare or with values, such as `--allow-cluster-destroy`. A bare
/// use arrives as an empty value.
pub fn permission(values: &[String]) -> Permission {
    let (bare, names): (Vec<_>, Vec<_>) = values.iter().cloned().partition(String::is_empty);
    Permission {
        unnamed: !bare.is_empty(),
        names,
    }
}
