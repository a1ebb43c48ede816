//! What each provider makes of its block, as tables in `cases.toml`.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::*;
use crate::model::{Environment, seeded};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    files: std::collections::BTreeMap<String, String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    providers: String,
    #[serde(default)]
    block: Map<String, Value>,
    #[serde(default)]
    unknown: Vec<String>,
    #[serde(default)]
    env: Environment,
    gives: String,
}

/// Writes the files, and fills in the placeholders for certificates.
fn prepare() -> (TempDir, Vec<Case>) {
    let own = rcgen::generate_simple_self_signed([]).unwrap();
    let other_key = rcgen::KeyPair::generate().unwrap();
    let mut text = include_str!("cases.toml").to_owned();
    for (name, pem) in [
        ("CERT", own.cert.pem()),
        ("KEY", own.signing_key.serialize_pem()),
        ("OTHER_KEY", other_key.serialize_pem()),
    ] {
        text = text
            .replace(&format!("\"<{name}>\""), &json!(pem).to_string())
            .replace(&format!("<{name}64>"), &BASE64_STANDARD.encode(pem));
    }
    let Cases { files, cases } = toml::from_str(&text).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    (folder, cases)
}

/// Puts the arguments where this provider wants them.
fn arguments<'a>(provider: &'a str, case: &Case) -> (&'a str, ProviderArguments) {
    let (r#type, nested) = match provider {
        "helm2" => ("helm", Some(json!([case.block]))),
        "helm3" => ("helm", Some(json!(case.block))),
        "flux" => ("flux", Some(json!(case.block))),
        "added-nested" => ("other", Some(json!([case.block]))),
        other => (other, None),
    };
    let prefix = nested.as_ref().map_or("", |_| "kubernetes.");
    let unknown = case.unknown.iter().map(|name| format!("{prefix}{name}"));
    let unknown = unknown.map(|path| path.trim_end_matches('.').to_owned());
    let values = nested.map(|block| Map::from_iter([("kubernetes".to_owned(), block)]));
    let arguments = ProviderArguments {
        values: values.unwrap_or(case.block.clone()),
        unknown: unknown.collect(),
    };
    (r#type, arguments)
}

fn describe(Access { link, user, .. }: &Access) -> String {
    let exec = user.exec.as_ref().map(|exec| {
        let arguments = exec.args.clone().unwrap_or_default();
        format!("exec={}({})", exec.command, arguments.join(","))
    });
    let named =
        |name: &str, value: &Option<String>| Some(format!("{name}={}", value.as_ref()?.trim()));
    let parts = [
        Some(link.url.clone()),
        link.authority.as_ref().map(|_| "ca".to_owned()),
        link.insecure.then(|| "insecure".to_owned()),
        named("name", &link.server_name),
        named("proxy", &link.proxy.as_ref().map(Url::origin)),
        named("token", &user.token),
        named("user", &user.username),
        user.key_pair().map(|_| "certificate".to_owned()),
        exec,
        named("as", &user.acts_as),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_provider_resolves_as_its_source_does() {
    let (folder, cases) = prepare();
    let directory = folder.path().display().to_string();
    let mut wrong = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        for provider in case.providers.split(' ') {
            let mut environment = Environment::from([("HOME".into(), format!("{directory}/home"))]);
            environment.extend(case.env.clone());
            let connector = Connector::new(environment, folder.path().into(), Secrets::default());
            let (r#type, arguments) = arguments(provider, case);
            let outcome = match Access::of_provider(r#type, &arguments, &connector) {
                Ok(access) => {
                    let written = access.kubeconfig();
                    let again = Access::of_kubeconfig(written.expose_secret(), &connector);
                    assert_eq!(describe(&again.ok().unwrap()), describe(&access));
                    let reason = access.unverifiable.iter();
                    reason.fold(describe(&access), |all, why| {
                        format!("{all} unverifiable: {why}")
                    })
                }
                Err(error) => format!("{error:?}"),
            };
            let outcome = outcome.replace(&directory, "");
            let matches = match case.gives.split_once('…') {
                Some((start, part)) => outcome.starts_with(start) && outcome.contains(part),
                None => outcome == case.gives,
            };
            if !matches {
                wrong.push(format!(
                    "{number} {provider}: {outcome}, not {}",
                    case.gives
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn credentials_are_masked_even_when_they_go_unused() {
    let (folder, _) = prepare();
    let connector = Connector::new(Environment::new(), folder.path().into(), Secrets::default());
    let block = json!({
        "host": "http://plain",
        "config_path": "a.yaml",
        "password": "the-password",
        "client_key": "the-client-key",
        "proxy_url": "http://me:proxy%20password@proxy",
        "exec": [{
            "command": "x",
            "args": [
                "--client-secret", "flag-secret",
                "--token=joined-secret",
                "--cluster-name", "production",
            ],
        }],
    });
    let arguments = ProviderArguments {
        values: block.as_object().unwrap().clone(),
        ..Default::default()
    };
    assert!(Access::of_provider("kubernetes", &arguments, &connector).is_ok());
    let secrets = "token-of-a,the-password,the-client-key,proxy password,flag-secret,joined-secret";
    for secret in secrets.split(',') {
        assert_eq!(connector.secrets.mask(secret), "(masked)");
    }
    assert_eq!(connector.secrets.mask("production"), "production");
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (no_proxy, host, is_direct) in [
        ("", "localhost", true),
        ("", "127.0.0.2", true),
        ("", "[::1]:6443", true),
        ("", "api.example", false),
        ("*", "10.1.2.3", true),
        ("a, EXAMPLE", "api.example", true),
        ("ample", "api.example", false),
        (".api.example", "api.example", false),
        ("*.example", "api.example", true),
        ("api.example:443", "api.example", true),
        ("api.example:443", "api.example:6443", false),
        ("10.0.0.0/8", "10.1.2.3", true),
        ("10.0.0.0/16", "10.1.2.3", false),
        ("2.3", "10.1.2.3", false),
        ("fd00::1", "[fd00::1]", true),
        ("[fd00::1]:443", "[fd00::1]", true),
    ] {
        let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
        let environment = variables.map(|(name, value)| (name.into(), value.into()));
        let connector = Connector::new(environment.into(), "/".into(), Secrets::default());
        let url = Url::parse(host, "https", &connector.secrets).unwrap();
        let proxy = proxy_from_environment(&url, &connector).unwrap();
        assert_eq!(proxy.is_none(), is_direct, "{no_proxy} {host}");
    }
}

#[test]
fn a_kubeconfig_may_hold_what_other_tools_leave_in_it() {
    let text = "
current-context: 7
preferences: {}
contexts:
- {name: spare, context: {cluster: '', user: ''}}
- name: 7
  context:
    cluster: 7
    user: me
    extensions: [{name: info, extension: {provider: minikube, version: 1.30, at: null}}]
clusters: [{name: 7, cluster: {server: 'https://h', disable-compression: true}}]
users:
- {name: spare, user: {as-user-extra: {}, token: null}}
- {name: oidc, user: {auth-provider: {name: gcp, config: null}}}
- name: me
  user:
    exec:
      command: login
      args: [--port, 8000]
      env: [{name: A, value: b}, {name: EMPTY, value: ''}]
      interactiveMode: IfAvailable
      provideClusterInfo: true
";
    let connector = Connector::new(Environment::new(), "/".into(), Secrets::default());
    let access = Access::of_kubeconfig(text, &connector).unwrap();
    assert_eq!(access.link.url, "https://h");
    let plugin = access.user.exec.unwrap();
    assert_eq!(plugin.args.unwrap(), ["--port", "8000"]);
    assert_eq!(plugin.env.unwrap()[0].value, "b");
    assert!(plugin.provide_cluster_info);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_shown_of_a_url_holds_no_password(rest in r"[a-c0-9:/@\[\].%?#é ]{0,12}") {
        let text = format!("me:hidden@{rest}");
        if let Some(url) = Url::parse(&text, "https", &Secrets::default()) {
            prop_assert!(!url.without_user().contains("hidden"));
        }
    }
}
