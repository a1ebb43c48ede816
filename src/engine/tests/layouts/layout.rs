//! A random workspace of two or three clusters, each with a provider alias and a ConfigMap.
//!
//! The integration tests include this file too, so it uses nothing of the crate.

use rand_pcg::Pcg32;
use rand_pcg::rand_core::{Rng, SeedableRng};

const NAMES: [&str; 3] = ["blue", "green", "amber"];

/// How the code makes several clusters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repetition {
    SeparateBlocks,
    Count,
    ForEach,
}

/// How a provider finds its cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wiring {
    /// The provider's host and certificates are the cluster's attributes.
    Attributes,
    /// The provider reads a kubeconfig that is a resource in the state.
    StoredFile,
    /// The provider reads the user's kubeconfig, from a path that is computed from the cluster.
    ComputedPath,
    /// The provider reads the user's kubeconfig, and its ConfigMap depends on the cluster.
    DependsOn,
    /// The provider reads the user's kubeconfig, and nothing in the code links it to the cluster.
    Untied,
}

#[derive(Debug)]
pub struct Layout {
    pub repetition: Repetition,
    pub is_in_module: bool,
    /// The clusters are `terraform_data`, with neither an endpoint nor a CA in the state.
    pub is_declared: bool,
    pub stores_kubeconfigs: bool,
    /// The ConfigMaps have the same name in every cluster.
    pub has_namesakes: bool,
    /// The type of the ConfigMaps. Only the fakes can take another than the default.
    pub object_type: &'static str,
    /// One wiring for each cluster.
    pub wirings: Vec<Wiring>,
    /// The cluster that the runs are about.
    pub chosen: usize,
    /// The cluster that the chosen cluster's kubeconfig now points to, if the user has switched it.
    pub switched_to: Option<usize>,
}

