//! What has changed outside Terraform.

use serde::Serialize;

use super::address::InstanceAddress;
use super::change::{Action, Change, Counts};
use super::problem::Problem;

#[derive(Debug, Default, Serialize)]
pub struct Drift {
    /// How many resources the state holds.
    pub resources: usize,
    pub drifted: Vec<Drifted>,
    pub not_checked: Vec<NotChecked>,
    /// The planned changes that come from the code, and are no drift.
    pub pending: Vec<Change>,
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
    /// Inside a Helm release, such as `ConfigMap default/web`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub deleted: bool,
    pub fields: Vec<Field>,
    /// Why neither `up` nor its repair puts it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<String>,
}

/// The values are given only where they are short and cannot be secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Field {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<String>,
    /// The field's manager, of which a removed field has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NotChecked {
    pub subject: String,
    pub reason: String,
}

impl Drift {
    /// A gap outweighs drift, since whoever mends what is listed would take the rest for sound.
    pub fn verdict(&self) -> Verdict {
        if self.problem.is_some() || !self.not_checked.is_empty() {
            Verdict::NotChecked
        } else if self.drifted.is_empty() {
            Verdict::NoDrift
        } else {
            Verdict::Drift
        }
    }

    /// What it takes to put all back.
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
    /// Without fields it has been deleted.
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
        match self.deleted {
            true => Action::Create,
            false => Action::Update,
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
        if let (Some(found), Some(wanted)) = (&self.found, &self.wanted) {
            write!(f, " is {found}, not {wanted}")?;
        }
        self.changed_by
            .iter()
            .try_for_each(|manager| write!(f, " (by {manager})"))
    }
}
