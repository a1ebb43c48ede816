//! What the catalogue knows of resources and errors, as tables.

use serde_json::json;

use super::*;
use crate::model::address::{InstanceAddress, Target};
use crate::model::problem::Snippet;
use crate::project::config::Written;

fn provider(source: &str) -> ProviderAddress {
    ProviderAddress {
        module: Default::default(),
        source: source.to_owned(),
        alias: None,
        key: None,
    }
}

fn instance(address: &str, attributes: Value) -> Instance {
    let address: InstanceAddress = address.parse().unwrap();
    let r#type = address.resource.r#type.split('_').next().unwrap();
    Instance {
        provider: provider(&format!("example/{type}")),
        address,
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    }
}

fn written(target: &str) -> Vec<Written<Target>> {
    vec![Written {
        value: target.parse().unwrap(),
        at: Snippet {
            file: "stages.toml".into(),
            source: target.into(),
            span: 0..target.len(),
        },
    }]
}

fn diagnostic(summary: &str, resource_type: Option<&str>) -> Diagnostic {
    Diagnostic {
        summary: summary.to_owned(),
        address: resource_type.map(|r#type| format!("{type}.this").parse().unwrap()),
        ..Default::default()
    }
}

#[test]
fn each_error_rule_takes_its_example_however_wrapped_and_not_its_near_miss() {
    #[derive(Deserialize)]
    struct Example {
        r#match: String,
        miss: String,
        example_resource: Option<String>,
        only: Option<String>,
        #[serde(flatten)]
        known: Known,
    }
    let rules: BTreeMap<String, Vec<Example>> = embedded(include_str!("errors.toml"));
    for rule in &rules["error"] {
        let classify_for = |text: &str, is_of_delete| {
            Catalog::default().classify(&Diagnostic {
                is_of_delete,
                ..diagnostic(text, rule.example_resource.as_deref())
            })
        };
        let deletes = rule.only.as_deref() == Some("delete");
        let classify = |text: &str| classify_for(text, deletes);
        let fits_both = classify_for(&rule.r#match, !deletes) == rule.known;
        assert_eq!(fits_both, rule.only.is_none(), "{}", rule.r#match);
        let wrapped = rule.r#match.replace(' ', "\n  ");
        assert_eq!(classify(&rule.r#match), rule.known, "{}", rule.r#match);
        assert_eq!(classify(&wrapped), rule.known, "{wrapped}");
        assert_ne!(classify(&rule.miss), rule.known, "{}", rule.miss);
        assert!(!rule.known.causes.is_empty() && !rule.known.advice.is_empty());
    }
}

#[test]
fn the_more_specific_rule_wins_and_other_wordings_are_known() {
    use Class::*;
    #[rustfmt::skip]
    let table = [
        ("Failed to save state: Unauthorized", StateNotSaved, None),
        ("the state has been written to errored.tfstate", StateNotSaved, None),
        ("Invalid for_each argument: keys will be known only after apply", UnknownExpansion, None),
        (
            "Kubernetes cluster unreachable: dial tcp 127.0.0.1:80: connection refused",
            Permanent,
            None,
        ),
        ("Kubernetes cluster unreachable: no configuration has been provided", Permanent, None),
        ("Kubernetes cluster unreachable: lookup a.example: no such host", Transient, None),
        (r#"Get "https://a.example/api/v1/namespaces/a": connection refused"#, Transient, None),
        ("Unauthorized", Transient, None),
        (r#"no endpoints available for service "webhook""#, Transient, None),
        ("API did not recognize GroupVersionKind from manifest", TransientOnce, None),
        ("ResourceInUseException: Cluster already exists", Permanent, Some(Lookup::Import)),
        ("Network vpc-1 has some mapped public address(es)", TransientOnDown, None),
        ("The network 'a' is already being used by 'k8s-fw'", TransientOnDown, None),
        (
            "OperationNotAllowed: exceeding approved Cores quota; requests in progress",
            Permanent,
            None,
        ),
        ("EtagMismatch", Transient, None),
        ("Please wait and try again once it is done.", Transient, None),
        ("something nobody has seen", Permanent, None),
    ];
    for (text, class, lookup) in table {
        let known = Catalog::default().classify(&diagnostic(text, None));
        assert_eq!((known.class, known.lookup), (class, lookup), "{text}");
    }
}

#[test]
fn a_deadline_means_what_its_resource_suggests() {
    for (r#type, lookup) in [
        (Some("helm_release"), Some(Lookup::Troubles)),
        (Some("kubernetes_namespace"), Some(Lookup::StuckNamespaces)),
        (None, Some(Lookup::StuckNamespaces)),
        (Some("aws_vpc"), None),
    ] {
        let known = Catalog::default().classify(&Diagnostic {
            is_of_delete: r#type != Some("helm_release"),
            ..diagnostic("context deadline exceeded", r#type)
        });
        assert_eq!(known.lookup, lookup, "{type:?}");
    }
}

#[test]
fn the_users_patterns_make_errors_transient_but_never_a_lost_state() {
    let catalog = Catalog::new(&CatalogAdditions {
        transient_errors: vec![regex::Regex::new("try later").unwrap()],
        ..Default::default()
    });
    for (text, class) in [
        ("busy, try\nlater", Class::Transient),
        ("already exists, try later", Class::Transient),
        ("Failed to persist state, try later", Class::StateNotSaved),
        ("busy", Class::Permanent),
    ] {
        assert_eq!(catalog.classify(&diagnostic(text, None)).class, class);
    }
}

#[test]
fn clusters_are_managed_and_give_their_endpoints() {
    let catalog = Catalog::new(&CatalogAdditions {
        clusters: written("module.k3s.hcloud_server.main"),
        ..Default::default()
    });
    #[rustfmt::skip]
    let table = [
        ("aws_eks_cluster.a[0]", json!({"endpoint": "https://a"}), vec!["https://a"]),
        ("data.aws_eks_cluster.a", json!({"endpoint": "https://a"}), vec![]),
        ("aws_db_instance.a", json!({"endpoint": "a:5432"}), vec![]),
        (
            "azurerm_kubernetes_cluster.a",
            json!({"kube_config": [{"host": "h"}], "fqdn": ""}),
            vec!["h"],
        ),
        ("linode_lke_cluster.a", json!({"api_endpoints": ["a", "b"]}), vec!["a", "b"]),
        ("module.k3s[1].hcloud_server.main", json!({"endpoint": "e"}), vec!["e"]),
    ];
    for (address, attributes, endpoints) in table {
        let instance = instance(address, attributes);
        assert_eq!(catalog.endpoints(&instance), endpoints, "{address}");
        let is_cluster = catalog.is_cluster(&instance.address.block());
        assert_eq!(is_cluster, !endpoints.is_empty(), "{address}");
    }
}

#[test]
fn a_stored_azapi_resource_is_known_by_its_type() {
    let catalog = Catalog::default();
    let aks = "Microsoft.ContainerService/managedClusters";
    for (address, r#type, is_cluster) in [
        ("azapi_resource.a", format!("{aks}@2024-05-01"), true),
        (
            "azapi_resource.a",
            format!("{aks}/agentPools@2024-05-01"),
            false,
        ),
        ("data.azapi_resource.a", format!("{aks}@2024-05-01"), false),
        (
            "azapi_update_resource.a",
            format!("{aks}@2024-05-01"),
            false,
        ),
    ] {
        let output = json!({"value": {"properties": {"fqdn": "h"}}});
        let instance = instance(address, json!({"type": r#type, "output": output}));
        assert_eq!(
            catalog.is_cluster_instance(&instance),
            is_cluster,
            "{instance:?}"
        );
        assert_eq!(catalog.endpoints(&instance) == ["h"], is_cluster);
    }
    assert!(attributes_to_keep("azapi_resource").contains(&"/type"));
}

#[test]
fn entries_that_refer_to_others_name_ones_that_exist() {
    let is_cluster = |name: &String| TYPES.clusters.contains_key(name);
    assert!(TYPES.on_machines.iter().all(is_cluster));
    for (azure, name) in &TYPES.azapi.types {
        assert_eq!(*azure, azure.to_lowercase());
        assert!(is_cluster(name) || TYPES.slow.contains(name) || TYPES.network.contains(name));
    }
    assert!(TYPES.of_earlier_cluster.is_subset(&TYPES.pass_on));
    assert!(TYPES.eks.add_ons.is_subset(&TYPES.slow));
    assert!(TYPES.inert_providers.is_subset(&TYPES.serverless_providers));
}

#[test]
fn what_uses_a_cluster_provider_is_in_cluster_unless_it_is_offline() {
    let catalog = Catalog::new(&CatalogAdditions {
        providers: vec!["example/k8s".to_owned()],
        ..Default::default()
    });
    for (address, source, expected) in [
        ("helm_release.a", "hashicorp/helm", true),
        ("data.helm_template.a", "hashicorp/helm", false),
        ("data.kubernetes_service.a", "hashicorp/kubernetes", true),
        ("kubectl_manifest.a", "alekc/kubectl", true),
        ("cilium.a", "littlejo/cilium", true),
        ("k8s_object.a", "example/k8s", true),
        ("k8s_object.a", "other/k8s", false),
        ("aws_eks_addon.a", "hashicorp/aws", false),
    ] {
        let block: ResourceAddress = address.parse().unwrap();
        let found = catalog.is_in_cluster(&block.resource, &provider(source));
        assert_eq!(found, expected, "{address} of {source}");
    }
}

#[test]
fn controllers_and_aws_auth_are_held_back_in_all_their_forms() {
    let catalog = Catalog::new(&CatalogAdditions {
        controllers: written("helm_release.mine"),
        ..Default::default()
    });
    let auth = json!({"name": "aws-auth"});
    #[rustfmt::skip]
    let table = [
        ("helm_release.a", json!({"chart": "aws-load-balancer-controller"}), true),
        ("helm_release.a", json!({"chart": "oci://example.com/charts/cilium:1.18.0"}), true),
        ("helm_release.a", json!({"chart": "charts/external-dns-v1.2.3-rc.1.tgz"}), true),
        ("helm_release.a", json!({"chart": "charts/external-dns.tgz"}), true),
        ("helm_release.a", json!({"chart": "./charts/aws-ebs-csi-driver/"}), true),
        ("helm_release.a", json!({"chart": ".", "metadata": [{"chart": "karpenter"}]}), true),
        ("helm_release.a", json!({"chart": ".", "metadata": {"chart": "coredns"}}), true),
        ("helm_release.karpenter", json!({"chart": "iscsi-tools"}), false),
        ("helm_release.mine[0]", json!({"chart": "anything"}), true),
        ("kubernetes_config_map.a", json!({"metadata": [auth]}), true),
        ("kubernetes_config_map_v1_data.a", json!({"id": "kube-system/aws-auth"}), true),
        ("kubernetes_manifest.a", json!({"manifest": {"value": {"metadata": auth}}}), true),
        ("kubectl_manifest.a", auth.clone(), true),
        ("kubernetes_config_map_v1.aws_auth", json!({"id": "a/not-aws-auth"}), false),
        ("data.kubernetes_config_map.a", json!({"metadata": [auth]}), false),
    ];
    for (address, attributes, expected) in table {
        let instance = instance(address, attributes);
        assert_eq!(catalog.is_held_back(&instance), expected, "{instance:?}");
    }
}

#[test]
fn deletion_protection_is_found_under_each_spelling() {
    #[rustfmt::skip]
    let table = [
        ("google_container_cluster.a", "deletion_protection", json!(true), true),
        ("google_container_cluster.a", "deletion_protection", json!(false), false),
        ("data.google_container_cluster.a", "deletion_protection", json!(true), false),
        ("aws_lb.a", "enable_deletion_protection", json!(true), true),
        ("aws_cognito_user_pool.a", "deletion_protection", json!("ACTIVE"), true),
        ("aws_cognito_user_pool.a", "deletion_protection", json!("INACTIVE"), false),
        ("google_project.a", "deletion_policy", json!("PREVENT"), true),
        ("hcloud_server.a", "delete_protection", json!(true), false),
        ("aws_instance.a", "disable_api_termination", json!(true), true),
        ("aws_launch_template.a", "disable_api_termination", json!(true), false),
        ("google_bigtable_table.a", "deletion_protection", json!("PROTECTED"), true),
        ("google_bigtable_table.a", "deletion_protection", json!("UNPROTECTED"), false),
    ];
    let found =
        |address, values| Catalog::default().deletion_protection(&instance(address, values));
    let nested = |on| json!({"settings": [{"deletion_protection_enabled": on}]});
    assert!(found("google_sql_database_instance.a", nested(true)).is_some());
    assert!(found("google_sql_database_instance.a", nested(false)).is_none());
    let forced = json!({"disable_api_termination": true, "force_destroy": true});
    assert!(found("aws_instance.a", forced).is_none());
    for (address, name, value, is_on) in table {
        let instance = instance(address, json!({name: value}));
        let found = Catalog::default().deletion_protection(&instance);
        assert_eq!(found, is_on.then_some(name), "{instance:?}");
    }
}

#[test]
fn a_failed_alibaba_pool_shows_what_its_zone_may_lack() {
    let catalog = Catalog::default();
    let shown = catalog.values_to_show("alicloud_cs_kubernetes_node_pool");
    assert!(shown.contains(&"system_disk_category".to_owned()));
    assert!(catalog.values_to_show("unheard_of").is_empty());
}
