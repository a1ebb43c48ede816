//! Writes a workspace's files.
//!
//! A value that is unknown in a plan always turns out to be a new one. Otherwise one apply would
//! plan changes that a later step, which knows the value, rightly finds needless.

use std::collections::{BTreeMap, BTreeSet};

use super::code::{Code, Form, Group, Id, Keys, Link, Module, Resource};
use super::{provisioners, settings, shared_modules};

/// The message of the precondition that fails.
pub const NOT_READY: &str = "The twin is not ready.";

/// With `[catalog] providers`, this is an in-cluster block. It has no instances, so it needs no API
/// server, but only a plan can tell that.
const IN_CLUSTER: &str = "null_resource.inside";

/// The text of each file, by its path.
pub type Files = BTreeMap<String, String>;

/// The files of `code`, with the `moved` and `removed` blocks that lead there from `before`.
pub fn files(code: &Code, before: &Code) -> Files {
    let mut renderer = Renderer {
        code,
        blocks: BTreeMap::from([(None, Vec::new())]),
        arguments: BTreeMap::new(),
    };
    renderer.root();
    for (group, resource) in code.resources() {
        renderer.resource(group, resource);
    }
    for group in &code.groups {
        renderer.call(group);
    }
    renderer.moved(before);
    renderer.removed(before);

    let mut files = Files::from([("stages.toml".into(), settings::text(code))]);
    for form in code.forms {
        if let Some(folder) = shared_modules::folder(*form) {
            files.insert(
                format!("modules/{folder}/main.tf"),
                shared_modules::code(*form),
            );
        }
    }
    for (scope, blocks) in renderer.blocks {
        let folder = scope
            .map(|id| format!("modules/m{id}/"))
            .unwrap_or_default();
        files.insert(folder + "main.tf", blocks.concat());
    }
    files
}

struct Renderer<'a> {
    code: &'a Code,
    /// The blocks of each module. The root's key is `None`.
    blocks: BTreeMap<Option<Id>, Vec<String>>,
    /// What each module's call passes in.
    arguments: BTreeMap<Id, BTreeSet<String>>,
}

