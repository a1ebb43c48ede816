//! What a loaded workspace says about its resources, providers and blocks.

use std::collections::BTreeSet;

use super::{try_load, write};
use crate::model::address::ResourceAddress;
use crate::project::workspace::{Provider, Resource, Workspace, backend, from_files};

fn names(addresses: &BTreeSet<ResourceAddress>) -> Vec<String> {
    addresses.iter().map(ToString::to_string).collect()
}

fn resource<'a>(workspace: &'a Workspace, address: &str) -> &'a Resource {
    &workspace.resources[&address.parse().unwrap()]
}

fn provider<'a>(workspace: &'a Workspace, name: &str) -> &'a Provider {
    let mut providers = workspace.providers.iter();
    providers.find(|(a, _)| a.to_string() == name).unwrap().1
}

const CLUSTER: &str = r#"
    resource "aws_iam_role" "this" {}
    resource "aws_eks_cluster" "this" { role = aws_iam_role.this.arn }
    resource "aws_eks_addon" "this" {}
    output "addon" { value = aws_eks_addon.this.id }
    output "endpoint" {
      value      = aws_eks_cluster.this.endpoint
      depends_on = [aws_eks_addon.this]
    }"#;

#[test]
fn a_providers_address_is_traced_by_value_and_by_member() {
    let main = r#"
        module "blue" { source = "./cluster" }
        module "green" {
          source   = "./cluster"
          for_each = toset(["a"])
        }
        data "aws_eks_cluster" "blue" {
          name       = module.blue.endpoint
          depends_on = [module.green]
        }
        data "aws_eks_cluster_auth" "this" {}
        resource "local_file" "kubeconfig" { content = module.blue.endpoint }
        locals {
          all = {
            blue  = { host = data.aws_eks_cluster.blue.endpoint }
            green = { host = one(values(module.green)[*].endpoint) }
          }
          access = {
            host  = module.green[var.key].endpoint
            token = data.aws_eks_cluster_auth.this.token
          }
        }
        provider "kubernetes" {
          host  = local.all["blue"].host
          token = data.aws_eks_cluster_auth.this.token
        }
        provider "helm" { kubernetes = local.access }
        provider "flux" {
          kubernetes { config_path = local_file.kubeconfig.filename }
        }
        provider "kubectl" {
          alias       = "far"
          host        = "https://far.example"
          config_path = local_file.kubeconfig.filename
        }"#;
    let workspace = from_files(&[("main.tf", main), ("cluster/main.tf", CLUSTER)]);
    let sources = |name| names(&provider(&workspace, name).address_sources);
    let blue = "module.blue.aws_eks_cluster.this";
    assert_eq!(sources("kubernetes"), ["data.aws_eks_cluster.blue", blue]);
    assert_eq!(sources("helm"), ["module.green.aws_eks_cluster.this"]);
    assert_eq!(sources("flux"), ["local_file.kubeconfig", blue]);
    assert!(sources("kubectl.far").is_empty());

    assert_eq!(
        names(&provider(&workspace, "kubernetes").inputs),
        [
            "data.aws_eks_cluster.blue",
            "data.aws_eks_cluster_auth.this"
        ]
    );
    let helm = provider(&workspace, "helm");
    let addon = "module.green.aws_eks_addon.this".parse().unwrap();
    assert!(helm.parents.contains(&addon) && !helm.inputs.contains(&addon));
    let arguments = ["kubernetes", "kubernetes.host", "kubernetes.token"];
    assert!(helm.arguments.iter().eq(arguments));
    assert!(provider(&workspace, "aws").location.is_none());
}

