//! Tests connections to servers on loopback, and makes each layer fail in turn.

mod identity;
mod permission;
mod plugins;

use serde_json::{Value, json};

use super::*;
use crate::net::test_server::{self, NAME, TestServer};
use crate::ports::cluster::{Layer, ObjectClass};

/// No resolver sends a query for a name with an empty label.
const UNRESOLVABLE: &str = "no..name";

fn connector(variables: &[(&str, &str)]) -> Connector {
    let variables = variables
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    Connector::new(variables.collect(), "/".into(), Secrets::default())
}

/// Arguments that reach `server`, with `changes` laid over them.
fn arguments(server: &TestServer, changes: Value) -> ProviderArguments {
    let base = json!({
        "host": format!("https://{}", server.address),
        "cluster_ca_certificate": server.certificate,
        "tls_server_name": NAME,
        "token": "the-right-token",
    });
    let mut arguments = ProviderArguments::default();
    for layer in [base, changes] {
        arguments.values.extend(layer.as_object().unwrap().clone());
    }
    arguments
}

fn cluster(server: &TestServer, changes: Value) -> Rc<dyn Cluster> {
    let cluster = connector(&[]).cluster("kubernetes", &arguments(server, changes));
    cluster.unwrap()
}

fn status(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"kind": "Status", "message": message}))
}

fn api_server(head: &str) -> (u16, Value) {
    let token = head
        .lines()
        .find_map(|line| line.strip_prefix("authorization: Bearer "));
    match token {
        Some("the-right-token") => (200, json!({"kind": "NamespaceList", "items": []})),
        Some("without-rights") => status(403, "User \"eve\" cannot list namespaces"),
        Some("while-starting") => status(503, "not ready for while-starting"),
        Some("at-a-firewall") => (403, json!("blocked")),
        Some("at-a-web-site") => (200, json!({"welcome": true})),
        Some(_) => status(401, "Unauthorized"),
        None => status(403, "User \"system:anonymous\" cannot list namespaces"),
    }
}

