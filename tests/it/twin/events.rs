//! Reads what happened, in order, from stagectl's events and from Terraform's messages.

use std::fmt;

use serde_json::Value;

use super::code::is_resource;

/// What is planned for an instance, or done to it. A replacement is done as a create and a delete.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub address: String,
    pub action: String,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Stage(String),
    Step,
    Planned(Vec<Change>),
    Deferred(Vec<String>),
    Started(Change),
    Finished(Change),
    /// A hook has run this command.
    Hook(String),
}

impl Change {
    pub fn new(address: &str, action: &str) -> Self {
        Self {
            address: address.into(),
            action: action.into(),
        }
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.address)
    }
}

pub fn read(log: &str) -> Vec<Event> {
    let lines = log
        .lines()
        .map(|line| serde_json::from_str(line).expect(line));
    let mut events = Vec::from_iter(lines.filter_map(|line| event(&line)));
    // Reading a data source, or opening an ephemeral resource, is no change.
    events.retain_mut(|event| {
        match event {
            Event::Started(change) | Event::Finished(change) => {
                return is_resource(&change.address);
            }
            Event::Planned(changes) => changes.retain(|change| is_resource(&change.address)),
            Event::Deferred(blocks) => blocks.retain(|block| is_resource(block)),
            _ => {}
        }
        true
    });
    events
}

fn event(line: &Value) -> Option<Event> {
    let text = |value: &Value| {
        value
            .as_str()
            .unwrap_or_else(|| panic!("{line}"))
            .to_owned()
    };
    let items = |field: &str| line[field].as_array().unwrap().iter();
    let ours = |change: &Value| Change {
        address: text(&change["address"]),
        action: text(&change["action"]),
    };
    let plain = |hook: &Value| Change {
        address: text(&hook["resource"]["addr"]),
        action: text(&hook["action"]),
    };
    Some(match line["type"].as_str()? {
        "stage_started" => Event::Stage(text(&line["stage"])),
        "step_started" => Event::Step,
        "plan_made" => Event::Planned(items("changes").map(ours).collect()),
        "resources_deferred" => Event::Deferred(items("resources").map(text).collect()),
        "resource_started" => Event::Started(ours(line)),
        "resource_finished" => Event::Finished(ours(line)),
        "hook_started" => Event::Hook(text(&line["command"])),
        "apply_start" => Event::Started(plain(&line["hook"])),
        "apply_complete" => Event::Finished(plain(&line["hook"])),
        _ => return None,
    })
}

/// The creates, updates and deletes that finished, sorted.
pub fn done(events: &[Event]) -> Vec<Change> {
    let finished = events.iter().filter_map(|event| match event {
        Event::Finished(change) => Some(change.clone()),
        _ => None,
    });
    let mut changes = Vec::from_iter(finished);
    changes.sort();
    changes
}
