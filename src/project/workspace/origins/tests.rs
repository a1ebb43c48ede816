//! Tests of the origins that are found in a resource's arguments.

use crate::model::address::InstanceAddress;
use crate::project::catalog::caller_attributes;
use crate::project::workspace::from_files;

const MAIN: &str = r#"
variable "ci_job" {}
variable "name" {}
data "aws_caller_identity" "me" { count = 1 }
data "aws_iam_session_context" "me" { arn = data.aws_caller_identity.me[0].arn }
data "archive_file" "code" { output_path = abspath("code.zip") }
locals {
  tags  = { job = var.ci_job, team = var.name }
  users = { admin = { role = data.aws_iam_session_context.me.issuer_arn, name = "admin" } }
}
module "child" {
  for_each = local.users
  source   = "./child"
  user     = each.value
}
resource "a" "other" { name = var.ci_job }
provider "aws" {
  alias = "tagged"
  default_tags { tags = local.tags }
}
"#;

const CHILD: &str = r#"
variable "user" {}
output "role" { value = var.user.role }
output "fixed" { value = "fixed" }
"#;

fn origins_in(arguments: &str) -> String {
    let main = format!("{MAIN}\nresource \"aws_thing\" \"this\" {{\n{arguments}\n}}");
    let workspace = from_files(&[("main.tf", &main), ("child/main.tf", CHILD)]);
    let address: InstanceAddress = "aws_thing.this".parse().unwrap();
    let mut tracer = workspace.origin_tracer(caller_attributes);
    let origins = tracer.of_resource(&address.block()).into_iter();
    let parts = origins.map(|(path, origin)| format!("{}:{origin:?}", path.join(".")));
    parts.collect::<Vec<_>>().join(" ")
}

#[test]
fn an_origin_is_followed_to_the_members_that_it_reaches() {
    for (arguments, expected) in [
        ("a = substr(var.ci_job, 0, 8)", "a:CiVariable"),
        (r#"a = formatdate("YYYY", plantimestamp())"#, "a:PlanTime"),
        (r#"a = "${path.cwd}/x""#, "a:Checkout"),
        ("a = merge(local.tags, { b = 1 })", "a.job:CiVariable"),
        ("a = jsonencode(local.tags)", "a:CiVariable"),
        ("a = [for tag in local.tags : tag]", "a:CiVariable"),
        ("a = local.tags[var.name]", "a:CiVariable a.job:CiVariable"),
        (r#"a = var.ci_job == "" ? 1 : 2"#, "a:CiVariable"),
        ("a {\n b = [{ c = var.ci_job }]\n}", "a.b.c:CiVariable"),
        ("a = data.aws_caller_identity.me[0].arn", "a:Caller"),
        ("a = one(data.aws_caller_identity.me[*].arn)", "a:Caller"),
        ("a = data.aws_iam_session_context.me.issuer_arn", "a:Caller"),
        (r#"a = module.child["admin"].role"#, "a:Caller"),
        ("a = data.archive_file.code.output_path", "a:Checkout"),
        ("a = a.other.name", "a:CiVariable a:Resource"),
        ("a = a.other.id", "a:Resource"),
        ("for_each = local.users\na = each.value.role", "a:Caller"),
        (
            "dynamic \"a\" {\nfor_each = local.users\ncontent {\nb = a.value.role\nc = a.key\n}\n}",
            "a.b:Caller",
        ),
        ("provider = aws.tagged", "tags_all:CiVariable"),
    ] {
        assert_eq!(origins_in(arguments), expected, "{arguments}");
    }
}

#[test]
fn a_value_does_not_take_the_origin_of_a_neighbouring_member() {
    for arguments in [
        "a = local.tags.team",
        r#"a = lookup(local.tags, "team", "")"#,
        "a = data.aws_caller_identity.me[0].account_id",
        "a = data.aws_caller_identity.me[count.index].account_id",
        r#"a = module.child["admin"].fixed"#,
        r#"a = file("${path.cwd}/policy.json")"#,
        r#"a = templatefile(abspath("policy.json"), {})"#,
        "a = data.archive_file.code.output_sha",
        "for_each = local.users\na = each.value.name",
        "depends_on = [a.other]",
    ] {
        assert_eq!(origins_in(arguments), "", "{arguments}");
    }
}
