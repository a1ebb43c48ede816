//! What `Writer::perform` needs to know of a write. No other folder can name this trait, so the
//! kinds of write in this folder are all that there are.

use super::journal::Journal;
use super::permit::Permit;
use crate::engine::access::Access;
use crate::engine::facts::Done;
use crate::model::event::Outcome;
use crate::model::problem::Result;
use crate::model::stop::Stop;

pub trait Write {
    type Output;

    /// Its name in the report, and what it is about.
    fn describe(&self) -> (&'static str, String);

    fn reach(&self) -> Reach;

    /// Whether the write is made even after Ctrl-C or the deadline. That is so for a write that
    /// corrects the state after an apply.
    fn is_due_after_stop(&self) -> bool {
        false
    }

    /// Whether the run can no longer start over, or exit as if it had changed nothing.
    fn counts_as_acting(&self) -> bool {
        true
    }

    async fn send(&self, access: &Access<'_>, permit: &Permit) -> Result<Self::Output>;

    fn effect(&self, _: &Access<'_>, _: &Self::Output) -> Effect {
        Effect::Succeeded
    }

    /// Records what the write has changed, in the journal and in `Done`.
    fn record(&self, _: &Self::Output, _: &mut Access<'_>, _: &mut Done, _: &mut Journal<'_>) {}
}

/// What a write can change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The state's record of its resources changes, but no resource is added or removed.
    StateAlone,
    StateAndObjects,
    /// Objects in a cluster or a cloud change, and the state does not.
    ObjectsAlone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Succeeded,
    /// The write has failed, but a part of it may have been carried out.
    Failed,
    /// Terraform has turned the plan down before it began.
    Refused,
    /// The object was as wanted already.
    Unchanged,
}

impl Effect {
    pub fn may_have_changed_anything(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    pub fn outcome(self, stop: &Stop) -> Outcome {
        match self {
            Self::Succeeded => Outcome::Succeeded,
            Self::Failed if stop.reason().is_some() => Outcome::Interrupted,
            Self::Failed => Outcome::Failed,
            Self::Refused => Outcome::Refused,
            Self::Unchanged => Outcome::Unchanged,
        }
    }
}
