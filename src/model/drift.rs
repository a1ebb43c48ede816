//! What has changed outside Terraform.

use serde::Serialize;

use super::address::InstanceAddress;
use super::change::{Action, Change, Counts};
use super::edits::Edit;
use super::problem::Problem;

/// A resource that a plan's refresh has found changed.
pub struct Refreshed {
    /// From the state to what the refresh found.
    pub outside: Edit,
    /// From what the refresh found to what the plan wants, unless the plan deletes the resource.
    pub planned: Option<Edit>,
}

#[derive(Debug, Default, Serialize)]
pub struct Drift {
    /// How many resources the state holds.
    pub resources: usize,
    pub drifted: Vec<Drifted>,
    pub not_checked: Vec<NotChecked>,
    /// The resources that the state lacks, though others in it depend on them. Either they were
    /// deleted and an apply has stored that, or their creation has failed.
    pub missing: Vec<InstanceAddress>,
    /// The planned changes that come from an edit of the code, or from drift that an apply has
    /// stored. The two look the same.
    pub pending: Vec<Change>,
    pub pending_outputs: Vec<String>,
    /// The planned changes that no apply can settle. They do not count.
    pub in_every_plan: Vec<Recurring>,
    #[serde(skip)]
    pub ignores_pending: bool,
    /// The digest of each release's repair, with which a CI job can be given just these repairs.
    #[serde(skip)]
    pub repair_digests: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NoDrift,
    Drift,
    NotChecked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Drifted {
    pub address: InstanceAddress,
    /// The drifted object, if the resource is a Helm release. An example is `ConfigMap
    /// default/web`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub deleted: bool,
    pub fields: Vec<Field>,
    /// Set if neither `up` nor its repair would undo this drift. It holds the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<String>,
}

/// A field that has drifted. Its values are given only if they are short and cannot be secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Field {
    pub path: String,
    /// The chart does not set the field, so a repair removes it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub added: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<String>,
    /// The Kubernetes field manager that set the value. A removed field has no manager.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Recurring {
    #[serde(flatten)]
    pub change: Change,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NotChecked {
    pub subject: String,
    pub reason: String,
}

impl Drift {
    /// If anything was not checked, the verdict says so even when drift was found. Otherwise a user
    /// would fix the listed drift and assume that everything else is fine.
    pub fn verdict(&self) -> Verdict {
        if self.problem.is_some() || !self.not_checked.is_empty() {
            Verdict::NotChecked
        } else if self.places() > 0 || (self.pending_count() > 0 && !self.ignores_pending) {
            Verdict::Drift
        } else {
            Verdict::NoDrift
        }
    }

    /// How many resources and objects have drifted or are missing.
    pub fn places(&self) -> usize {
        self.drifted.len() + self.missing.len()
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len() + self.pending_outputs.len()
    }

    /// The changes that would undo all of the drift.
    pub fn counts(&self) -> Counts {
        Counts::of(self.drifted.iter().map(Drifted::remedy))
    }

    pub fn skip(&mut self, subject: impl ToString, reason: impl Into<String>) {
        let subject = subject.to_string();
        let reason = reason.into();
        self.not_checked.push(NotChecked { subject, reason });
    }
}

impl Drifted {
    /// An empty list of fields means that the resource has been deleted.
    pub fn new(address: &InstanceAddress, fields: Vec<Field>) -> Self {
        Self {
            address: address.clone(),
            object: None,
            deleted: fields.is_empty(),
            fields,
            left: None,
        }
    }

    pub fn subject(&self) -> String {
        match &self.object {
            Some(object) => format!("{object} of {}", self.address),
            None => self.address.to_string(),
        }
    }

    pub fn remedy(&self) -> Action {
        if self.deleted {
            Action::Create
        } else {
            Action::Update
        }
    }
}

impl Field {
    pub fn named(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }
}

/// `spec.replicas is 3, not 2 (by kubectl)`
impl std::fmt::Display for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path)?;
        if self.added {
            f.write_str(" is added")?;
        }
        if let (Some(found), Some(wanted)) = (&self.found, &self.wanted) {
            write!(f, " is {found}, not {wanted}")?;
        }
        if let Some(manager) = &self.changed_by {
            write!(f, " (by {manager})")?;
        }
        Ok(())
    }
}