impl Layout {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = Pcg32::seed_from_u64(seed);
        let mut below = |limit: usize| random.next_u32() as usize % limit;
        let count = 2 + below(2);
        let is_declared = below(2) == 0;
        let stores_kubeconfigs = below(3) != 0;
        let mut possible = vec![Wiring::ComputedPath, Wiring::DependsOn, Wiring::Untied];
        if !is_declared {
            possible.push(Wiring::Attributes);
        }
        if stores_kubeconfigs {
            possible.push(Wiring::StoredFile);
        }
        let wirings = Vec::from_iter((0..count).map(|_| possible[below(possible.len())]));
        let chosen = below(count);
        let other = (chosen + 1 + below(count - 1)) % count;
        let is_switched = below(2) == 0 && wirings[chosen] != Wiring::Attributes;
        let repetitions = [
            Repetition::SeparateBlocks,
            Repetition::Count,
            Repetition::ForEach,
        ];
        Self {
            repetition: repetitions[below(repetitions.len())],
            is_in_module: below(2) == 0,
            is_declared,
            stores_kubeconfigs,
            has_namesakes: below(2) == 0,
            object_type: "kubernetes_config_map_v1",
            wirings,
            chosen,
            switched_to: is_switched.then_some(other),
        }
    }

    pub fn names(&self) -> &'static [&'static str] {
        &NAMES[..self.wirings.len()]
    }

    /// Whether the code says which cluster the chosen provider's address comes from.
    pub fn has_computed_address(&self) -> bool {
        !matches!(
            self.wirings[self.chosen],
            Wiring::DependsOn | Wiring::Untied
        )
    }

    pub fn cluster_address(&self, index: usize) -> String {
        self.address(self.cluster_type(), index)
    }

    pub fn kubeconfig_address(&self, index: usize) -> String {
        self.address("local_sensitive_file", index)
    }

    pub fn object_address(&self, index: usize) -> String {
        format!("{}.app_{}", self.object_type, NAMES[index])
    }

    /// The name of a cluster's ConfigMap.
    pub fn object_name(&self, index: usize) -> &'static str {
        if self.has_namesakes {
            "app"
        } else {
            NAMES[index]
        }
    }

    /// The kubeconfig that a provider reads.
    pub fn kubeconfig_path(&self, index: usize) -> String {
        match self.wirings[index] {
            Wiring::StoredFile => format!("{}.stored", NAMES[index]),
            _ => format!("{}.json", NAMES[index]),
        }
    }

    pub fn stages_toml(&self) -> String {
        if !self.is_declared {
            return String::new();
        }
        let entries =
            (0..self.wirings.len()).map(|index| format!("'{}'", self.cluster_address(index)));
        format!(
            "[catalog]\nclusters = [{}]\n",
            Vec::from_iter(entries).join(", ")
        )
    }

    /// The Terraform files. `more_arguments` gives further lines for a cluster's provider block.
    pub fn files(&self, more_arguments: impl Fn(&str) -> String) -> Vec<(&'static str, String)> {
        let mut main = format!("locals {{ names = {:?} }}\n", self.names());
        main += &self.clusters();
        for (index, name) in self.names().iter().enumerate() {
            main += &self.provider_and_object(index, &more_arguments(name));
        }
        let mut files = vec![("main.tf", main)];
        if self.is_in_module {
            files.push(("site/main.tf", self.module()));
        }
        files
    }

    fn cluster_type(&self) -> &'static str {
        if self.is_declared {
            "terraform_data"
        } else {
            "azurerm_kubernetes_cluster"
        }
    }

    /// The attribute that has a cluster's name.
    fn name_attribute(&self) -> &'static str {
        if self.is_declared { "output" } else { "name" }
    }

    /// The block's label, with the instance's key.
    fn label(&self, index: usize) -> String {
        match self.repetition {
            Repetition::SeparateBlocks => NAMES[index].to_owned(),
            Repetition::Count => format!("site[{index}]"),
            Repetition::ForEach => format!("site[\"{}\"]", NAMES[index]),
        }
    }

    fn address(&self, r#type: &str, index: usize) -> String {
        if self.is_in_module {
            format!("module.{}.{type}.this", self.label(index))
        } else {
            format!("{type}.{}", self.label(index))
        }
    }

    fn clusters(&self) -> String {
        match self.repetition {
            Repetition::SeparateBlocks => {
                let names = self.names().iter();
                String::from_iter(names.map(|name| self.site(name, "", &format!("\"{name}\""), "")))
            }
            Repetition::Count => self.site(
                "site",
                "count = length(local.names)",
                "local.names[count.index]",
                "[count.index]",
            ),
            Repetition::ForEach => self.site(
                "site",
                "for_each = toset(local.names)",
                "each.key",
                "[each.key]",
            ),
        }
    }

    fn site(&self, label: &str, repetition: &str, name: &str, key: &str) -> String {
        if self.is_in_module {
            format!("module \"{label}\" {{\nsource = \"./site\"\n{repetition}\nname = {name}\n}}\n")
        } else {
            self.resources(label, repetition, name, key)
        }
    }

    fn resources(&self, label: &str, repetition: &str, name: &str, key: &str) -> String {
        let r#type = self.cluster_type();
        let argument = if self.is_declared { "input" } else { "name" };
        let mut code =
            format!("resource \"{type}\" \"{label}\" {{\n{repetition}\n{argument} = {name}\n}}\n");
        if self.stores_kubeconfigs {
            let content = if self.is_declared {
                format!("file(\"${{{type}.{label}{key}.output}}.issued\")")
            } else {
                format!("{type}.{label}{key}.kube_config_raw")
            };
            code += &format!(
                "resource \"local_sensitive_file\" \"{label}\" {{\n{repetition}\n\
                 filename = format(\"%s.stored\", {name})\ncontent = {content}\n}}\n"
            );
        }
        code
    }

    fn module(&self) -> String {
        let mut code = format!(
            "variable \"name\" {{}}\n{}",
            self.resources("this", "", "var.name", "")
        );
        code += &format!(
            "output \"cluster\" {{ value = {}.this }}\n",
            self.cluster_type()
        );
        if self.stores_kubeconfigs {
            code += "output \"path\" { value = local_sensitive_file.this.filename }\n";
        }
        code
    }

    fn provider_and_object(&self, index: usize, more_arguments: &str) -> String {
        let name = NAMES[index];
        let mut site = self.cluster_address(index);
        let mut cluster = site.clone();
        let mut stored_path = format!("{}.filename", self.kubeconfig_address(index));
        if self.is_in_module {
            site = format!("module.{}", self.label(index));
            cluster = format!("{site}.cluster");
            stored_path = format!("{site}.path");
        }
        let arguments = match self.wirings[index] {
            Wiring::Attributes => {
                let admin = format!("{cluster}.kube_config[0]");
                let mut lines = format!("host = {admin}.host");
                for argument in ["cluster_ca_certificate", "client_certificate", "client_key"] {
                    lines += &format!("\n{argument} = base64decode({admin}.{argument})");
                }
                lines
            }
            Wiring::StoredFile => format!("config_path = {stored_path}"),
            Wiring::ComputedPath => {
                format!(
                    "config_path = \"${{{cluster}.{}}}.json\"",
                    self.name_attribute()
                )
            }
            Wiring::DependsOn | Wiring::Untied => format!("config_path = \"{name}.json\""),
        };
        let dependency = match self.wirings[index] {
            Wiring::DependsOn => format!("depends_on = [{site}]"),
            _ => String::new(),
        };
        let object = self.object_name(index);
        let object_type = self.object_type;
        format!(
            r#"
            variable "{name}" {{ default = "first" }}
            provider "kubernetes" {{
              alias = "{name}"
              {arguments}
              {more_arguments}
            }}
            resource "{object_type}" "app_{name}" {{
              provider = kubernetes.{name}
              metadata {{ name = "{object}" }}
              data = {{ edition = var.{name} }}
              {dependency}
            }}
            "#
        )
    }
}
