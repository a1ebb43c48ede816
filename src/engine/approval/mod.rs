//! What a reviewer has agreed to, and whether a fresh plan stays within it.

pub mod values;
pub mod variables;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::values::{AgreedValues, Difference};
use self::variables::VariableChecksums;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::event::Command;
use crate::model::hex;
use crate::model::problem::{Problem, Result};
use crate::model::state::{Instance, State};
use crate::ports::terraform::Plan;
use crate::project::Project;

const FORMAT_VERSION: u64 = 1;

/// An action on a resource, or on a drained object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Item {
    pub address: String,
    pub action: Action,
}

/// What a run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub changes: BTreeSet<Item>,
    /// The blocks that could not be planned yet. Consent covers creating and reading their
    /// instances.
    pub deferred: BTreeSet<String>,
}

/// What must be the same when an approval is used as when it was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub command: Command,
    pub environment: Option<String>,
    pub workspace: String,
    pub configuration_digest: String,
    pub variables_digest: String,
    /// They only serve to name a variable that has changed. Older approvals lack them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable_checksums: Option<VariableChecksums>,
    /// The flags `--only` and `--target`, with their values.
    #[serde(rename = "choice", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub selection: BTreeSet<String>,
}

/// The content of an approval file. It holds digests of values, and no values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    format_version: u64,
    #[serde(flatten)]
    subject: Subject,
    /// Empty when there was no state yet.
    pub lineage: String,
    /// Digests of the IDs of the objects that the run would delete, forget or replace.
    pub ids: BTreeSet<String>,
    #[serde(flatten)]
    pub proposal: Proposal,
    pub values: AgreedValues,
}

impl Item {
    pub fn new(address: &impl ToString, action: Action) -> Self {
        Self {
            address: address.to_string(),
            action,
        }
    }

    pub fn for_each(addresses: &BTreeSet<InstanceAddress>, action: Action) -> Vec<Self> {
        addresses
            .iter()
            .map(|address| Self::new(address, action))
            .collect()
    }

    pub fn of_plan(plan: &Plan) -> Vec<Self> {
        let mut items = Self::all_of(&plan.changes);
        for address in &plan.invocations {
            items.push(Self::new(address, Action::Invoke));
        }
        items
    }

    /// The items that these changes need consent for. Reading a data source needs none. An import
    /// that comes with another action is an item of its own.
    pub fn all_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Self> {
        let mut items = Vec::new();
        for change in changes
            .into_iter()
            .filter(|change| change.address.is_managed())
        {
            items.push(Self::new(&change.address, change.action));
            if change.importing && change.action != Action::Import {
                items.push(Self::new(&change.address, Action::Import));
            }
        }
        items
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verb = format!("{:?}", self.action).to_lowercase();
        write!(f, "{verb} {}", self.address)
    }
}

impl Proposal {
    /// The state's objects for which the proposal has one of these actions.
    pub fn objects<'s>(&self, state: &'s State, actions: &[Action]) -> Vec<&'s Instance> {
        let is_listed = |instance: &&Instance| {
            let stored = instance.address.to_string();
            // Terraform moves a resource that gains or loses `count`, without a `moved` block.
            let moved = match stored.strip_suffix("[0]") {
                Some(without_count) => without_count.to_owned(),
                None => format!("{stored}[0]"),
            };
            let has = |address: &String, action| self.changes.contains(&Item::new(address, action));
            actions
                .iter()
                .any(|action| has(&stored, *action) || has(&moved, *action))
        };
        state.managed().filter(is_listed).collect()
    }

    pub fn covers(&self, item: &Item) -> bool {
        let has = |action| self.changes.contains(&Item::new(&item.address, action));
        let is_deferred = || {
            let address = item.address.parse::<InstanceAddress>();
            address.is_ok_and(|address| self.deferred.contains(&address.block().to_string()))
        };
        if has(item.action) {
            return true;
        }
        match item.action {
            // A replacement can be half done, and can shrink to an update once the values that
            // forced it are known.
            Action::Create => has(Action::Replace) || is_deferred(),
            Action::Update | Action::Delete => has(Action::Replace),
            Action::Move => has(Action::Update) || has(Action::Replace),
            Action::Read => true,
            // Nobody can know in advance which actions a deferred resource will invoke.
            Action::Invoke => !self.deferred.is_empty(),
            Action::Replace | Action::Forget | Action::Import => false,
        }
    }
}

