use proptest::prelude::*;
use serde_json::json;

use super::*;

fn knowing(all: &[&str]) -> Secrets {
    let secrets = Secrets::default();
    for secret in all {
        secrets.add(secret);
    }
    secrets
}

#[test]
fn a_key_is_masked_however_it_is_indented() {
    let secrets =
        knowing(&["-----BEGIN KEY-----\nfirstline00\nfirstline0011\n-----END KEY-----\n"]);
    assert_eq!(
        secrets.mask("  + firstline00\n  + firstline0011"),
        "  + (masked)\n  + (masked)"
    );
}

#[test]
fn a_short_secret_is_masked_only_as_a_whole_quoted_string() {
    let secrets = knowing(&["blue", "", "é\"1"]);
    for (text, expected) in [
        (r#"pin = "blue""#, r#"pin = "(masked)""#),
        ("pin: 'blue'", "pin: '(masked)'"),
        (r#""{\"pin\":\"blue\"}""#, r#""{\"pin\":\"(masked)\"}""#),
        (r#"pins = ["blue"]"#, r#"pins = ["(masked)"]"#),
        (r#"pin = "é\"1""#, r#"pin = "(masked)""#),
    ] {
        assert_eq!(secrets.mask(text), expected);
    }
    for text in [
        "the blue cluster",
        r#""blueprint" "light blue" "" 'blue""#,
        r#"module.eks["blue"]"#,
    ] {
        assert_eq!(secrets.mask(text), text);
    }
}

#[test]
fn an_escaped_or_encoded_copy_is_masked() {
    let secrets = knowing(&[r#"a"b\c<d>'e&f"#]);
    for copy in [
        r#"a\"b\\c<d>'e&f"#,
        r#"a\"b\\c\u003cd\u003e'e\u0026f"#,
        r#"a\\\"b\\\\c\\u003cd\\u003e'e\\u0026f"#,
        r#"a"b\c<d>''e&f"#,
        "a%22b%5Cc%3Cd%3E%27e%26f",
        "YSJiXGM8ZD4nZSZm",
    ] {
        assert_eq!(secrets.mask(&format!("is {copy}.")), "is (masked).");
    }
    assert_eq!(knowing(&["ab\ncd"]).mask(r#""ab\ncd""#), r#""(masked)""#);
}

#[test]
fn overlapping_secrets_are_both_masked_completely() {
    let secrets = knowing(&["first-and-", "-and-second"]);
    assert_eq!(secrets.mask("<first-and-second>"), "<(masked)>");
}

#[test]
fn a_name_in_the_code_stays_readable() {
    let secrets = knowing(&["postgres"]);
    secrets.add_name("module.postgres.postgresql_role.app");
    assert_eq!(
        secrets.mask(r#"module.postgres.postgresql_role.app: "postgres" postgres1"#),
        r#"module.postgres.postgresql_role.app: "(masked)" (masked)1"#
    );
}

#[test]
fn all_of_a_sensitive_document_is_masked_in_a_diff_and_its_host_stays_in_messages() {
    let yaml = "db:\n  password: long-password\n  pin: abc123\n  at: db.example.test\n";
    let repeated_key = format!("db: 1\n{yaml}");
    let json = r#"{"db":{"password":"long-password","pin":"abc123","at":"db.example.test"}}"#;
    for document in [yaml, &repeated_key, json] {
        let secrets = Secrets::default();
        secrets.add_marked(&json!([document]));
        let text = r#"long-password "abc123" db.example.test"#;
        assert_eq!(secrets.mask_diff(text), r#"(masked) "(masked)" (masked)"#);
        assert_eq!(secrets.mask(text), r#"(masked) "(masked)" db.example.test"#);
    }
}

#[test]
fn a_member_of_a_sensitive_map_is_a_secret_unless_its_name_describes_something() {
    let value = json!({
        "DB_HOST": "db.example.test",
        "licence": "licence-text",
        "secret_id": 123_456_789,
        "address": "postgres://app:url%2Fpassword@db",
    });
    let text = "db.example.test licence-text 123456789 url/password";
    let secrets = Secrets::default();
    secrets.add_marked(&value);
    assert_eq!(
        secrets.mask(text),
        "db.example.test (masked) (masked) (masked)"
    );
    secrets.add_variable(&value);
    assert_eq!(secrets.mask(text), "(masked) (masked) (masked) (masked)");
}

/// What becomes of a text from a sensitive value: in a message, as a whole output, and inside one.
fn is_masked(value: &serde_json::Value, text: &str) -> [bool; 3] {
    let secrets = Secrets::default();
    secrets.add_marked(value);
    let within = format!("https://{text}.test/");
    [
        secrets.mask(&within) != within,
        secrets.mask_output(text) != text,
        secrets.mask_output(&within) != within,
    ]
}

#[test]
fn a_member_of_a_map_or_a_document_is_a_secret_unless_its_name_or_form_is_ordinary() {
    const SECRET: [bool; 3] = [true; 3];
    const SHORT_SECRET: [bool; 3] = [false, true, false];
    const WORD: [bool; 3] = [true, true, false];
    const OPEN: [bool; 3] = [false; 3];
    for (shape, text, expected) in [
        (r#"{"anything": "@"}"#, "AAAAbbbb1111", SECRET),
        (
            r#"{"webhook_endpoint": "@"}"#,
            "https://h.test/T0/A1",
            SECRET,
        ),
        (r#"{"env": ["@"]}"#, "A=swordfish", SECRET),
        (r#"{"passwords": {"alice": "@"}}"#, "swordfish", SECRET),
        (r#"{"passwords": {"alice": "@"}}"#, "ab12", SHORT_SECRET),
        (
            r#"{"passwords": {"database": "@"}}"#,
            "AAAAbbbb1111",
            SECRET,
        ),
        (
            r#"[{"name": "DB_PASSWORD", "value": "@"}]"#,
            "swordfish",
            SECRET,
        ),
        (r#"{"basicAuth": "@"}"#, "swordfish", SECRET),
        (r#"{"TIER": "@"}"#, "production", WORD),
        (r#"{"app": "@"}"#, "shop-eu-1", WORD),
        (r#"{"ENVIRONMENT": "@"}"#, "production", OPEN),
        (r#"{"REPLICAS": "@"}"#, "3", OPEN),
        (r#"{"fullnameOverride": "@"}"#, "orders-db", OPEN),
        (r#"{"existingClaim": "@"}"#, "kafka-data", OPEN),
        (r#"{"auth": {"database": "@"}}"#, "shop_production", OPEN),
        (
            r#"{"tls": [{"secretName": "@"}]}"#,
            "shop.example.test",
            OPEN,
        ),
        (r#"{"KEYCLOAK_URL": "@"}"#, "https://sso.example.test", OPEN),
        (r#"{"SECRET_URL": "@"}"#, "https://h.test/T0/A1", SECRET),
        (r#"{"auth": {"retries": "@"}}"#, "3", OPEN),
        (r#"{"auth": {"at": "@"}}"#, "ldap.example.test:636", OPEN),
        (r#"{"root_url": "@"}"#, "https://app.example.test", OPEN),
        (r#"{"roleARN": "@"}"#, "arn:aws:iam::1:role/App", OPEN),
        (r#"{"subnetIds": ["@"]}"#, "subnet-0a1b2c3d", OPEN),
        (r#"[{"name": "DB_USER", "value": "@"}]"#, "app_reader", OPEN),
    ] {
        let document = shape.replace('@', text);
        let map = serde_json::from_str(&document).unwrap();
        assert_eq!(is_masked(&map, text), expected, "{document}");
        assert_eq!(is_masked(&json!(document), text), expected, "{document}");
    }
}

#[test]
fn a_huge_number_in_a_document_does_not_hide_a_secret() {
    for (document, text) in [
        (r#"{"a":1e400,"b":"AAAAbbbb1111"}"#, "AAAAbbbb1111"),
        ("a: 1\npassword: 12e4567890\n", "12e4567890"),
    ] {
        assert_eq!(is_masked(&json!(document), text), [true; 3], "{document}");
    }
}

/// One search for each secret would read 50 GB here.
#[test]
fn many_secrets_with_one_prefix_are_found_in_one_pass() {
    let secrets = Secrets::default();
    let mut text = String::new();
    for number in 0..50_000 {
        let secret = format!("password-{number}-end");
        secrets.add(&secret);
        text.extend([&secret, " "]);
    }
    assert!(secrets.mask(&text) == "(masked) ".repeat(50_000));
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn a_long_secret_is_masked_at_any_length_and_place(
        secret in "[a-cé\"<]{8,150}",
        before in "[x-zü ]{0,9}",
        after in "[x-zü ]{0,9}",
    ) {
        let text = format!("{before}{secret}{after}");
        let masked = knowing(&[&secret]).mask(&text).into_owned();
        prop_assert_eq!(masked, format!("{before}(masked){after}"));
    }
}
