//! Shows a split: to people, to programs, as a starter `stages.toml` and as a diagram.

mod starter;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::text::counted;
use crate::model::address::{ModulePath, ProviderAddress, ResourceAddress, Target};
use crate::split::{self, Split};
use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A summary, with the reason for each cut
    #[default]
    Text,
    /// Every step's gates, targets and resources
    Json,
    /// A starter stages.toml
    Toml,
    /// A flowchart
    Mermaid,
}

/// The result ends with a line break. `verbose` adds the dependency graph to JSON.
pub fn render(workspace: &Workspace, split: &Split, format: Format, verbose: bool) -> String {
    match format {
        Format::Text => text::render(workspace, split),
        Format::Json => json(workspace, split, verbose),
        Format::Toml => starter::render(workspace, split),
        Format::Mermaid => mermaid(split),
    }
}

#[derive(Serialize)]
struct JsonSplit<'a> {
    format_version: u32,
    stages: Vec<JsonStage<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dependencies: Option<BTreeMap<&'a ResourceAddress, &'a BTreeSet<ResourceAddress>>>,
}

#[derive(Serialize)]
struct JsonStage<'a> {
    name: &'a str,
    steps: Vec<JsonStep<'a>>,
}

#[derive(Serialize)]
struct JsonStep<'a> {
    gates: &'a BTreeSet<ProviderAddress>,
    targets: Vec<String>,
    resources: &'a BTreeSet<ResourceAddress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

fn json(workspace: &Workspace, split: &Split, verbose: bool) -> String {
    let mut stages: Vec<_> = (split.stages.iter())
        .map(|stage| JsonStage {
            name: &stage.name,
            steps: Vec::new(),
        })
        .collect();
    let mut so_far = BTreeSet::new();
    for (stage, step) in split.steps() {
        so_far.extend(&step.resources);
        let allowed = |address: &ResourceAddress| so_far.contains(address);
        let targets = split::outline(workspace, &step.resources, &allowed, &BTreeSet::new());
        stages[stage].steps.push(JsonStep {
            gates: &step.gates,
            targets: (targets.iter())
                .map(|target| with_wildcards(workspace, target))
                .collect(),
            resources: &step.resources,
            reason: step.reason.as_deref(),
        });
    }
    let parents = workspace
        .resources
        .iter()
        .map(|(block, resource)| (block, &resource.parents));
    let document = JsonSplit {
        format_version: 1,
        stages,
        dependencies: verbose.then(|| parents.collect()),
    };
    serde_json::to_string_pretty(&document).expect("it holds only strings and lists") + "\n"
}

/// Marks each keyed module that the target enters, since its keys are known only at run time.
fn with_wildcards(workspace: &Workspace, target: &Target) -> String {
    let (ModulePath(mut entered), last) = match target {
        Target::Module(module) => (module.path(), None),
        Target::Resource(instance) => (instance.module.path(), Some(instance.resource.to_string())),
    };
    let last = last.or_else(|| entered.pop().map(|name| format!("module.{name}")));
    let mut path = ModulePath::default();
    let calls = entered.iter().map(|name| {
        path = path.child(name);
        let is_keyed = workspace.modules.get(&path).is_some_and(|call| call.keyed);
        format!("module.{name}{}", if is_keyed { "[*]" } else { "" })
    });
    calls.chain(last).collect::<Vec<_>>().join(".")
}

fn mermaid(split: &Split) -> String {
    let mut lines = vec!["flowchart TD".to_owned()];
    let mut arrows = Vec::new();
    let mut number = 0;
    for (index, stage) in split.stages.iter().enumerate() {
        lines.push(format!("  subgraph stage{index}[{}]", label(&stage.name)));
        for step in &stage.steps {
            number += 1;
            let size = counted(step.resources.len(), "block");
            lines.push(format!("    step{number}[{}]", label(&size)));
            let gate = if step.gates.is_empty() {
                String::new()
            } else {
                format!("|{}|", label(&format!("gate: {}", listed(&step.gates))))
            };
            if number > 1 {
                arrows.push(format!("  step{} -->{gate} step{number}", number - 1));
            } else if !gate.is_empty() {
                arrows.push(format!("  start((start)) -->{gate} step1"));
            }
        }
        lines.push("  end".to_owned());
    }
    lines.extend(arrows);
    lines.join("\n") + "\n"
}

/// Mermaid reads HTML and Markdown in labels, so all but plain characters go as entity codes.
fn label(text: &str) -> String {
    let escaped: String = (text.chars())
        .map(|character| match character {
            ' ' | '-' | '.' | ',' | ':' => character.to_string(),
            _ if character.is_alphanumeric() => character.to_string(),
            _ => format!("#{};", u32::from(character)),
        })
        .collect();
    format!("\"{escaped}\"")
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}