#[tokio::test]
async fn the_probe_names_the_layer_that_fails() {
    use Layer::*;
    let server = TestServer::tls(api_server);
    let stranger = TestServer::tls(api_server);
    let not_tls = TestServer::not_tls();
    let denying_proxy = TestServer::plain(|_| (407, Value::Null));
    let (_socket, refusing) = test_server::refusing();
    for (changes, expected) in [
        (json!({}), None),
        (
            json!({"cluster_ca_certificate": null, "insecure": true, "tls_server_name": null}),
            None,
        ),
        (json!({"host": UNRESOLVABLE}), Some(Dns)),
        (json!({"host": refusing}), Some(Tcp)),
        (json!({"proxy_url": UNRESOLVABLE}), Some(Dns)),
        (json!({"proxy_url": refusing}), Some(Tcp)),
        (
            json!({"proxy_url": format!("socks5://{UNRESOLVABLE}")}),
            Some(Dns),
        ),
        (
            json!({"proxy_url": format!("socks5://{refusing}")}),
            Some(Tcp),
        ),
        (json!({"proxy_url": denying_proxy.address}), Some(Tcp)),
        (json!({"host": not_tls.address}), Some(Tls)),
        (json!({"host": stranger.address}), Some(Tls)),
        (json!({"tls_server_name": "other.test"}), Some(Tls)),
        (json!({"token": "a-stale-token"}), Some(Unauthorized)),
        (json!({"token": null}), Some(Unauthorized)),
        (json!({"token": "without-rights"}), Some(Forbidden)),
        (json!({"token": "while-starting"}), Some(Api)),
        (json!({"token": "at-a-firewall"}), Some(Api)),
        (json!({"token": "at-a-web-site"}), Some(Api)),
    ] {
        let fault = cluster(&server, changes.clone()).probe().await.err();
        assert_eq!(
            fault.as_ref().map(|fault| fault.layer),
            expected,
            "{changes}: {fault:?}"
        );
        if let (Some(fault), Some(token)) = (fault, changes["token"].as_str()) {
            assert!(!fault.detail.contains(token), "{fault}");
        }
    }
    assert!(stranger.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_says_nothing_is_a_time_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["https", "http"] {
        let host = format!("{scheme}://{}", silent.local_addr().unwrap());
        let mut arguments = ProviderArguments::default();
        arguments.values.insert("host".into(), host.into());
        arguments.values.insert("insecure".into(), true.into());
        let cluster = connector(&[]).cluster("kubernetes", &arguments).unwrap();
        let fault = cluster.probe().await.unwrap_err();
        assert_eq!(fault.layer, Layer::Timeout, "{fault}");
    }
}

#[tokio::test]
async fn the_probe_fails_if_the_server_takes_the_caller_for_anonymous() {
    let server = TestServer::tls(|head| {
        if head.starts_with("POST") {
            (
                201,
                json!({"status": {"userInfo": {"username": "system:anonymous"}}}),
            )
        } else {
            (200, json!({"kind": "NamespaceList"}))
        }
    });
    let ignored = json!({"token": null, "username": "admin", "password": "open sesame"});
    let fault = cluster(&server, ignored).probe().await.unwrap_err();
    assert_eq!(fault.layer, Layer::Unauthorized);
    assert!(server.requests()[0].contains("Basic YWRtaW46b3BlbiBzZXNhbWU="));
}

#[tokio::test]
async fn a_proxy_resolves_the_name_and_never_sees_the_token() {
    let server = TestServer::tls(api_server);
    let proxy = TestServer::proxy(&server);
    let connector = connector(&[("https_proxy", &format!("http://me:pass@{}", proxy.address))]);
    let arguments = arguments(&server, json!({"host": format!("{UNRESOLVABLE}/prefix/")}));
    let cluster = connector.cluster("kubernetes", &arguments).unwrap();
    assert_eq!(cluster.probe().await, Ok(()));
    let asked = &proxy.requests()[0];
    assert!(asked.starts_with("CONNECT no..name:443 ") && asked.contains("bWU6cGFzcw=="));
    assert!(!asked.contains("the-right-token"));
    assert!(server.requests()[0].starts_with("GET /prefix/api/v1/namespaces?"));
}

#[tokio::test]
async fn no_credential_crosses_plain_http() {
    let server = TestServer::plain(api_server);
    let cluster = cluster(&server, json!({"host": server.address}));
    assert!(cluster.unverifiable().unwrap().contains("plain HTTP"));
    assert_eq!(cluster.probe().await, Ok(()));
    assert!(cluster.helm_release("web", "web").await.is_err());
    assert_eq!(server.requests().len(), 2);
    assert!(!server.requests().concat().contains("the-right-token"));
}

#[tokio::test]
async fn with_unknown_arguments_the_probe_stops_at_tls() {
    let server = TestServer::tls(api_server);
    for (unknown, name, expected) in [
        ("client_key", NAME, None),
        ("client_key", "other.test", Some(Layer::Tls)),
        ("cluster_ca_certificate", NAME, None),
    ] {
        let mut arguments = arguments(&server, json!({"tls_server_name": name}));
        arguments.unknown.insert(unknown.to_owned());
        let cluster = connector(&[]).cluster("kubernetes", &arguments).unwrap();
        assert!(cluster.unverifiable().unwrap().contains(unknown));
        assert_eq!(
            cluster.probe().await.err().map(|fault| fault.layer),
            expected
        );
        assert!(cluster.helm_release("web", "web").await.is_err());
    }
    assert_eq!(server.requests().len(), 2);
    assert!(!server.requests().concat().contains("the-right-token"));
}

#[tokio::test]
async fn a_list_is_read_to_its_last_page() {
    let server = TestServer::tls(|head| {
        let page = |name, next| {
            let item = json!({"metadata": {"name": name}});
            json!({"items": [item], "metadata": {"continue": next}})
        };
        if head.contains("&continue=a%2Bb ") {
            (200, page("second", ""))
        } else {
            (200, page("first", "a+b"))
        }
    });
    let claims = cluster(&server, json!({}))
        .list(ObjectClass::VolumeClaim)
        .await;
    let names: Vec<_> = claims
        .unwrap()
        .into_iter()
        .map(|claim| claim.name)
        .collect();
    assert_eq!(names, ["first", "second"]);
}

#[tokio::test]
async fn a_response_that_is_not_a_list_does_not_mean_that_a_release_is_gone() {
    let scripts: [test_server::Script; 3] = [
        |_| status(404, "no such path"),
        |_| status(401, "Unauthorized"),
        |_| (200, json!({"welcome": true})),
    ];
    for script in scripts {
        let cluster = cluster(&TestServer::tls(script), json!({}));
        assert!(cluster.helm_release("web", "web").await.is_err());
    }
}

#[tokio::test]
async fn an_http_wait_is_ready_only_on_the_expected_status() {
    let script = |head: &str| {
        if head.starts_with("GET /health?full=1 ") {
            (200, Value::Null)
        } else {
            (503, Value::Null)
        }
    };
    let plain = TestServer::plain(script).address;
    let tls = TestServer::tls(script).address;
    let (_socket, refusing) = test_server::refusing();
    for (url, status, insecure, expected) in [
        (
            format!("http://{plain}/health?full=1"),
            None,
            false,
            "Ready",
        ),
        (
            format!("http://{plain}"),
            None,
            false,
            "Pending(\"answers 503",
        ),
        (format!("http://{plain}"), Some(503), false, "Ready"),
        (
            format!("http://{plain}/health?full=1"),
            Some(204),
            false,
            "Pending(\"answers 200",
        ),
        (format!("https://{tls}/health?full=1"), None, true, "Ready"),
        (
            format!("https://{tls}/health?full=1"),
            None,
            false,
            "Pending(\"TLS",
        ),
        (format!("http://{refusing}"), None, false, "Pending(\"TCP"),
        (format!("http://me:pass@{plain}"), None, false, "Failed"),
        (format!("ftp://{plain}"), None, false, "Failed"),
        (plain.clone(), None, false, "Failed"),
    ] {
        let verdict = connector(&[]).http_ready(&url, status, insecure).await;
        assert!(
            format!("{verdict:?}").starts_with(expected),
            "{url}: {verdict:?}"
        );
    }
}

#[tokio::test]
async fn a_tcp_wait_is_ready_only_when_the_port_accepts_connections() {
    let (_socket, refusing) = test_server::refusing();
    for (address, expected) in [
        (TestServer::plain(api_server).address, "Ready"),
        (refusing, "Pending(\"TCP"),
        (format!("{UNRESOLVABLE}:5432"), "Pending(\"DNS"),
        (UNRESOLVABLE.to_owned(), "Failed"),
        (format!("{UNRESOLVABLE}:99999"), "Failed"),
    ] {
        let verdict = connector(&[]).tcp_ready(&address).await;
        assert!(
            format!("{verdict:?}").starts_with(expected),
            "{address}: {verdict:?}"
        );
    }
}
