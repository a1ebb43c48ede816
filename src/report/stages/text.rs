//! The split as a summary for people. It stays short however large the workspace is, unless it is
//! asked to list every block.

use std::collections::BTreeMap;

use super::clusters::Clusters;
use super::listed;
use crate::model::address::ResourceAddress;
use crate::project::catalog::Basis;
use crate::project::split::{Server, Split, Step};
use crate::project::workspace::Workspace;
use crate::report::text::counted;

const WIDTH: usize = 80;
/// A group with more resources than this is shown as a count. A whole module always is.
const MOST_NAMED: usize = 3;
/// The most lines that list the resources of one step.
const MOST_LINES: usize = 30;

pub fn render(workspace: &Workspace, clusters: &Clusters, split: &Split, verbose: bool) -> String {
    let is_shown = |address: &&ResourceAddress| {
        workspace
            .resources
            .get(address)
            .is_some_and(|resource| !resource.disabled)
    };
    let sizes = grouped(workspace.resources.keys().filter(is_shown));
    let mut text = String::new();
    for (index, stage) in split.stages.iter().enumerate() {
        let name = stage.name.replace(char::is_control, " ");
        text += &wrapped("", 2, &format!("Stage {}: {name}", index + 1));
        if stage.steps.is_empty() {
            text += "  Nothing is left for it to build.\n";
        }
        for note in &stage.notes {
            text += &wrapped("  ", 2, &note.replace(char::is_control, " "));
        }
        for (number, step) in (1..).zip(&stage.steps) {
            let shown: Vec<_> = step.resources.iter().filter(is_shown).collect();
            let size = counted(shown.len(), "block");
            text += &format!("  Step {number} of {}: {size}\n", stage.steps.len());
            text += &conditions(step);
            let lines = if verbose {
                shown.iter().map(ToString::to_string).collect()
            } else {
                contents(&grouped(shown), &sizes)
            };
            for line in lines {
                text += &wrapped("    - ", 8, &line);
            }
        }
        text.push('\n');
    }

    text += &findings(clusters, split);
    let mut summary = format!(
        "{}, {}.",
        counted(split.stages.len(), "stage"),
        counted(split.steps().count(), "step")
    );
    let disabled = workspace
        .resources
        .values()
        .filter(|resource| resource.disabled);
    let count = disabled.count();
    if count > 0 {
        summary += &format!(" Not shown: {}.", counted(count, "disabled block"));
    }
    if !verbose {
        summary += " To list every block, use -v.";
    }
    text + &wrapped("", 0, &summary)
}

/// Returns one paragraph about the clusters and other servers, and then one for each note.
fn findings(clusters: &Clusters, split: &Split) -> String {
    let found = clusters.found.iter().map(|(block, basis)| {
        let how = match basis {
            Basis::Catalogued => "known by its type",
            Basis::Declared => "declared in [catalog] clusters",
            Basis::Presumed => "presumed, since a Kubernetes provider's address comes from it",
        };
        wrapped("Cluster: ", 9, &format!("{block}, {how}"))
    });
    let servers = split.servers.iter().map(|(provider, server)| {
        wrapped("Server:  ", 9, &format!("{provider}, {}", place(server)))
    });
    let notes = clusters.notes.iter().map(|note| wrapped("", 0, note));
    let mut paragraphs = vec![found.chain(servers).collect::<String>()];
    paragraphs.extend(notes);
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs
        .iter()
        .map(|paragraph| format!("{paragraph}\n"))
        .collect()
}

fn place(server: &Server) -> String {
    let mut hosts = listed(server.hosts.iter().take(MOST_NAMED));
    let more = server.hosts.len().saturating_sub(MOST_NAMED);
    if more > 0 {
        hosts += &format!(" and {more} more");
    }
    match (server.in_cluster, hosts.is_empty()) {
        (true, true) => "in a cluster".to_owned(),
        (true, false) => format!("in a cluster, on {hosts}"),
        (false, true) => "at an address that this workspace computes".to_owned(),
        (false, false) => format!("on {hosts}"),
    }
}

fn conditions(step: &Step) -> String {
    let labelled = |label: &str, text: &str| wrapped(label, label.len(), text);
    let mut text = String::new();
    if let Some(reason) = &step.reason {
        text += &labelled("    Why:  ", reason);
    }
    if !step.gates.is_empty() {
        text += &labelled("    Gate: ", &listed(&step.gates));
    }
    text
}

/// A group of resources that one line can summarize.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Group<'a> {
    /// A module that the root module calls.
    Module(&'a str),
    /// The root module's managed resources of one type.
    Type(&'a str),
    /// Data sources and ephemeral resources of the root module.
    Lookups,
}

type Groups<'a> = BTreeMap<Group<'a>, Vec<&'a ResourceAddress>>;

pub fn grouped<'a>(addresses: impl IntoIterator<Item = &'a ResourceAddress>) -> Groups<'a> {
    let mut groups = Groups::new();
    for address in addresses {
        let group = match address.module.0.first() {
            Some(name) => Group::Module(name),
            None if address.is_managed() => Group::Type(&address.resource.r#type),
            None => Group::Lookups,
        };
        groups.entry(group).or_default().push(address);
    }
    groups
}

pub fn contents(step: &Groups, workspace: &Groups) -> Vec<String> {
    let mut lines = Vec::new();
    for (group, members) in step {
        let count = members.len();
        let total = workspace.get(group).map_or(0, Vec::len);
        match group {
            Group::Module(name) if count == total => {
                lines.push(format!("module.{name} ({})", counted(count, "block")));
            }
            _ if count <= MOST_NAMED => lines.extend(members.iter().map(ToString::to_string)),
            Group::Module(name) => lines.push(format!("module.{name} ({count} of {total} blocks)")),
            Group::Type(name) => lines.push(format!("{name}.* ({count} blocks)")),
            Group::Lookups => lines.push(format!("{count} data sources")),
        }
    }
    if lines.len() > MOST_LINES {
        let rest = lines.split_off(MOST_LINES - 1);
        lines.push(format!("and {} more", rest.len()));
    }
    lines
}

/// Wraps the text at spaces. An address that is too long for a line is broken after a dot.
pub fn wrapped(prefix: &str, indent: usize, text: &str) -> String {
    let width = console::measure_text_width;
    let mut result = String::new();
    let mut line = prefix.to_owned();
    let mut has_only_prefix = true;
    for word in text.split(' ') {
        let pieces: Vec<&str> = if indent + width(word) > WIDTH {
            word.split_inclusive('.').collect()
        } else {
            vec![word]
        };
        let mut gap = if has_only_prefix { "" } else { " " };
        for piece in pieces {
            if !has_only_prefix && width(&line) + gap.len() + width(piece) > WIDTH {
                result += &line;
                result.push('\n');
                line = " ".repeat(indent);
                gap = "";
            }
            line += gap;
            line += piece;
            has_only_prefix = false;
            gap = "";
        }
    }
    result + &line + "\n"
}
