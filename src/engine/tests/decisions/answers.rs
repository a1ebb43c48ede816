//! Which blocks read the part of an answer that differs.

use super::project;
use crate::engine::facts::answers::{Comparison, Given, Reading};
use crate::model::address::InstanceAddress;

const CODE: &str = r#"
    data "external" "login" {}
    data "http" "page" { request_headers = { Token = data.external.login.result.token } }
    data "http" "pages" { for_each = var.urls }
    provider "a" { token = data.external.login.result.token }
    resource "a_b" "of_provider" {}
    data "vault_aws_access_credentials" "ci" {}
    provider "c" { key = data.vault_aws_access_credentials.ci.secret_key }
    resource "c_d" "of_login" {}
    resource "a_b" "secret" { value = data.vault_aws_access_credentials.ci.secret_key }
    resource "a_b" "script" {
      connection { password = data.vault_aws_access_credentials.ci.secret_key }
      provisioner "local-exec" { command = data.vault_aws_access_credentials.ci.secret_key }
    }
    resource "a_b" "token" { value = data.external.login.result["token"] }
    resource "a_b" "host" { value = data.external.login.result.host }
    resource "a_b" "all" { value = jsonencode(data.external.login.result) }
    resource "helm_release" "app" { repository_password = data.external.login.result.token }
    resource "a_b" "page" { value = data.http.page.response_body }
    resource "a_b" "bodies" { value = [for page in data.http.pages : page.response_body] }
    resource "a_b" "date" { value = data.http.pages["a"].response_headers.Date }
"#;

#[test]
fn only_the_blocks_that_store_a_differing_member_are_its_readers() {
    let project = project(CODE, "");
    let block = |text: &str| {
        let address: InstanceAddress = text.parse().unwrap();
        address.block()
    };
    for (source, member, is_page_steady, expected) in [
        ("data.external.login", "result.token", true, "all token"),
        (
            "data.external.login",
            "result.token",
            false,
            "all page token",
        ),
        ("data.external.login", "result.host", true, "all host"),
        (
            "data.vault_aws_access_credentials.ci",
            "secret_key",
            true,
            "secret",
        ),
        ("data.http.pages", "response_body", true, "bodies"),
        ("data.http.pages", "response_headers.Date", true, "date"),
        ("data.http.pages", "response_headers.Age", true, ""),
    ] {
        let mut comparison = Comparison::default();
        let path = Vec::from_iter(member.split('.').map(str::to_owned));
        comparison.differing.insert(block(source), [path].into());
        if is_page_steady {
            comparison.compared.insert(block("data.http.page"));
        }
        let (_, readers) = comparison.readers(&project, &block(source));
        let names = Vec::from_iter(readers.iter().map(|reader| &*reader.resource.name));
        assert_eq!(names.join(" "), expected, "{source}.{member}");
    }
}

#[test]
fn a_hook_excuses_only_what_has_changed_across_it() {
    let reading = |digest: Option<u64>| {
        let members = digest.map(|digest| (vec!["result".to_owned()], digest));
        let address: InstanceAddress = "data.external.a".parse().unwrap();
        Reading::from([(address, members.into_iter().collect())])
    };
    for (first, before, after, expected) in [
        (Some(1), Some(1), Some(2), Some(2)),
        (Some(1), Some(2), Some(2), Some(1)),
        (Some(1), Some(2), Some(3), Some(1)),
        (None, None, Some(2), Some(2)),
        (Some(1), Some(1), None, None),
    ] {
        let mut given = Given {
            changed: [].into(),
            reading: reading(first),
        };
        given.excuse(&reading(before), &reading(after));
        assert_eq!(given.reading, reading(expected));
    }
}
