//! What a reviewer has agreed to, and whether a fresh plan stays within it.

pub mod values;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::values::{AgreedValues, Difference};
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
    /// Blocks that could not be planned yet. Their instances may be created and read.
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
    /// Digests of the IDs of what it removes or replaces.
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
        let invocations = plan
            .invocations
            .iter()
            .map(|it| Self::new(it, Action::Invoke));
        Self::all_of(&plan.changes)
            .into_iter()
            .chain(invocations)
            .collect()
    }

    /// Reads change nothing, and need no approval. An import that comes with another action does.
    pub fn all_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Self> {
        let mut items = Vec::new();
        for change in changes.into_iter().filter(|it| it.address.is_managed()) {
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
    /// The objects that it would take out of the state in one of these ways.
    pub fn objects<'s>(&self, state: &'s State, ways: &[Action]) -> Vec<&'s Instance> {
        let is_listed = |it: &&Instance| {
            ways.iter()
                .any(|way| self.changes.contains(&Item::new(&it.address, *way)))
        };
        state.managed().filter(is_listed).collect()
    }

    pub fn covers(&self, item: &Item) -> bool {
        let has = |action| self.changes.contains(&Item::new(&item.address, action));
        let is_deferred = || {
            let address = item.address.parse::<InstanceAddress>();
            address.is_ok_and(|it| self.deferred.contains(&it.block().to_string()))
        };
        has(item.action)
            || match item.action {
                // A replacement can be half done, and can shrink to an update once the values that
                // forced it are known.
                Action::Create => has(Action::Replace) || is_deferred(),
                Action::Update | Action::Delete => has(Action::Replace),
                Action::Move => has(Action::Update) || has(Action::Replace),
                Action::Read => true,
                // Nothing tells what a deferred resource will invoke.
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
        let ids = objects.iter().map(|it| id_digest(project, state, it));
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

    pub fn check(&self, now: &Subject) -> Result<()> {
        let then = &self.subject;
        let title =
            if then.command != now.command {
                match then.command {
                    Command::Down => "the approval is for `down`".to_owned(),
                    _ => "the approval is for `up`".to_owned(),
                }
            } else if then.environment != now.environment {
                let name = then.environment.as_deref().unwrap_or("none");
                format!("the approval is for another environment: {name}")
            } else if then.workspace != now.workspace {
                format!(
                    "the approval is for another Terraform workspace: {}",
                    then.workspace
                )
            } else if then.selection != now.selection {
                match Vec::from_iter(then.selection.iter().cloned()).join(" ") {
                    flags if flags.is_empty() => {
                        "the approval is for a run without --only or --target".to_owned()
                    }
                    flags => format!("the approval is for a run with {flags}"),
                }
            } else if then.configuration_digest != now.configuration_digest {
                return Err(outdated("the configuration has changed since the approval was made")
                .note("that includes the templates, local charts and YAML files that it names")
                .hint("a YAML file that each job writes anew is left out if a local reads it"));
            } else if then.variables_digest != now.variables_digest {
                "the variables have changed since the approval was made".to_owned()
            } else {
                return Ok(());
            };
        Err(outdated(title))
    }
}

/// Adds the fields that earlier releases did not write, so that no rule needs to know a file's age.
///
/// An approval proves only what it holds. Without `ids`, as from 0.1.0, it covers no delete. Without
/// `values`, as from 0.1.0 and 0.2.0, it binds none.
fn migrate(fields: &mut Map<String, Value>) {
    fields.entry("ids").or_insert(json!([]));
    fields
        .entry("values")
        .or_insert(json!(AgreedValues::default()));
}

/// Tells an object from one that was made later at its address. The lineage is a salt.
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
