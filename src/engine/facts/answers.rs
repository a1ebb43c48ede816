//! What `external` programs and `http` addresses answer. Nothing in the code tells one that makes
//! up a value from one that looks it up, so a run compares two readings. It does the same for
//! the data sources that issue credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::Facts;
use super::made_up::Source;
use crate::model::address::{Blocks, InstanceAddress, ResourceAddress};
use crate::model::state::State;
use crate::project::Project;
use crate::project::order::transitive_closure;
use crate::project::workspace::Sought;

/// Nearly every response has a header that differs from the last one's, such as `Date`.
const HEADERS: &str = "response_headers";

/// These arguments of a release only fetch its chart, so any valid login gives the same result.
pub const LOGIN_ARGUMENTS: [&str; 2] = ["repository_password", "repository_username"];

/// Where a resource only logs in with issued credentials, and does not store them.
const CREDENTIAL_LOGINS: [&str; 4] = [
    "connection",
    "provisioner",
    LOGIN_ARGUMENTS[0],
    LOGIN_ARGUMENTS[1],
];

/// The path to one part of an answer, such as `["result", "token"]`.
pub type Member = Vec<String>;

/// A digest of each member, for each instance that has been read. The answers are not kept.
pub type Reading = BTreeMap<InstanceAddress, BTreeMap<Member, u64>>;

/// The resources that one apply has changed, and the answers that it had.
pub struct Given {
    pub changed: BTreeSet<InstanceAddress>,
    pub reading: Reading,
}

impl Given {
    /// Takes over each member that has changed across a hook, if it had not changed before it.
    pub fn excuse(&mut self, before: &Reading, after: &Reading) {
        for (address, members) in &mut self.reading {
            let Some((before, after)) = before.get(address).zip(after.get(address)) else {
                continue;
            };
            for member in before.keys().chain(after.keys()) {
                if members.get(member) != before.get(member) {
                    continue;
                }
                match after.get(member) {
                    Some(digest) => members.insert(member.clone(), *digest),
                    None => members.remove(member),
                };
            }
        }
    }
}

/// The data sources whose answer this run has given to one reader, and may yet give to another.
pub fn partly_given(facts: Facts<'_>) -> Blocks {
    let changed = Blocks::from_iter(facts.done.changed.keys().map(InstanceAddress::block));
    let applies = facts.done.given_answers.iter();
    let read = applies.flat_map(|given| given.reading.keys());
    let mut blocks = Blocks::from_iter(read.map(InstanceAddress::block));
    let at_worst = Comparison::at_worst(facts.project);
    blocks.retain(|block| {
        if !at_worst.differing.contains_key(block) {
            return false;
        }
        let (source, readers) = at_worst.readers(facts.project, block);
        !readers.is_disjoint(&changed) && (source.is_in_output || !readers.is_subset(&changed))
    });
    blocks
}

/// How one reading differs from an earlier one.
#[derive(Default)]
pub struct Comparison {
    pub differing: BTreeMap<ResourceAddress, BTreeSet<Member>>,
    /// The blocks of which the earlier reading has every instance that the later one has.
    pub compared: Blocks,
}

/// The data sources whose readers must all get one answer.
pub fn sources(project: &Project) -> Blocks {
    let excused = &project.config.catalog.answers_may_differ;
    let mut sources = Blocks::new();
    for (block, resource) in &project.workspace.resources {
        if !project
            .catalog
            .answer_attributes(&block.resource)
            .is_empty()
            && !resource.disabled
            && !excused.iter().any(|entry| entry.value.touches(block))
        {
            sources.insert(block.clone());
        }
    }
    sources
}

