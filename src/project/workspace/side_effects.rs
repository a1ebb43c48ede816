//! Answers what a block needs from outside the state, and what it may do there.

use std::path::{Path, PathBuf};

use super::Workspace;
use super::arguments::definition;
use super::reference;
use super::syntax::{Block, Expression, MAX_NESTING, Step};
use super::tree::ScopeId;
use crate::model::address::ResourceAddress;

impl Workspace {
    /// The `helm_release` blocks whose chart is a spelled-out local path that does not exist, when
    /// the root module is in `dir`.
    pub fn missing_charts(&self, dir: &Path) -> Vec<(ResourceAddress, PathBuf)> {
        let mut missing = Vec::new();
        for (block, resource) in &self.resources {
            let is_release = block.is_managed() && block.resource.r#type == "helm_release";
            if is_release
                && !resource.disabled
                && let Some(chart) = self.local_chart(block)
                && matches!(dir.join(&chart).try_exists(), Ok(false))
            {
                missing.push((block.clone(), chart));
            }
        }
        missing
    }

    fn local_chart(&self, address: &ResourceAddress) -> Option<PathBuf> {
        let (scope, block) = self.resource_block(address)?;
        let chart = self.spelled_out(scope, block.body.get("chart")?)?;
        let path = match block.body.get("repository") {
            None => chart,
            Some(_) if chart.contains('/') => return None,
            Some(repository) => format!("{}/{chart}", self.spelled_out(scope, repository)?),
        };
        // Helm takes any other text that is no file for the name of a repository and a chart.
        path.starts_with(['.', '/']).then(|| path.into())
    }

    /// The text of a plain string, alone or after `path.module` or `path.root`. It may be passed on
    /// through locals and module inputs.
    fn spelled_out(&self, scope: ScopeId, value: &Expression) -> Option<String> {
        let chain = std::iter::successors(Some((scope, value)), |&(scope, value)| {
            definition(&self.tree, scope, value)
        });
        let (scope, value) = chain.take(MAX_NESTING).last()?;
        let Expression::Template(parts) = value else {
            return value.text().map(str::to_owned);
        };
        let [Expression::Name(root, steps), Expression::String(rest)] = &parts[..] else {
            return None;
        };
        let folder = match (root.as_str(), &steps[..]) {
            ("path", [Step::Attribute(name)]) if name == "module" => {
                &self.tree.scopes[scope].folder
            }
            ("path", [Step::Attribute(name)]) if name == "root" => Path::new(""),
            _ => return None,
        };
        let path = Path::new(".").join(folder).join(rest.strip_prefix('/')?);
        path.to_str().map(str::to_owned)
    }

    /// Whether the block has exactly one instance, whatever the variables are.
    pub fn has_one_instance(&self, address: &ResourceAddress) -> bool {
        let mut around = self.resource_block(address);
        while let Some((scope, block)) = around {
            if block.body.repetition().or(block.body.enabled()).is_some() {
                return false;
            }
            around = self.tree.call(scope);
        }
        true
    }

    /// Whether the block sets this argument.
    pub fn has_argument(&self, address: &ResourceAddress, name: &str) -> bool {
        let written = self.resource_block(address);
        written.is_some_and(|(_, block)| block.body.get(name).is_some())
    }

    /// Whether an `import` block names an instance of this block.
    pub fn is_imported(&self, address: &ResourceAddress) -> bool {
        let is_named = |import: &Block, scope: ScopeId| {
            let path = &self.tree.scopes[scope].path;
            let Some(rest) = address.module.0.strip_prefix(&path.0[..]) else {
                return false;
            };
            let mut relative = address.clone();
            relative.module.0 = rest.to_vec();
            let to = import.body.get("to").and_then(reference::target);
            to.is_some_and(|to| to.touches(&relative))
        };
        let mut scopes = self.tree.scopes.iter().enumerate();
        scopes.any(|(id, scope)| {
            scope
                .module
                .imports
                .iter()
                .any(|import| is_named(import, id))
        })
    }

    /// The events, such as `before_destroy`, on which the block invokes an `action`.
    pub fn action_events(&self, address: &ResourceAddress) -> Vec<String> {
        let written = self.resource_block(address);
        let Some(lifecycle) = written.and_then(|(_, block)| block.body.lifecycle()) else {
            return Vec::new();
        };
        let mut events = Vec::new();
        for trigger in lifecycle.blocks("action_trigger") {
            if let Some(list) = trigger.body.get("events") {
                let list = list.unquoted();
                list.names(&mut |event, _| events.push(event.to_owned()));
            }
        }
        events
    }

    /// Whether deleting the block may invoke an `action`, as it can from Terraform 1.16.
    pub fn has_destroy_action(&self, address: &ResourceAddress) -> bool {
        let events = self.action_events(address);
        events.iter().any(|event| event.ends_with("_destroy"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    #[test]
    fn only_a_path_that_is_spelled_out_is_a_local_chart() {
        for (arguments, expected) in [
            (r#"chart = "./app""#, Some("./app")),
            (r#"chart = "${path.module}/app""#, Some("./m/app")),
            (r#"chart = "${path.root}/app.tgz""#, Some("./app.tgz")),
            ("chart = var.given", Some("./given")),
            (
                "chart = \"app\"\nrepository = \"../all\"",
                Some("../all/app"),
            ),
            ("chart = \"app\"\nrepository = \"https://a.test\"", None),
            ("chart = \"./app\"\nrepository = var.other", None),
            (r#"chart = "bitnami/app""#, None),
            (r#"chart = "oci://a.test/app""#, None),
            (r#"chart = "./${var.other}""#, None),
        ] {
            let main = "module \"m\" {\nsource = \"./m\"\ngiven = \"${path.module}/given\"\n}";
            let child = format!("resource \"helm_release\" \"a\" {{\n{arguments}\n}}");
            let workspace = from_files(&[("main.tf", main), ("m/main.tf", &child)]);
            let block = workspace.resources.keys().next().unwrap();
            let expected = expected.map(PathBuf::from);
            assert_eq!(workspace.local_chart(block), expected, "{arguments}");
        }
    }

    #[test]
    fn a_destroy_action_is_told_from_others_by_its_event() {
        for (events, expected) in [
            ("after_create", false),
            ("after_create, before_destroy", true),
            ("after_destroy", true),
        ] {
            let main = format!(
                "resource \"a\" \"b\" {{\nlifecycle {{\naction_trigger {{\n\
                 events = [{events}]\n}}\n}}\n}}"
            );
            let workspace = from_files(&[("main.tf", &main)]);
            let block = workspace.resources.keys().next().unwrap();
            assert_eq!(workspace.has_destroy_action(block), expected, "{events}");
        }
    }
}
