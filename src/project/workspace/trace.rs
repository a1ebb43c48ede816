//! Finds which instances of a block a value comes from.
//!
//! The dependency graph knows only blocks. A provider that reads `module.cluster["blue"].endpoint`
//! depends on every instance of that module, but its address comes from one.

use std::collections::BTreeMap;

use super::Workspace;
use super::arguments::Arguments;
use super::flow::{Flow, FlowKind, Site};
use super::tree::ROOT;
use crate::model::address::{InstanceAddress, Key, ProviderAddress, ResourceAddress};

/// Where a trace begins.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// The arguments that say where a provider connects.
    ProviderAddress(&'a ProviderAddress),
    /// All arguments of a provider.
    Provider(&'a ProviderAddress),
    /// The arguments of one instance, except `filename`, which does not affect a file's content.
    Instance(&'a InstanceAddress),
    /// The arguments of all instances of these blocks.
    Blocks(&'a [&'a ResourceAddress]),
}

/// How a trace continues from a resource that it has found.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    Nothing,
    /// Through the resource's arguments.
    Values,
    /// Through its arguments, `count`, `for_each` and `depends_on`.
    Dependencies,
}

/// The key of each module call around a block, and then the block's own. None stands for any key,
/// either because there is none or because only Terraform can compute it.
pub type KeyPattern = Vec<Option<String>>;

/// The instances that a trace has found.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traced(pub BTreeMap<ResourceAddress, Vec<KeyPattern>>);

impl Traced {
    pub fn has_block(&self, block: &ResourceAddress) -> bool {
        self.0.contains_key(block)
    }

    /// Whether the value may come from this instance.
    pub fn has(&self, instance: &InstanceAddress) -> bool {
        let Some(patterns) = self.0.get(&instance.block()) else {
            return false;
        };
        let keys = keys_of(instance);
        patterns.iter().any(|pattern| {
            // If `count` was just added to a block, its instance in the state has no key yet.
            let mut pairs = pattern.iter().zip(&keys);
            pairs.all(|(wanted, key)| wanted.is_none() || key.is_none() || wanted == key)
        })
    }

    /// Whether the value comes only from other instances of the same block.
    pub fn rules_out(&self, instance: &InstanceAddress) -> bool {
        self.has_block(&instance.block()) && !self.has(instance)
    }

    /// Keeps only the blocks that pass the test and for which the trace found particular keys.
    pub fn keyed_among(mut self, is_wanted: impl Fn(&ResourceAddress) -> bool) -> Self {
        self.0.retain(|block, patterns| {
            is_wanted(block) && patterns.iter().flatten().any(Option::is_some)
        });
        self
    }
}

impl Workspace {
    /// Finds the instances that `start` reads. The trace does not continue past a block for which
    /// `stops_at` is true.
    pub fn trace(
        &self,
        start: Start<'_>,
        follow: Follow,
        stops_at: &dyn Fn(&ResourceAddress) -> bool,
    ) -> Traced {
        let keys = match start {
            Start::Instance(instance) => keys_of(instance),
            _ => Vec::new(),
        };
        let tree = &*self.tree;
        let mut flow = Flow::new(tree, FlowKind::Instances(follow));
        match start {
            Start::ProviderAddress(provider) => {
                if let Some((scope, block)) = self.provider_block(provider) {
                    Arguments::of(tree, scope, block)
                        .of_instance(provider.key.as_ref())
                        .follow_address(&mut flow);
                }
            }
            Start::Provider(provider) => {
                if let Some((scope, block)) = self.provider_block(provider) {
                    Arguments::of(tree, scope, block)
                        .of_instance(provider.key.as_ref())
                        .follow_all(&mut flow);
                }
            }
            Start::Instance(instance) => {
                if let Some(scope) = tree.descend(ROOT, &instance.module.path()) {
                    let site = Site::of_instance(scope, &keys);
                    flow.add_resource(site, &instance.resource, &["filename"]);
                }
            }
            Start::Blocks(blocks) => {
                for block in blocks {
                    if let Some(scope) = tree.descend(ROOT, &block.module) {
                        flow.add_resource(Site::of(scope), &block.resource, &[]);
                    }
                }
            }
        }
        flow.instances(stops_at)
    }
}