#[test]
fn a_resource_is_disabled_only_if_no_root_variable_can_enable_it() {
    let cases = [
        ("count = 0", true),
        ("count = 1", false),
        ("count = var.off ? 1 : 0", true),
        ("count = var.from_root ? 1 : 0", false),
        ("count = var.from_root && local.off ? 1 : 0", true),
        ("count = var.off && true || var.from_root ? 1 : 0", false),
        ("count = !var.off ? 1 : 0", false),
        ("count = var.not_null ? 0 : 1", true),
        ("count = length(var.none) > 0 ? 1 : 0", true),
        ("count = var.converted == \"1\" ? 1 : 0", false),
        ("count = local.itself", false),
        ("for_each = toset(var.none)", true),
        ("for_each = var.filled", false),
        (
            "for_each = { for k in var.from_root : k => k if var.off }",
            true,
        ),
        ("lifecycle { enabled = var.off }", true),
    ];
    let main = r#"
        variable "root" { default = false }
        module "m" {
          source    = "./m"
          from_root = var.root
          not_null  = null
          converted = 1
        }
        module "off" {
          source = "./m"
          count  = 0
        }"#;
    let declarations = r#"
        variable "from_root" {}
        variable "off" { default = false }
        variable "none" { default = [] }
        variable "converted" { type = string }
        variable "not_null" {
          default  = true
          nullable = false
        }
        variable "filled" {
          type    = object({ a = optional(string) })
          default = {}
        }
        locals {
          off    = var.off
          itself = local.itself
        }"#;
    for (repetition, disabled) in cases {
        let child = format!("{declarations}\nresource \"a\" \"b\" {{\n{repetition}\n}}");
        let workspace = from_files(&[("main.tf", main), ("m/main.tf", &child)]);
        let found = resource(&workspace, "module.m.a.b").disabled;
        assert_eq!(found, disabled, "{repetition}");
        assert!(resource(&workspace, "module.off.a.b").disabled);
    }
}

#[test]
fn blocks_in_a_module_are_described_from_the_root() {
    let main = r#"
        resource "a" "keys" {}
        resource "a" "input" {}
        module "m" {
          source   = "./modules/m"
          for_each = a.keys.all
          input    = a.input.id
        }"#;
    let child = r#"variable "input" {}
        resource "a" "size" {}
        resource "a" "this" {
          count = a.size.id
          input = var.input
          lifecycle {
            prevent_destroy      = true
            replace_triggered_by = [a.size.id]
          }
        }
        moved {
          from = a.old["k"]
          to   = a.this[0]
        }
        removed {
          from = module.gone
          lifecycle { destroy = false }
        }"#;
    let workspace = from_files(&[("main.tf", main), ("modules/m/main.tf", child)]);
    let this = resource(&workspace, "module.m.a.this");
    assert_eq!(this.location.to_string(), "modules/m/main.tf:3");
    assert_eq!(
        names(&this.parents),
        ["a.input", "a.keys", "module.m.a.size"]
    );
    assert_eq!(
        names(&this.expansion_parents),
        ["a.keys", "module.m.a.size"]
    );
    assert_eq!(names(&this.replace_triggered_by), ["module.m.a.size"]);
    assert!(this.prevent_destroy && !this.create_before_destroy);
    let call = workspace.modules.values().next().unwrap();
    assert!(call.keyed);

    assert_eq!(
        workspace.moved[0].from.to_string(),
        r#"module.m.a.old["k"]"#
    );
    assert_eq!(workspace.moved[0].to.to_string(), "module.m.a.this[0]");
    assert_eq!(
        workspace.removed[0].from.to_string(),
        "module.m.module.gone"
    );
    assert!(!workspace.removed[0].destroy);
}

#[test]
fn the_backend_is_read_before_any_module_is_installed() {
    let dir = tempfile::tempdir().unwrap();
    let main = "terraform {\ncloud {}\n}\nmodule \"m\" { source = \"a/b/c\" }";
    let over = r#"{"terraform": {"backend": {"http": {"address": "a", "retry_max": 2}}}}"#;
    write(dir.path(), &[("main.tf", main), ("override.tf.json", over)]);
    let backend = backend(dir.path(), false).unwrap().unwrap();
    assert_eq!(backend.kind, "http");
    assert_eq!(backend.arguments["address"].as_deref(), Some("a"));
    assert_eq!(backend.arguments["retry_max"], None);
}

