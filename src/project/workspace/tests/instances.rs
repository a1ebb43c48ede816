//! Which instances a projection gives a block with `count` or `for_each`.

use serde_json::json;

use super::projection::{Case, provider};

#[test]
fn an_instance_that_the_code_no_longer_has_is_left_out_if_that_can_be_known() {
    let main = r#"
        variable "on" {
          default   = true
          sensitive = true
        }
        variable "unset" { type = number }
        data "a_switch" "s" {}
        data "a_switch" "unread" {}
        module "off" {
          source = "./m"
          count  = var.on ? 1 : 0
        }
        module "gone" {
          source = "./m"
          count  = try(data.a_switch.s.count, 1)
        }
        module "some" {
          source   = "./m"
          for_each = toset(["b", "new"])
        }
        module "unset" {
          source = "./m"
          count  = var.unset
        }
        module "unread" {
          source = "./m"
          count  = data.a_switch.unread.count
        }
        resource "a_cluster" "fewer" { count = 1 }
        resource "a_cluster" "keyed" { for_each = { b = data.a_switch.unread.id } }
        resource "a_cluster" "failing" { count = length(file("absent")) }
        provider "kubernetes" {
          off     = try(module.off[0].endpoint, "")
          splat   = one(module.off[*].endpoint)
          gone    = try(module.gone[0].endpoint, "")
          dropped = try(module.some["a"].endpoint, "")
          kept    = try(module.some["b"].endpoint, "")
          new     = try(module.some["new"].endpoint, "wrong")
          some    = keys(module.some)
          fewer   = a_cluster.fewer[*].endpoint
          keyed   = keys(a_cluster.keyed)
          unset   = try(module.unset[0].endpoint, "wrong")
          unread  = try(module.unread[0].endpoint, "wrong")
          failing = try(a_cluster.failing[0].endpoint, "wrong")
          no_try  = module.off[0].endpoint
        }
        provider "helm" {
          kubernetes = {
            host  = try(module.off[0].endpoint, "")
            token = data.a_switch.unread.token
          }
        }"#;
    let module = r#"
        resource "a_cluster" "this" {}
        output "endpoint" { value = a_cluster.this.endpoint }"#;
    let at = |endpoint: &str| json!({"endpoint": endpoint});
    Case {
        files: &[("main.tf", main), ("m/main.tf", module)],
        state: &[
            ("data.a_switch.s", json!({"count": 0})),
            ("module.off[0].a_cluster.this", at("off")),
            (r#"module.some["a"].a_cluster.this"#, at("a")),
            (r#"module.some["b"].a_cluster.this"#, at("b")),
            ("module.unset[0].a_cluster.this", at("unset")),
            ("module.unread[0].a_cluster.this", at("unread")),
            ("a_cluster.fewer[0]", at("0")),
            ("a_cluster.fewer[1]", at("1")),
            (r#"a_cluster.keyed["a"]"#, at("a")),
            (r#"a_cluster.keyed["b"]"#, at("b")),
            ("a_cluster.failing[0]", at("failing")),
        ],
        wanted: &[provider("kubernetes"), provider("helm")],
        flags: &["-var=on=false"],
    }
    .gives(&json!([
        [{
            "off": "", "splat": null, "gone": "", "dropped": "", "kept": "b", "some": ["b"],
            "fewer": ["0"], "keyed": ["b"],
            "unset": "unset", "unread": "unread", "failing": "failing", "no_try": "off",
        }, ["new"]],
        [{"kubernetes": {"host": ""}}, ["kubernetes.token"]],
    ]));
}
