//! Reads the waits that stages declare: their outputs, their providers and their mistakes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Project;
use crate::config::{Wait, WaitCondition, suggest};
use crate::model::address::ProviderAddress;
use crate::model::problem::Problem;

static OUTPUT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\s*output\.([\w-]+)\s*\}").expect("the pattern is valid"));

fn texts(condition: &mut WaitCondition) -> Vec<&mut String> {
    match condition {
        WaitCondition::Object {
            object,
            namespace,
            condition,
        } => [object]
            .into_iter()
            .chain(namespace)
            .chain(condition)
            .collect(),
        WaitCondition::Nodes { selector, .. } => selector.iter_mut().collect(),
        WaitCondition::Http { url: text, .. } | WaitCondition::Tcp { address: text } => vec![text],
        WaitCondition::Command { arguments } => arguments.iter_mut().collect(),
    }
}

/// The names of the outputs that a wait uses.
pub fn outputs_in(wait: &Wait) -> Vec<String> {
    let mut condition = wait.condition.clone();
    let texts = texts(&mut condition);
    let found = texts.iter().flat_map(|text| OUTPUT.captures_iter(text));
    found.map(|found| found[1].to_owned()).collect()
}

/// `values` has each of those outputs.
pub fn filled(wait: &Wait, values: &BTreeMap<String, String>) -> WaitCondition {
    let mut condition = wait.condition.clone();
    for text in texts(&mut condition) {
        *text = (OUTPUT.replace_all(text, |found: &Captures| &values[&found[1]])).into_owned();
    }
    condition
}

/// As written, since an output can be sensitive.
pub fn name(wait: &Wait) -> String {
    match &wait.condition {
        WaitCondition::Nodes { count, .. } => format!("{count} nodes"),
        WaitCondition::Object { object: text, .. }
        | WaitCondition::Http { url: text, .. }
        | WaitCondition::Tcp { address: text } => text.clone(),
        WaitCondition::Command { arguments } => arguments.join(" "),
    }
}

pub fn provider(project: &Project, wait: &Wait) -> Result<Option<ProviderAddress>, Problem> {
    let (WaitCondition::Object { .. } | WaitCondition::Nodes { .. }) = wait.condition else {
        return Ok(None);
    };
    let chosen = project.choose_provider(wait.provider.as_deref(), "the wait's `provider` key");
    (chosen.map(Some)).map_err(|problem| problem.at(wait.at.clone()))
}

/// Finds the mistakes that only the workspace reveals, before anything changes.
pub fn check(project: &Project) -> Result<(), Problem> {
    let outputs = &project.workspace.outputs;
    for wait in project.config.stages.iter().flat_map(|stage| &stage.waits) {
        provider(project, wait)?;
        if let Some(unknown) = outputs_in(wait)
            .iter()
            .find(|it| !outputs.contains_key(*it))
        {
            let hint = match suggest(unknown, outputs.keys().map(String::as_str)) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "declare it there".to_owned(),
            };
            let problem = Problem::usage(format!("the root module has no output `{unknown}`"));
            return Err(problem.at(wait.at.clone()).hint(hint));
        }
    }
    Ok(())
}