#[test]
fn the_digest_follows_every_file_that_is_read_and_no_other() {
    let digest = |child, tofu| {
        let main = ("main.tf", "module \"m\" { source = \"./m\" }");
        let files = [main, ("m/main.tf", child), ("m/main.tofu", tofu)];
        try_load(&files, false).unwrap().digest
    };
    assert_eq!(digest("# a", "# a"), digest("# a", "# b"));
    assert_ne!(digest("# a", "# a"), digest("# b", "# a"));
}

#[test]
fn chains_of_five_thousand_resources_and_locals_load() {
    let mut main = "resource \"a\" \"r0\" {}\nlocals { l0 = a.r4999.id }\n".to_owned();
    for (before, n) in (0..).zip(1..5000) {
        main += &format!("resource \"a\" \"r{n}\" {{ input = a.r{before}.id }}\n");
        main += &format!("locals {{ l{n} = local.l{before} }}\n");
    }
    main += "resource \"a\" \"last\" { count = local.l4999 }\n";
    main += "provider \"kubernetes\" { host = local.l4999 }";
    let workspace = from_files(&[("main.tf", &main)]);
    let last = "a.last".parse().unwrap();
    assert_eq!(workspace.with_ancestors([&last]).len(), 5001);
    let sources = &provider(&workspace, "kubernetes").address_sources;
    assert_eq!(names(sources), ["a.r4999"]);
}

#[test]
fn in_a_chain_of_modules_a_resource_has_parents_only_in_the_previous_module() {
    let mut main = "module m0 { source = \"./m\" }\n".to_owned();
    for (before, n) in (0..).zip(1..100) {
        let arguments = format!("input = module.m{before}.id\ndepends_on = [module.m{before}]");
        main += &format!("module m{n} {{\nsource = \"./m\"\n{arguments}\n}}\n");
    }
    let child = "variable input {}\ndata a b { c = var.input }\noutput id { value = data.a.b.id }";
    let workspace = from_files(&[("main.tf", &main), ("m/main.tf", child)]);
    let parents = &resource(&workspace, "module.m99.data.a.b").parents;
    assert_eq!(names(parents), ["module.m98.data.a.b"]);
    assert_eq!(workspace.with_ancestors(parents).len(), 99);
}

#[test]
fn a_lifecycle_expression_is_evaluated_if_constant_and_otherwise_unknown() {
    for (lifecycle, expected) in [
        ("", [false, false, false]),
        ("prevent_destroy = 1 == 1", [true, false, false]),
        ("prevent_destroy = !true", [false, false, false]),
        ("prevent_destroy = var.keep", [false, true, false]),
        ("destroy = true", [false, false, false]),
        ("destroy = false", [false, false, true]),
        ("destroy = !var.keep", [false, false, true]),
    ] {
        let block = format!("resource \"a\" \"this\" {{\nlifecycle {{ {lifecycle} }}\n}}");
        let main = format!("variable \"keep\" {{}}\n{block}");
        let workspace = from_files(&[("main.tf", &main)]);
        let block = resource(&workspace, "a.this");
        let found = [
            block.prevent_destroy,
            block.may_prevent_destroy,
            block.may_survive,
        ];
        assert_eq!(found, expected, "{lifecycle}");
    }
}

#[test]
fn state_encryption_is_read_from_json_too() {
    for (encryption, encrypts_state) in [
        (r#"{"state": {"method": "method.aes_gcm.main"}}"#, true),
        (r#"{"plan": {"method": "method.aes_gcm.main"}}"#, false),
    ] {
        let code = format!(r#"{{"terraform": {{"encryption": {encryption}}}}}"#);
        let workspace = super::try_load(&[("main.tf.json", &code)], true).unwrap();
        assert_eq!(workspace.encrypts_state, encrypts_state, "{encryption}");
    }
}