impl Approval {
    pub fn new(
        subject: Subject,
        project: &Project,
        state: &State,
        proposal: Proposal,
        values: AgreedValues,
    ) -> Self {
        let objects = proposal.objects(state, &[Action::Delete, Action::Forget, Action::Replace]);
        let ids = objects
            .iter()
            .map(|object| id_digest(project, state, object));
        Self {
            format_version: FORMAT_VERSION,
            subject,
            lineage: state.version.lineage.clone(),
            ids: ids.collect(),
            proposal,
            values,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format_version: u64,
        }
        let head: Head = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if head.format_version != FORMAT_VERSION {
            return Err(format!(
                "its format version {} needs a newer stagectl",
                head.format_version
            ));
        }
        let mut fields = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        migrate(&mut fields);
        serde_json::from_value(Value::Object(fields)).map_err(|error| error.to_string())
    }

    /// Refuses an approval that was made for another command, place, configuration or variables.
    pub fn check(&self, now: &Subject) -> Result<()> {
        let then = &self.subject;
        if then.command != now.command {
            return Err(outdated(match then.command {
                Command::Down => "the approval is for `down`",
                _ => "the approval is for `up`",
            }));
        }
        if then.environment != now.environment {
            let name = then.environment.as_deref().unwrap_or("none");
            return Err(outdated(format!(
                "the approval is for another environment: {name}"
            )));
        }
        if then.workspace != now.workspace {
            return Err(outdated(format!(
                "the approval is for another Terraform workspace: {}",
                then.workspace
            )));
        }
        if then.selection != now.selection {
            let flags = Vec::from_iter(then.selection.iter().cloned()).join(" ");
            if flags.is_empty() {
                return Err(outdated(
                    "the approval is for a run without --only or --target",
                ));
            }
            return Err(outdated(format!("the approval is for a run with {flags}")));
        }
        if then.configuration_digest != now.configuration_digest {
            let title = "the configuration has changed since the approval was made";
            return Err(outdated(title)
                .note("that includes the templates, local charts and YAML files that it names")
                .hint(
                    "if each job generates a YAML file anew, read that file in a `locals` \
                 block, and the approval will not cover it",
                ));
        }
        if then.variables_digest != now.variables_digest {
            return Err(variables::refusal(
                then.variable_checksums.as_ref(),
                now.variable_checksums.as_ref(),
            ));
        }
        Ok(())
    }
}

/// Adds the fields that earlier releases did not write, so that no rule needs to know a file's age.
///
/// A file from 0.1.0 has no `ids`, so it covers no delete. A file from 0.1.0 or 0.2.0 has no
/// `values`, so it binds no values.
fn migrate(fields: &mut Map<String, Value>) {
    fields.entry("ids").or_insert(json!([]));
    fields
        .entry("values")
        .or_insert(json!(AgreedValues::default()));
}

/// A digest of the object's ID, salted with the state's lineage. It tells the object from one that
/// was created later at the same address.
pub fn id_digest(project: &Project, state: &State, instance: &Instance) -> String {
    let salted = Sha256::new().chain_update(&state.version.lineage);
    hex(&salted
        .chain_update(project.catalog.id_of(instance))
        .finalize()[..16])
}

/// The refusal of a plan that sets other values than the approval binds.
pub fn other_values(differences: &BTreeSet<Difference>) -> Problem {
    outdated("the plan sets other values than were approved")
        .notes(differences)
        .hint(
            "if a value rightly differs between jobs, first add it to `may_differ` under \
             [approval] in stages.toml",
        )
}

pub fn outdated(title: impl Into<String>) -> Problem {
    Problem::refused(title).hint("make and review a new one: stagectl plan --save-approval FILE")
}