impl Renderer<'_> {
    fn add(&mut self, scope: Option<Id>, head: &str, lines: &[String]) {
        let body = String::from_iter(lines.iter().map(|line| format!("  {line}\n")));
        let block = format!("{head} {{\n{body}}}\n");
        let blocks = self.blocks.entry(scope).or_default();
        if !blocks.contains(&block) {
            blocks.push(block);
        }
    }

    fn root(&mut self) {
        let code = self.code;
        let mut providers = Vec::new();
        for (name, is_needed) in [
            ("external", code.forms.contains(&Form::Lookup)),
            ("random", code.forms.contains(&Form::PasswordReader)),
            ("null", code.has_automatic_stages),
        ] {
            if is_needed {
                providers.push(format!("{name} = {{ source = \"hashicorp/{name}\" }}"));
            }
        }
        if !providers.is_empty() {
            self.add(
                None,
                "terraform",
                &[nested("required_providers", &providers)],
            );
        }
        if code.has_automatic_stages {
            self.add(None, "variable \"objects\"", &["default = 0".into()]);
            self.add(
                None,
                "resource \"null_resource\" \"inside\"",
                &["count = var.objects".into()],
            );
        }
        if code.has_environments {
            self.add(None, "variable \"zone\"", &[]);
            self.add(None, "output \"zone\"", &["value = var.zone".into()]);
        }
    }

    fn resource(&mut self, group: &Group, resource: &Resource) {
        let code = self.code;
        let scope = group.scope();
        let Resource {
            id,
            revision,
            generation,
            ..
        } = resource;
        let mut input = vec![format!(
            "\"r{id} revision {revision} generation {generation}\""
        )];
        input.extend(key(resource.keys).map(String::from));
        let mut triggers = vec![generation.to_string()];
        match resource.form {
            Form::Migration => triggers.push("timestamp()".into()),
            Form::Lookup => input.push(self.look_up(scope, resource)),
            _ => {}
        }
        let mut depends_on = BTreeSet::new();
        if scope.is_none() && code.is_inside(resource) {
            depends_on.insert(IN_CLUSTER.to_owned());
        }
        let mut triggered_by = Vec::new();
        for &(link, to) in &resource.links {
            let (its_group, other) = code.find(to).unwrap();
            match link {
                Link::ReadsValue => input.push(self.read(scope, to, value_attribute(other))),
                Link::ReadsId => input.push(self.read(scope, to, "id")),
                Link::ReplacedWithId => {
                    let id = self.read(scope, to, "id");
                    input.push(id.clone());
                    triggers.push(id);
                }
                Link::ReplaceTriggeredBy => triggered_by.push(local_address(other)),
                Link::DependsOn if its_group.scope() == scope => {
                    depends_on.insert(local_address(other));
                }
                Link::DependsOn if scope.is_none() => {
                    depends_on.insert(seen_from_root(its_group, other));
                }
                // The module's call gets the `depends_on`.
                Link::DependsOn => {}
            }
        }

        let mut lines = Vec::from_iter(repetition(resource.keys));
        lines.extend(list("input", input));
        lines.extend(list("triggers_replace", triggers));
        lines.extend(list("depends_on", depends_on));
        let mut lifecycle = Vec::from_iter(list("replace_triggered_by", triggered_by));
        if resource.create_before_destroy {
            lifecycle.push("create_before_destroy = true".into());
        }
        if code.failing == Some(*id) {
            self.add(scope, "variable \"is_ready\"", &["default = false".into()]);
            let message = format!("error_message = {NOT_READY:?}");
            lifecycle.push(nested(
                "precondition",
                &["condition = var.is_ready".into(), message],
            ));
        }
        if !lifecycle.is_empty() {
            lines.push(nested("lifecycle", &lifecycle));
        }
        let name = name('r', resource.id, resource.renames);
        if resource.form.is_call() {
            lines.extend(call_of_shared_module(scope, resource));
            self.add(scope, &format!("module \"{name}\""), &lines);
        } else {
            lines.extend(self.provisioner(scope, resource));
            self.add(
                scope,
                &format!("resource \"terraform_data\" \"{name}\""),
                &lines,
            );
        }

        if resource.has_output {
            let value = self.read(None, resource.id, "output");
            self.add(
                None,
                &format!("output \"r{id}\""),
                &[format!("value = {value}")],
            );
        }
    }

    /// Adds a data source that answers with its program's process ID, and gives that answer.
    fn look_up(&mut self, scope: Option<Id>, resource: &Resource) -> String {
        let id = resource.id;
        let name = if resource.shares_lookup() {
            "common".to_owned()
        } else {
            format!("of_{id}")
        };
        let program = r#"program = ["sh", "-c", "printf '{\"id\": \"%s\"}' $$"]"#;
        self.add(
            scope,
            &format!("data \"external\" \"{name}\""),
            &[program.into()],
        );
        format!("\"r{id} answer ${{data.external.{name}.result.id}}\"")
    }

    fn provisioner(&mut self, scope: Option<Id>, resource: &Resource) -> Option<String> {
        let key = key(resource.keys).map(|key| format!("${{{key}}}"));
        let instance = format!("r{} {}", resource.id, key.unwrap_or_default());
        let mut lines = vec![format!("command = {:?}", provisioners::command(&instance))];
        match resource.form {
            Form::Migration => {}
            Form::PasswordReader => {
                let arguments = ["length = 20".into(), "special = false".into()];
                self.add(scope, "ephemeral \"random_password\" \"main\"", &arguments);
                lines.push(
                    "environment = { PASSWORD = ephemeral.random_password.main.result }".into(),
                );
            }
            _ => return None,
        }
        Some(nested("provisioner \"local-exec\"", &lines))
    }

    /// An expression for an attribute of all of a resource's instances. Adds the output and the
    /// variable that take it across the borders of modules.
    fn read(&mut self, scope: Option<Id>, id: Id, attribute: &str) -> String {
        let (group, resource) = self.code.find(id).unwrap();
        let mut value = of_each(&local_address(resource), resource.keys, attribute);
        if group.scope() == scope {
            return value;
        }
        let name = format!("r{id}_{attribute}");
        if let Some(module) = &group.module {
            self.add(
                group.scope(),
                &format!("output \"{name}\""),
                &[format!("value = {value}")],
            );
            value = of_each(&module_address(module), module.keys, &name);
        }
        if let Some(reader) = scope {
            self.add(scope, &format!("variable \"{name}\""), &[]);
            self.arguments
                .entry(reader)
                .or_default()
                .insert(format!("{name} = {value}"));
            value = format!("var.{name}");
        }
        value
    }

    fn call(&mut self, group: &Group) {
        let Some(module) = &group.module else { return };
        let awaited = group
            .resources
            .iter()
            .flat_map(|resource| resource.linked(Link::DependsOn));
        let outside = awaited
            .map(|id| self.code.find(id).unwrap())
            .filter(|(its_group, _)| its_group.scope() != group.scope())
            .map(|(its_group, other)| seen_from_root(its_group, other));

        let mut outside = BTreeSet::from_iter(outside);
        if group
            .resources
            .iter()
            .any(|resource| self.code.is_inside(resource))
        {
            outside.insert(IN_CLUSTER.to_owned());
        }

        let mut lines = vec![format!("source = \"./modules/m{}\"", module.id)];
        lines.extend(repetition(module.keys));
        lines.extend(list("depends_on", outside));
        lines.extend(self.arguments.remove(&module.id).unwrap_or_default());
        let name = name('m', module.id, module.renames);
        self.add(None, &format!("module \"{name}\""), &lines);
        self.blocks.entry(group.scope()).or_default();
    }

    fn moved(&mut self, before: &Code) {
        let mut moves = Vec::new();
        for module in self.code.modules() {
            let old = before.modules().find(|old| old.id == module.id);
            moves.extend(old.map(|old| (None, module_address(old), module_address(module))));
        }
        for (group, resource) in self.code.resources() {
            moves.extend(before.find(resource.id).map(|(old_group, old)| {
                if old_group.scope() == group.scope() {
                    (group.scope(), local_address(old), local_address(resource))
                } else {
                    (None, address(old_group, old), address(group, resource))
                }
            }));
        }
        for (scope, from, to) in moves.into_iter().filter(|(_, from, to)| from != to) {
            self.add(
                scope,
                "moved",
                &[format!("from = {from}"), format!("to = {to}")],
            );
        }
    }

    fn removed(&mut self, before: &Code) {
        for removed in &self.code.removed {
            let old = before.find(removed.id);
            if let Some((group, old)) =
                old.filter(|(group, _)| self.blocks.contains_key(&group.scope()))
            {
                let lines = [
                    format!("from = {}", local_address(old)),
                    format!("lifecycle {{ destroy = {} }}", removed.destroy),
                ];
                self.add(group.scope(), "removed", &lines);
            }
        }
    }
}

