//! Projections, evaluated by the real `console` of each pinned program.

use std::fs::File;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{load_folder, program, stdout, write};
use crate::model::address::ProviderAddress;
use crate::model::seeded;
use crate::model::state::{Instance, State};
use crate::project::workspace::projection::Projection;
use crate::project::workspace::{ProjectionContext, Wanted, from_files};

const PROGRAMS: [&str; 4] = ["terraform", "terraform-1.9", "tofu", "tofu-1.9"];

fn address(module: &str, r#type: &str) -> ProviderAddress {
    let text = format!("{module}provider[\"hashicorp/{type}\"]");
    text.parse().unwrap()
}

pub fn provider(r#type: &str) -> Wanted {
    Wanted::Provider(address("", r#type))
}

fn state(instances: &[(&str, Value)]) -> State {
    let instances = instances.iter().map(|(text, attributes)| Instance {
        address: text.parse().unwrap(),
        provider: address("", "any"),
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes: attributes.clone(),
    });
    State {
        instances: instances.collect(),
        ..State::default()
    }
}

/// Runs `console`, and returns each result as `[values, unknown]`.
fn console(name: &str, projection: &Projection, flags: &[&str]) -> Value {
    let scratch = tempfile::tempdir().unwrap();
    for (name, text) in &projection.files {
        write(scratch.path(), &[(name, text)]);
    }
    // The value for a variable that is not declared draws a warning.
    let others = [
        ("input", projection.expression.as_str()),
        ("terraform.tfvars", "stray = 1"),
    ];
    write(scratch.path(), &others);
    let mut command = program(name, scratch.path());
    let input = File::open(scratch.path().join("input")).unwrap();
    let printed = stdout(command.arg("console").args(flags).stdin(input));
    let results = projection.read(&printed).expect(&printed).into_iter();
    results.map(|r| json!([r.values, r.unknown])).collect()
}

#[derive(Default)]
pub struct Case<'a> {
    pub files: &'a [(&'a str, &'a str)],
    pub state: &'a [(&'a str, Value)],
    pub wanted: &'a [Wanted],
    pub flags: &'a [&'a str],
}

impl Case<'_> {
    /// Asserts the result with every program. Resources that the projection claims not to read have
    /// their attributes removed from the state first.
    #[track_caller]
    pub fn gives(&self, expected: &Value) {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path(), self.files);
        let workspace = load_folder(dir.path(), false).unwrap();
        let behind = workspace.read_by_projection(self.wanted);
        let mut state = state(self.state);
        let pruned = state.instances.into_iter().map(|mut instance| {
            if !behind.contains(&instance.address.block()) {
                instance.attributes = json!({});
            }
            instance
        });
        state.instances = pruned.collect();
        let context = ProjectionContext {
            root: dir.path().to_owned(),
            workspace_name: "prod".into(),
        };
        let projection = workspace.project(self.wanted, &state, &context);
        for name in PROGRAMS {
            assert_eq!(console(name, &projection, self.flags), *expected, "{name}");
        }
    }
}

#[test]
fn eks_blocks_are_evaluated_through_their_module() {
    let main = r#"
        variable "region" { default = "eu-west-3" }
        module "eks" { source = "./eks" }
        data "aws_eks_cluster_auth" "this" { name = module.eks.name }
        provider "kubernetes" {
          host                   = module.eks.endpoint
          cluster_ca_certificate = base64decode(module.eks.authority)
          token                  = data.aws_eks_cluster_auth.this.token
        }
        provider "helm" {
          kubernetes {
            host = module.eks.endpoint
            exec {
              command = "aws"
              args    = ["--cluster-name", module.eks.name, "--region=${var.region}"]
            }
          }
        }
        output "endpoint" { value = module.eks.endpoint }"#;
    let eks = r#"
        resource "aws_eks_cluster" "this" { count = 1 }
        resource "aws_iam_role" "unread" {}
        output "role" { value = aws_iam_role.unread.arn }
        output "name" { value = one(aws_eks_cluster.this[*].name) }
        output "endpoint" { value = try(aws_eks_cluster.this[0].endpoint, null) }
        output "authority" { value = aws_eks_cluster.this.0.certificate_authority[0].data }"#;
    let host = "https://eks.example";
    let cluster =
        json!({"name": "a", "endpoint": host, "certificate_authority": [{"data": "Q0E="}]});
    let token = "k8s \"${x}\" $${y} %{z}\n\\ é";
    let exec = json!({"command": "aws", "args": ["--cluster-name", "a", "--region=us-east-1"]});
    Case {
        files: &[("main.tf", main), ("eks/main.tf", eks)],
        state: &[
            ("module.eks.aws_eks_cluster.this[0]", cluster),
            ("data.aws_eks_cluster_auth.this", json!({"token": token})),
        ],
        wanted: &[
            provider("kubernetes"),
            provider("helm"),
            provider("unconfigured"),
            Wanted::Output("endpoint".into()),
            Wanted::Output("undeclared".into()),
        ],
        flags: &["-var=region=us-east-1"],
    }
    .gives(&json!([
        [{"host": host, "cluster_ca_certificate": "CA", "token": token}, []],
        [{"kubernetes": [{"host": host, "exec": [exec]}]}, []],
        [{}, []],
        [{"value": host}, []],
        [{}, ["value"]],
    ]));
}

