//! Tests the evidence that tells one cluster from another: objects, CAs and kubeconfigs.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;

use super::*;
use crate::model::state::Instance;
use crate::ports::cluster::Match;

fn instance(address: &str, attributes: Value) -> Instance {
    Instance {
        address: address.parse().unwrap(),
        provider: r#"provider["hashicorp/any"]"#.parse().unwrap(),
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    }
}

/// Answers as a cluster that has the namespace `web`, with a ConfigMap and a release named `app`.
fn cluster_with_objects(head: &str) -> (u16, Value) {
    let object = |uid| (200, json!({"metadata": {"uid": uid}}));
    let path = head.split([' ', '?']).nth(1).unwrap();
    match path.trim_start_matches("/api/v1/namespaces/") {
        "/apis" => (200, json!({"groups": []})),
        "/api/v1" => {
            let maps = json!({"name": "configmaps", "kind": "ConfigMap", "namespaced": true});
            let spaces = json!({"name": "namespaces", "kind": "Namespace"});
            (200, json!({"resources": [maps, spaces]}))
        }
        "web" => object("space"),
        "web/configmaps/app" => object("map"),
        "web/configmaps/applied" => {
            let writers = json!([{"manager": "kubectl"}, {"manager": "ours"}]);
            (200, json!({"metadata": {"managedFields": writers}}))
        }
        "web/configmaps/hidden" | "hidden/secrets" => status(403, "forbidden"),
        "web/configmaps/filtered" => (404, json!("not here")),
        "empty/secrets" | "empty/configmaps" => (200, json!({"items": []})),
        "web/secrets" => {
            let labels = json!({"version": "2", "status": "deployed"});
            (200, json!({"items": [{"metadata": {"labels": labels}}]}))
        }
        "web/secrets/sh.helm.release.v1.app.v2" => {
            let record = json!({"info": {"first_deployed": "1970-01-01T01:00:17.9+01:00"}});
            let mut packed = GzEncoder::new(Vec::new(), Default::default());
            write!(packed, "{record}").unwrap();
            let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed.finish().unwrap()));
            (200, json!({"data": {"release": data}}))
        }
        _ => status(404, "not found"),
    }
}

#[tokio::test]
async fn a_cluster_holds_an_object_only_if_it_is_the_very_same() {
    let cluster = cluster(&TestServer::tls(cluster_with_objects), json!({}));
    let typed = |address, name, uid| {
        let metadata = json!({"name": name, "namespace": "web", "uid": uid});
        instance(address, json!({"metadata": [metadata]}))
    };
    let map = |name, uid| typed("kubernetes_config_map_v1.a", name, uid);
    let manifest = |kind, uid| {
        let stored = json!({"api_version": "v1", "kind": kind, "name": "app", "namespace": "web",
            "uid": "old", "live_uid": uid});
        instance("kubectl_manifest.a", stored)
    };
    let release = |namespace, metadata| {
        let stored = json!({"name": "app", "namespace": namespace, "metadata": metadata});
        instance("helm_release.a", stored)
    };
    let by_name = |name: &str, manager: &str, is_imported: bool| {
        let metadata = json!({"name": name, "namespace": "web"});
        let object =
            json!({"value": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}});
        let mut stored = json!({"object": object, "field_manager": [{"name": manager}]});
        if !is_imported {
            stored["manifest"] = object;
        }
        instance("kubernetes_manifest.a", stored)
    };
    let at = |second: u32| json!({"first_deployed": second});
    for (instance, expected) in [
        (map("app", "map"), Some(Match::Same)),
        (map("app", "another"), Some(Match::Namesake)),
        (map("absent", "map"), Some(Match::Absent)),
        (map("app", ""), None),
        (map("hidden", "map"), None),
        (map("filtered", "map"), None),
        (
            typed("kubernetes_namespace.a", "web", "space"),
            Some(Match::Same),
        ),
        (typed("data.kubernetes_namespace.a", "web", "space"), None),
        (manifest("ConfigMap", "map"), Some(Match::Same)),
        (manifest("ConfigMap", "another"), Some(Match::Namesake)),
        (manifest("Unserved", "map"), None),
        (by_name("absent", "", false), Some(Match::Absent)),
        (by_name("applied", "", false), Some(Match::Namesake)),
        (by_name("applied", "ours", false), None),
        (by_name("applied", "", true), None),
        (by_name("app", "", false), None),
        (release("web", at(17)), Some(Match::Same)),
        (release("web", json!([at(17)])), Some(Match::Same)),
        (release("web", at(18)), Some(Match::Namesake)),
        (release("empty", at(17)), Some(Match::Absent)),
        (release("hidden", at(17)), None),
        (release("web", Value::Null), None),
    ] {
        let found = cluster.holds(&instance).await;
        assert_eq!(found, expected, "{instance:?}");
    }
}

#[test]
fn a_cluster_reports_its_ca_only_if_that_is_configured_and_known() {
    let server = TestServer::tls(api_server);
    let own = pem::parse(&server.certificate).unwrap().into_contents();
    let direct = cluster(&server, json!({}));
    assert_eq!(direct.ca_certificates(), [own]);
    assert!(!direct.has_proxy());

    let changes = json!({"cluster_ca_certificate": null, "proxy_url": server.address});
    let proxied = cluster(&server, changes);
    assert!(proxied.ca_certificates().is_empty() && proxied.has_proxy());

    let mut arguments = arguments(&server, json!({}));
    arguments.unknown.insert("insecure".to_owned());
    let doubtful = connector(&[]).cluster("kubernetes", &arguments).unwrap();
    assert!(doubtful.ca_certificates().is_empty());
}

#[test]
fn a_kubeconfig_override_wins_over_the_file_on_disk() {
    let kubeconfig = |name: &str| {
        let clusters =
            json!([{"name": "c", "cluster": {"server": format!("https://{name}.test")}}]);
        let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
        json!({"current-context": "c", "contexts": contexts, "clusters": clusters}).to_string()
    };
    let folder = tempfile::tempdir().unwrap();
    let inside = |name: &str| folder.path().join(name);
    std::fs::write(inside("written"), kubeconfig("disk")).unwrap();
    std::os::unix::fs::symlink(folder.path(), inside("link")).unwrap();
    let connector = Connector::new(Environment::new(), inside(""), Secrets::default());
    let endpoint = |r#type, values: Value| {
        let arguments = ProviderArguments {
            values: values.as_object().unwrap().clone(),
            ..ProviderArguments::default()
        };
        let cluster = connector.cluster(r#type, &arguments).ok()?;
        Some(cluster.endpoint().to_owned())
    };

    let given = ["./written", "new/missing"].map(|name| (inside(name), kubeconfig("state")));
    connector.use_files(given.into());
    for (r#type, values) in [
        ("kubernetes", json!({"config_path": "link/written"})),
        (
            "kubernetes",
            json!({"config_paths": ["none", "./new/../new/missing"]}),
        ),
        ("kustomization", json!({"kubeconfig_path": "new/missing"})),
    ] {
        assert_eq!(endpoint(r#type, values).unwrap(), "https://state.test");
    }

    connector.use_files(BTreeMap::new());
    let read = |path| endpoint("kubernetes", json!({"config_path": path}));
    assert_eq!(read("written").unwrap(), "https://disk.test");
    assert_eq!(read("new/missing"), None);
}
