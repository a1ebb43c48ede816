use proptest::prelude::*;

use super::*;
use crate::model::seeded;

#[test]
fn addresses_print_as_they_were_written() {
    for text in [
        "module.eks",
        "module.a[0].module.b[\"x.y\"]",
        "aws_vpc.main",
        "module.a.data.http.réseau[\"a \\\"b\\\" $${c}\\n\"]",
        "ephemeral.aws_eks_cluster_auth.this[12]",
    ] {
        assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
    }
}

#[test]
fn malformed_addresses_are_refused() {
    for text in [
        "", "module", "aws_vpc", "a.b.c", "a.b[*]", "a.b[x]", "a.b[\"x]", "data.a", "a. b",
    ] {
        assert!(text.parse::<Target>().is_err(), "{text}");
    }
}

#[test]
fn only_the_last_key_of_a_target_may_be_left_out() {
    let instance = "module.m[\"k\"].a.b[0]".parse().unwrap();
    for (target, covers) in [
        ("module.m", true),
        ("module.m[\"k\"]", true),
        ("module.m[\"k\"].a.b", true),
        ("module.m[\"k\"].a.b[0]", true),
        ("module.m[\"k\"].a.b[1]", false),
        ("module.m[\"other\"]", false),
        ("module.m.a.b", false),
        ("module.mm", false),
    ] {
        assert_eq!(
            target.parse::<Target>().unwrap().covers(&instance),
            covers,
            "{target}"
        );
    }
}

#[test]
fn a_provider_is_the_same_from_either_registry() {
    let read = |host: &str| -> ProviderAddress {
        format!("module.m.provider[\"{host}/hashicorp/helm\"].blue")
            .parse()
            .unwrap()
    };
    assert_eq!(read("one.example"), read("two.example"));
    assert_eq!(read("one.example").to_string(), "module.m.helm.blue");
}

const ADDRESS_LIKE: &str = r#"(module\.|data\.|a\.|b|é|\[|\]|"|\\|\$|\{|1|u){0,12}"#;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_key_survives_printing_and_parsing(name in r#"(\PC|["\\$%{\n\x01])*"#) {
        let mut instance: InstanceAddress = "a.b".parse().unwrap();
        instance.key = Some(Key::Name(name));
        prop_assert_eq!(instance.to_string().parse(), Ok(instance));
    }

    #[test]
    fn whatever_parses_prints_to_the_same_address(text in ADDRESS_LIKE) {
        if let Ok(target) = text.parse::<Target>() {
            prop_assert_eq!(target.to_string().parse(), Ok(target));
        }
    }
}