#[test]
fn aks_blocks_in_a_child_module_get_its_inputs_and_their_defaults() {
    let main = r#"
        variable "secret" {
          type      = object({ key = string, port = optional(number, 443) })
          ephemeral = true
        }
        resource "azurerm_kubernetes_cluster" "this" {}
        module "apps" {
          source = "./apps"
          login  = null
          access = {
            config = azurerm_kubernetes_cluster.this.kube_config.0
            key    = var.secret.key
            port   = var.secret.port
            scopes = ["b", "a", "b"]
          }
        }"#;
    let apps = r#"
        variable "login" {
          default  = "azurecli"
          nullable = false
        }
        variable "extra" { default = [] }
        variable "access" {
          type = object({
            config = any
            key    = string
            port   = string
            scopes = set(string)
            proxy  = optional(string)
            tls    = optional(object({ insecure = optional(bool, false) }), {})
          })
        }
        provider "kubernetes" {
          host       = "${var.access.config.host}:${var.access.port}"
          client_key = var.access.key
          proxy_url  = var.access.proxy
          insecure   = var.access.tls.insecure
          dynamic "exec" {
            for_each = var.access.scopes
            iterator = scope
            content {
              args = [var.login, scope.value, var.access.port]
              dynamic "env" {
                for_each = { a = 1, b = 2 }
                content { name = "${scope.key}${env.key}${env.value}" }
              }
            }
          }
          dynamic "experiments" {
            for_each = var.extra
            content { on = true }
          }
        }"#;
    let exec = |scope: &str| {
        let env = json!([{"name": format!("{scope}a1")}, {"name": format!("{scope}b2")}]);
        json!({"args": ["azurecli", scope, "443"], "env": env})
    };
    let cluster = json!({"kube_config": [{"host": "https://aks"}]});
    Case {
        files: &[("main.tf", main), ("apps/main.tf", apps)],
        state: &[("azurerm_kubernetes_cluster.this", cluster)],
        wanted: &[Wanted::Provider(address("module.apps.", "kubernetes"))],
        flags: &[r#"-var=secret={key="KEY"}"#],
    }
    .gives(&json!([[{
        "host": "https://aks:443", "client_key": "KEY", "proxy_url": null, "insecure": false,
        "exec": [exec("a"), exec("b")], "experiments": [],
    }, []]]));
}

#[test]
fn gke_blocks_read_keyed_modules_by_written_key_and_by_the_keys_in_state() {
    let main = r#"
        variable "active" { default = "green" }
        data "terraform_remote_state" "base" {}
        module "gke" {
          source   = "./gke"
          for_each = { blue = { port = 1 }, green = { port = 2 } }
          suffix   = "${each.key}:${each.value.port}"
        }
        module "spare" {
          source = "./gke"
          count  = 2
          suffix = count.index
        }
        module "none" {
          source   = "./gke"
          for_each = toset([])
          suffix   = each.value
        }
        provider "helm" {
          kubernetes = {
            host   = "https://${module.gke["blue"].endpoint}"
            active = module.gke[var.active].endpoint
            all    = { for name, gke in module.gke : name => gke.endpoint }
            spare  = module.spare[*].endpoint
            none   = length(module.none)
            token  = data.terraform_remote_state.base.outputs.token
          }
        }"#;
    let gke = r#"
        variable "suffix" {}
        resource "google_container_cluster" "this" {}
        output "endpoint" { value = "${google_container_cluster.this.endpoint}/${var.suffix}" }"#;
    let at = |endpoint: &str| json!({"endpoint": endpoint});
    let outputs = json!({"value": {"token": "T"}, "type": ["object", {"token": "string"}]});
    Case {
        files: &[("main.tf", main), ("gke/main.tf", gke)],
        state: &[
            (
                r#"module.gke["blue"].google_container_cluster.this"#,
                at("b"),
            ),
            (
                r#"module.gke["green"].google_container_cluster.this"#,
                at("g"),
            ),
            ("module.spare[1].google_container_cluster.this", at("t")),
            ("module.spare[0].google_container_cluster.this", at("s")),
            (
                "data.terraform_remote_state.base",
                json!({"outputs": outputs}),
            ),
        ],
        wanted: &[provider("helm")],
        ..Case::default()
    }
    .gives(&json!([[{"kubernetes": {
        "host": "https://b/blue:1", "active": "g/green:2", "spare": ["s/0", "t/1"], "none": 0,
        "all": {"blue": "b/blue:1", "green": "g/green:2"}, "token": "T",
    }}, []]]));
}

#[test]
fn an_unknown_member_leaves_the_others_known_and_does_not_trigger_a_try_fallback() {
    let main = r#"
        variable "unset" { type = string }
        ephemeral "aws_eks_cluster_auth" "this" {}
        resource "aws_eks_cluster" "missing" {}
        locals {
          itself = local.itself
          broken = file("absent")
          access = { host = "h", token = ephemeral.aws_eks_cluster_auth.this.token }
        }
        provider "helm" {
          kubernetes = {
            host     = local.access.host
            token    = try(local.access.token, "wrong")
            missing  = try(aws_eks_cluster.missing.endpoint, "wrong")
            function = try(provider::aws::arn_parse("x"), "wrong")
            broken   = local.broken
            itself   = local.itself
            unset    = var.unset
            typo     = var.undeclared
            secret   = sensitive("s")
          }
        }
        provider "flux" {
          kubernetes = local.access
          dynamic "git" {
            for_each = aws_eks_cluster.missing.tags
            content { url = git.value }
          }
        }"#;
    let unknown = [
        "broken", "function", "itself", "missing", "token", "typo", "unset",
    ];
    let unknown = unknown.map(|name| format!("kubernetes.{name}"));
    Case {
        files: &[("main.tf", main)],
        wanted: &[provider("helm"), provider("flux")],
        ..Case::default()
    }
    .gives(&json!([
        [{"kubernetes": {"host": "h", "secret": "s"}}, unknown],
        [{"kubernetes": {"host": "h"}}, ["git", "kubernetes.token"]],
    ]));
}

#[test]
fn paths_and_the_workspace_keep_their_meaning() {
    let main = r#"
        module "m" { source = "./m" }
        provider "kubernetes" {
          config_path = "${path.module}/config-${terraform.workspace}"
          relative    = file("ca.pem")
          absolute    = file("${path.cwd}/ca.pem")
          same        = abspath(path.root) == path.cwd
          child       = module.m.read
        }"#;
    let child = r#"
        output "read" {
          value = [
            path.module,
            templatefile("${path.module}/t", { a = 1 }),
            fileset(path.module, "t"),
          ]
        }"#;
    Case {
        files: &[
            ("main.tf", main),
            ("ca.pem", "CA"),
            ("m/main.tf", child),
            ("m/t", "a=${a}"),
        ],
        wanted: &[provider("kubernetes")],
        ..Case::default()
    }
    .gives(&json!([[{
        "config_path": "./config-prod", "relative": "CA", "absolute": "CA", "same": true,
        "child": ["m", "a=1", ["t"]],
    }, []]]));
}

fn project(main: &str, wanted: &[Wanted]) -> Projection {
    let context = ProjectionContext {
        root: "/".into(),
        workspace_name: "default".into(),
    };
    from_files(&[("main.tf", main)]).project(wanted, &State::default(), &context)
}

#[test]
fn every_form_of_expression_has_the_value_that_terraform_gives_it() {
    let main = include_str!("../../../../tests/fixtures/graph/syntax/main.tf");
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), &[("main.tf", main)]);
    stdout(program("terraform", dir.path()).args(["apply", "-auto-approve"]));
    let real = stdout(program("terraform", dir.path()).args(["output", "-json", "all"]));
    let real: Value = serde_json::from_str(&real).unwrap();
    let projection = project(main, &[Wanted::Output("all".into())]);
    let projected = console("terraform", &projection, &[]);
    assert_eq!(projected, json!([[{"value": real}, []]]));
}

