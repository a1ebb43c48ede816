//! Extracts what `init` reads from a configuration, so that other edits do not cause an `init`.

use std::collections::BTreeSet;

use super::Workspace;
use super::manifest::satisfies;
use super::syntax::{Body, Expression};
use super::tree::Tree;

/// The `terraform` blocks, the modules' sources and the providers in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    /// The text has no fixed format. It is only compared with an earlier one.
    pub text: String,
    /// One of the requirements reads a variable or a local, so any edit or value may change it.
    pub is_computed: bool,
}

impl Requirements {
    pub fn of(tree: &Tree) -> Self {
        let mut found = Self::default();
        let mut providers = BTreeSet::new();
        for (id, scope) in tree.scopes.iter().enumerate() {
            let module = &scope.module;
            found.text += &format!("{}\n", scope.path);
            if let Some((_, call)) = tree.call(id) {
                found.add_argument("source", call.body.get("source"));
                found.add_argument("version", call.body.get("version"));
            }
            for settings in &module.settings {
                found.add_body(settings);
            }
            for (name, block) in &module.providers {
                providers.insert(tree.provider_address(id, name).source);
                found.add_argument("version", block.body.get("version"));
            }
            let users = module.resources.values().chain(module.actions.values());
            providers.extend(users.map(|user| tree.provider_of(id, user).source));
        }
        // `init` does not install the built-in provider.
        providers.remove("builtin/terraform");
        found.text += &format!("{providers:?}");
        found
    }

    fn add_body(&mut self, body: &Body) {
        for attribute in &body.attributes {
            self.add_argument(&attribute.name, Some(&attribute.value));
        }
        for block in &body.blocks {
            self.text += &format!("{} {:?}\n", block.kind, block.labels);
            self.add_body(&block.body);
        }
    }

    fn add_argument(&mut self, name: &str, value: Option<&Expression>) {
        let Some(value) = value else { return };
        self.text += &format!("{name} = {value:?}\n");
        value.names(&mut |root, _| self.is_computed |= matches!(root, "var" | "local"));
    }
}

impl Workspace {
    /// Whether this version of a provider is known to meet every constraint in the code.
    pub fn allows_version(&self, source: &str, version: &str) -> bool {
        let mut constraints = Vec::new();
        for module in self.tree.scopes.iter().map(|scope| &scope.module) {
            let settings = module.settings.iter();
            let required = settings.flat_map(|settings| settings.blocks("required_providers"));
            for requirement in required.flat_map(|block| &block.body.attributes) {
                if module.provider_source(&requirement.name) != source {
                    continue;
                }
                let Expression::Object(members) = &requirement.value else {
                    constraints.push(&requirement.value);
                    continue;
                };
                let mut members = members.iter();
                let written = members.find(|(key, _)| key.text() == Some("version"));
                constraints.extend(written.map(|(_, value)| value));
            }
            for ((name, _), block) in &module.providers {
                if module.provider_source(name) == source {
                    constraints.extend(block.body.get("version"));
                }
            }
        }
        constraints.iter().all(|written| {
            let is_met = |constraint| satisfies(version, constraint) == Some(true);
            written
                .text()
                .is_some_and(|text| text.split(',').all(is_met))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    const ROOT: &str = r#"
terraform {
  backend "local" { path = "one" }
  required_providers { tls = { version = "4.1" } }
}
variable "state" {}
provider "aws" { version = "6.0" }
module "child" { source = "./a" }
resource "local_file" "note" { content = "hello" }
"#;

    fn after_edit(old: &str, new: &str) -> Requirements {
        assert!(ROOT.contains(old));
        let root = ROOT.replacen(old, new, 1);
        from_files(&[("main.tf", &root), ("a/main.tf", ""), ("b/main.tf", "")]).requirements
    }

    #[test]
    fn requirements_change_only_with_what_init_reads() {
        let before = after_edit("", "");
        for (old, new, counts) in [
            ("hello", "goodbye", false),
            ("\nterraform", "\n# A comment.\nterraform", false),
            ("local_file", "local_sensitive_file", false),
            ("local_file", "random_pet", true),
            ("content =", "provider =", true),
            ("\"one\"", "\"two\"", true),
            ("\"local\"", "\"http\"", true),
            ("4.1", "4.2", true),
            ("6.0", "6.1", true),
            ("\"aws\"", "\"google\"", true),
            ("./a", "./b", true),
            ("child", "other", true),
        ] {
            assert_eq!(after_edit(old, new) != before, counts, "{old} to {new}");
        }
    }

    #[test]
    fn a_version_is_allowed_only_if_it_meets_each_constraint_on_its_provider() {
        let workspace = from_files(&[("main.tf", ROOT), ("a/main.tf", "")]);
        for (source, version, is_allowed) in [
            ("hashicorp/tls", "4.1.0", true),
            ("hashicorp/tls", "4.2.0", false),
            ("hashicorp/aws", "6.1.0", false),
            ("hashicorp/local", "9.0.0", true),
        ] {
            let found = workspace.allows_version(source, version);
            assert_eq!(found, is_allowed, "{source} {version}");
        }
    }

    #[test]
    fn a_variable_in_a_backend_setting_makes_the_requirements_computed() {
        assert!(after_edit("\"one\"", "\"${var.state}.tfstate\"").is_computed);
        assert!(!after_edit("\"hello\"", "var.state").is_computed);
    }
}