/// The arguments of a call that a resource would not have.
fn call_of_shared_module(scope: Option<Id>, resource: &Resource) -> [String; 3] {
    let source = match (shared_modules::folder(resource.form), scope) {
        (Some(folder), None) => format!("./modules/{folder}"),
        (Some(folder), Some(_)) => format!("../{folder}"),
        (None, _) => shared_modules::ARCHIVE.to_owned(),
    };
    [
        format!("source = {source:?}"),
        format!("name = \"r{}\"", resource.id),
        format!("key = {}", key(resource.keys).unwrap_or("\"\"")),
    ]
}

/// The attribute that dependents read. A replacement that leaves `input` as it is makes `output`
/// unknown without changing its value, so a resource that can have one is read through `input`.
fn value_attribute(resource: &Resource) -> &'static str {
    let is_triggered = resource.linked(Link::ReplaceTriggeredBy).next().is_some();
    if is_triggered
        || matches!(
            resource.form,
            Form::Migration | Form::JobCall | Form::DownloadCall
        )
    {
        "input"
    } else {
        "output"
    }
}

fn nested(head: &str, lines: &[String]) -> String {
    format!("{head} {{\n    {}\n  }}", lines.join("\n    "))
}

fn key(keys: Keys) -> Option<&'static str> {
    match keys {
        Keys::Single => None,
        Keys::Count(_) => Some("count.index"),
        Keys::ForEach(_) => Some("each.key"),
    }
}

fn of_each(address: &str, keys: Keys, attribute: &str) -> String {
    match keys {
        Keys::Single => format!("{address}.{attribute}"),
        _ => format!("{{ for key, one in {address} : key => one.{attribute} }}"),
    }
}

fn repetition(keys: Keys) -> Option<String> {
    match keys {
        Keys::Single => None,
        Keys::Count(count) => Some(format!("count = {count}")),
        Keys::ForEach(keys) => Some(format!("for_each = toset({keys:?})")),
    }
}

fn list(argument: &str, items: impl IntoIterator<Item = String>) -> Option<String> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| format!("{argument} = [{}]", items.join(", ")))
}

fn name(letter: char, id: Id, renames: usize) -> String {
    match renames {
        0 => format!("{letter}{id}"),
        _ => format!("{letter}{id}_{renames}"),
    }
}

pub fn module_address(module: &Module) -> String {
    format!("module.{}", name('m', module.id, module.renames))
}

fn local_address(resource: &Resource) -> String {
    let kind = if resource.form.is_call() {
        "module"
    } else {
        "terraform_data"
    };
    format!("{kind}.{}", name('r', resource.id, resource.renames))
}

pub fn address(group: &Group, resource: &Resource) -> String {
    match &group.module {
        Some(module) => format!("{}.{}", module_address(module), local_address(resource)),
        None => local_address(resource),
    }
}

/// What a `depends_on` in the root can name for a resource.
fn seen_from_root(group: &Group, resource: &Resource) -> String {
    group
        .module
        .as_ref()
        .map_or_else(|| local_address(resource), module_address)
}