#[test]
fn a_long_chain_of_locals_is_projected_whole() {
    let chain: String = (1..5000)
        .map(|n| format!("l{n} = {{ a = local.l{} }}\n", n - 1))
        .collect();
    let main = format!("locals {{\nl0 = 1\n{chain}}}\noutput \"o\" {{ value = local.l4999 }}");
    let projection = project(&main, &[Wanted::Output("o".into())]);
    assert_eq!(projection.files["main.tf"].matches("= try([").count(), 5000);
}

#[test]
fn any_output_of_console_is_read_without_a_panic() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let main = r#"
        locals { access = { exec = { token = ephemeral.a.b.c } } }
        provider "helm" {
          kubernetes = local.access
          dynamic "exec" {
            for_each = [1]
            content { command = exec.value }
          }
        }"#;
    let projection = project(main, &[provider("helm")]);
    let json = r#"null|1|\[\]|\[1,2\]|\[\[\]\]|\{\}|\{"exec":(1|\{\})\}|.{0,4}"#;
    let answer = (0..4, json).prop_map(|(number, json)| {
        format!("\"stagectl:{number}:{}\",", BASE64_STANDARD.encode(json))
    });
    let line = prop_oneof![4 => answer, 1 => "(\"stagectl:)?[^d]{0,12}"];
    proptest!(seeded(), |(lines in prop::collection::vec(line, 0..8))| {
        let printed = lines.join("\n");
        prop_assert!(projection.read(&printed).is_none());
        let ended = projection.read(&(printed + "\n\"stagectl:end\""));
        prop_assert_eq!(ended.map(|results| results.len()), Some(1));
    });
}