pub fn reading(project: &Project, state: &State) -> Reading {
    let sources = sources(project);
    let mut reading = Reading::new();
    for instance in state.instances.iter() {
        let address = &instance.address;
        if address.is_managed() || !sources.contains(&address.block()) {
            continue;
        }
        let mut members = BTreeMap::new();
        for name in project.catalog.answer_attributes(&address.resource) {
            match &instance.attributes[name] {
                Value::Object(all) => {
                    for (key, value) in all {
                        members.insert(vec![name.clone(), key.clone()], digest(value));
                    }
                }
                value => {
                    members.insert(vec![name.clone()], digest(value));
                }
            }
        }
        reading.insert(address.clone(), members);
    }
    reading
}

fn digest(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.to_string().hash(&mut hasher);
    hasher.finish()
}

impl Comparison {
    pub fn of(earlier: &Reading, later: &Reading) -> Self {
        let mut comparison = Self::default();
        let mut incomplete = Blocks::new();
        for (address, second) in later {
            let Some(first) = earlier.get(address) else {
                incomplete.insert(address.block());
                continue;
            };
            comparison.compared.insert(address.block());
            for member in first.keys().chain(second.keys()) {
                if first.get(member) != second.get(member) {
                    let members = comparison.differing.entry(address.block()).or_default();
                    members.insert(member.clone());
                }
            }
        }
        comparison.compared = &comparison.compared - &incomplete;
        comparison
    }

    /// What must be assumed without a reading: that every answer differs in all its parts.
    pub fn at_worst(project: &Project) -> Self {
        let mut comparison = Self::default();
        for block in sources(project) {
            comparison.assume_other_answer(project, block);
        }
        comparison
    }

    pub fn assume_other_answer(&mut self, project: &Project, block: ResourceAddress) {
        let names = project.catalog.answer_attributes(&block.resource).iter();
        let members = names.map(|name| vec![name.clone()]);
        self.differing.insert(block, members.collect());
    }

    /// Whether the block has given the same answer twice, apart from its headers.
    pub fn is_steady(&self, block: &ResourceAddress) -> bool {
        let mut members = self.differing.get(block).into_iter().flatten();
        self.compared.contains(block) && members.all(|member| member[0] == HEADERS)
    }

    /// The value that this data source makes up, and the managed blocks that read a part of it which
    /// differs. A provider block is no reader, since it only logs in with the value.
    pub fn readers(&self, project: &Project, block: &ResourceAddress) -> (Source, Blocks) {
        let workspace = &project.workspace;
        let mut dependents = transitive_closure([block.clone()], &[&project.children]);
        dependents.retain(|other| other.is_managed() && !workspace.resources[other].disabled);
        let except_arguments: &'static [&'static str] =
            if project.catalog.issues_credentials(&block.resource) {
                &CREDENTIAL_LOGINS
            } else {
                &LOGIN_ARGUMENTS
            };
        let find = |members: Vec<Member>| {
            let mut sought = Sought {
                except_arguments,
                ..Sought::default()
            };
            // A steady lookup does not pass on the token with which it logs in.
            for steady in self.compared.iter().filter(|other| self.is_steady(other)) {
                sought.members.insert(steady.clone(), Vec::new());
            }
            sought.members.insert(block.clone(), members);
            let is_in_output = workspace.is_in_output(sought.clone());
            (workspace.users_of(sought, dependents.clone()), is_in_output)
        };
        let members = self.differing.get(block).into_iter().flatten().cloned();
        let (headers, others): (Vec<_>, Vec<_>) = members.partition(|member| member[0] == HEADERS);
        let (mut readers, mut is_in_output) = find(others);
        if !headers.is_empty() {
            // A header counts only where the code names the headers. An expression that takes the
            // data source whole, such as a `for` over its instances, seems to read its `id` too.
            let (of_headers, are_headers_in_output) = find(headers);
            let (of_whole, is_whole_in_output) = find(vec![vec!["id".to_owned()]]);
            readers.extend(&of_headers - &of_whole);
            is_in_output |= are_headers_in_output && !is_whole_in_output;
        }
        (Source::of_answer(project, block, is_in_output), readers)
    }
}