pub(super) fn keys_of(instance: &InstanceAddress) -> KeyPattern {
    let of_calls = instance.module.0.iter().map(|(_, key)| key);
    let text = |key: &Key| match key {
        Key::Index(index) => index.to_string(),
        Key::Name(name) => name.clone(),
    };
    let all = of_calls.chain([&instance.key]);
    all.map(|key| key.as_ref().map(text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    const MAIN: &str = r#"
        variable "active" {}
        locals {
          chosen = "green"
          all    = module.site
        }
        resource "a_cluster" "root" { for_each = toset(["blue", "green"]) }
        data "a_login" "by_key" {
          for_each = toset(["blue", "green"])
          name     = a_cluster.root[each.key].name
        }
        data "a_login" "by_value" {
          for_each = a_cluster.root
          name     = each.value.name
        }
        module "site" {
          source   = "./site"
          for_each = toset(["blue", "green"])
          name     = each.value
          all      = a_cluster.root
        }"#;

    const SITE: &str = r#"
        variable "name" {}
        variable "all" {}
        resource "a_cluster" "inner" {}
        resource "local_file" "config" { content = a_cluster.inner.config }
        output "path" { value = local_file.config.filename }
        output "outer" { value = var.all[var.name].host }"#;

    fn found(more: &str, start: Start<'_>, follow: Follow) -> String {
        let main = format!("{MAIN}\n{more}");
        let workspace = from_files(&[("main.tf", &main), ("site/main.tf", SITE)]);
        let traced = workspace.trace(start, follow, &|block| block.resource.r#type == "a_cluster");
        let mut names = Vec::new();
        for key in ["blue", "green"] {
            let root = format!("a_cluster.root[\"{key}\"]");
            let inner = format!("module.site[\"{key}\"].a_cluster.inner");
            for (name, address) in [("root", root), ("inner", inner)] {
                if traced.has(&address.parse().unwrap()) {
                    names.push(format!("{key} {name}"));
                }
            }
        }
        names.join(", ")
    }

    #[test]
    fn an_address_is_traced_to_the_instances_that_its_keys_select() {
        let provider = ProviderAddress {
            module: Default::default(),
            source: "hashicorp/kubernetes".to_owned(),
            alias: None,
            key: None,
        };
        for (host, expected) in [
            (r#"a_cluster.root["blue"].host"#, "blue root"),
            (r#"try(a_cluster.root.blue.host, "")"#, "blue root"),
            ("a_cluster.root[local.chosen].host", "green root"),
            ("a_cluster.root[var.active].host", "blue root, green root"),
            ("values(a_cluster.root)[0].host", "blue root, green root"),
            (r#"data.a_login.by_key["green"].host"#, "green root"),
            (r#"data.a_login.by_value["blue"].host"#, "blue root"),
            (r#"module.site["blue"].path"#, "blue inner"),
            (r#"local.all["green"].path"#, "green inner"),
            (r#"module.site["green"].outer"#, "green root"),
            ("module.site[var.active].path", "blue inner, green inner"),
        ] {
            let block = format!("provider \"kubernetes\" {{ host = {host} }}");
            let start = Start::ProviderAddress(&provider);
            assert_eq!(found(&block, start, Follow::Values), expected, "{host}");
        }
    }

    #[test]
    fn depends_on_counts_only_where_dependencies_are_followed() {
        let code = r#"resource "a_thing" "app" { depends_on = [module.site["green"]] }"#;
        let app = "a_thing.app".parse().unwrap();
        assert_eq!(found(code, Start::Instance(&app), Follow::Values), "");
        let behind = found(code, Start::Instance(&app), Follow::Dependencies);
        assert_eq!(behind, "green root, green inner");
    }
}
