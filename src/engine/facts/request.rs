//! What the user has asked for.

use super::selection::Selection;
use crate::engine::approval::Approval;
use crate::model::address::{InstanceAddress, ProviderAddress, ResourceAddress, Target};
use crate::model::event::Command;
use crate::model::problem::Loss;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Such as `Terraform 1.15.5`.
    pub tool: String,
    /// How the user would start Terraform on this state. Hints quote it.
    pub command: String,
    /// The same for a refresh-only apply.
    pub refresh_command: String,
    pub environment: Option<String>,
    /// The Terraform workspace.
    pub workspace: String,
    /// Where the state is, in a few words.
    pub state: String,
    /// The state's name, if the user gave none and stagectl chose the default.
    pub default_state_name: Option<String>,
    pub rival_modules: Vec<RivalModule>,
    /// The state does not exist, and the run must not create it.
    pub is_absent: bool,
    /// A whole teardown ends by removing the state itself.
    pub removes_state: bool,
    pub destroys: bool,
    /// The run is `plan`: it shows what `up` or `down` would do, and changes nothing.
    pub only_plans: bool,
    pub consent: Consent,
    /// What `--confirm-state` said.
    pub confirmed_state: Option<String>,
    pub asks_each_step: bool,
    /// `--no-diff` also leaves the values out of a release's changed fields.
    pub hides_diffs: bool,
    /// `plan` is to write an approval.
    pub saves_approval: bool,
    pub selection: Selection,
    /// The index of the stage after which the run ends. None for a whole run.
    pub through: Option<usize>,
    pub replace: Vec<InstanceAddress>,
    pub repairs: bool,
    /// An old `path.module` in the state is corrected, if it would cause a replacement.
    pub updates_module_paths: bool,
    pub allow_cluster_destroy: Permission,
    pub forget_unreachable: Permission,
    /// What `--refuse-deletes` says or, without that flag, the environment's `refuse_deletes`.
    pub refuse_deletes: Option<bool>,
    /// An unattended run may delete an object and create it again.
    pub allow_recreate: bool,
    pub delete_volumes: bool,
    pub no_drain: bool,
    pub typed_losses: TypedLosses,
    pub sweep: bool,
    /// How long a cloud has to answer the preflight checks. None turns the checks off.
    pub preflight: Option<std::time::Duration>,
}

/// Another root module of the repository, whose runs may get the same state as this one.
#[derive(Clone, Debug)]
pub struct RivalModule {
    pub folder: String,
    /// The resources and modules that would show the state to be the rival's. None if its code
    /// cannot be read.
    pub declared: Option<Vec<Target>>,
}

#[derive(Clone, Debug, Default)]
pub enum Consent {
    #[default]
    Prompt,
    Automatic,
    Approved(Box<Approval>),
}

/// What a CI job has in place of flags such as `--no-drain`, since nobody can add a flag to it.
#[derive(Clone, Debug, Default)]
pub struct TypedLosses {
    /// The value of `STAGECTL_ALLOW_LOSS`, which is usually empty.
    pub text: String,
    /// In a CI job, the hint that says where to type such a value.
    pub place: Option<String>,
    /// No typed value can reach this job, so `place` names another way on.
    pub takes_no_value: bool,
    /// The losses that the text has allowed.
    pub accepted: Vec<Loss>,
    /// If the text has allowed a loss, the version of the state for which it did.
    pub accepted_for: Option<String>,
}

/// A flag such as `--allow-cluster-destroy`. It may name its cluster or provider, and must do so
/// when there are several clusters.
#[derive(Clone, Debug, Default)]
pub struct Permission {
    pub unnamed: bool,
    pub names: Vec<String>,
}

impl Request {
    pub fn may_repair(&self) -> bool {
        let mut typed = self.typed_losses.accepted.iter();
        self.repairs || typed.any(|loss| matches!(loss, Loss::Drift(_)))
    }

    /// `--repair` allows any repair, and a typed value only those whose digests it has.
    pub fn allows_repair(&self, digest: &str) -> bool {
        let names_digest = |loss: &Loss| match loss {
            Loss::Drift(digests) => digests.iter().any(|shown| shown == digest),
            _ => false,
        };
        self.repairs || self.typed_losses.accepted.iter().any(names_digest)
    }

    pub fn command_name(&self) -> Command {
        if self.only_plans {
            Command::Plan
        } else if self.destroys {
            Command::Down
        } else {
            Command::Up
        }
    }

    /// Whether a person at a terminal answers the run's questions.
    pub fn prompts(&self) -> bool {
        matches!(self.consent, Consent::Prompt)
    }

    /// Whether the run leaves nothing out.
    pub fn covers_everything(&self) -> bool {
        self.through.is_none() && !self.selection.is_made()
    }

    pub fn covers_stage(&self, stage: usize) -> bool {
        let is_reached = |end| {
            if self.destroys {
                stage >= end
            } else {
                stage <= end
            }
        };
        self.through.is_none_or(is_reached) && self.selection.has_stage(stage)
    }

    pub fn covers_block(&self, stage: usize, block: &ResourceAddress) -> bool {
        self.covers_stage(stage) && self.selection.has_block(stage, block)
    }

    pub fn approval(&self) -> Option<&Approval> {
        match &self.consent {
            Consent::Approved(approval) => Some(approval),
            _ => None,
        }
    }

    /// A block's name counts for its instance. `safety::request` refuses it if there are several.
    pub fn may_forget(&self, provider: &ProviderAddress) -> bool {
        let permission = &self.forget_unreachable;
        permission.unnamed
            || permission.names.contains(&provider.to_string())
            || permission.names.contains(&provider.block().to_string())
    }
}
