//! Tests how each provider's block is resolved. Most cases are in `cases.toml`.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::*;
use crate::model::Environment;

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

fn describe(Access { endpoint, user, .. }: &Access) -> String {
    let exec = user.exec.as_ref().map(|exec| {
        let arguments = exec.args.clone().unwrap_or_default();
        format!("exec={}({})", exec.command, arguments.join(","))
    });
    let named =
        |name: &str, value: &Option<String>| Some(format!("{name}={}", value.as_ref()?.trim()));
    let parts = [
        Some(endpoint.url.clone()),
        endpoint.ca_certificate.as_ref().map(|_| "ca".to_owned()),
        endpoint.insecure.then(|| "insecure".to_owned()),
        named("name", &endpoint.server_name),
        named("proxy", &endpoint.proxy.as_ref().map(Url::origin)),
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
                    let written = access.kubeconfig(access.user.token.clone());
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
        assert_eq!(connector.secrets().mask(secret), "(masked)");
    }
    assert_eq!(connector.secrets().mask("production"), "production");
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
    assert_eq!(access.endpoint.url, "https://h");
    let plugin = access.user.exec.unwrap();
    assert_eq!(plugin.args.unwrap(), ["--port", "8000"]);
    assert_eq!(plugin.env.unwrap()[0].value, "b");
    assert!(plugin.provide_cluster_info);
}

#[test]
fn a_plain_scalar_has_the_type_that_kubectl_gives_it() {
    let text = "# é\na: [12e4567, tRue, nO, nULL, &one oFF, *one]\nb: [True, NO, on, Null, 1e3]";
    assert_eq!(
        parse_like_kubectl::<Value>(text.as_bytes()).unwrap(),
        Some(json!({
            "a": ["12e4567", "tRue", "nO", "nULL", "oFF", "oFF"],
            "b": [true, false, true, null, 1000.0],
        }))
    );
}

#[test]
fn a_lasting_context_keeps_neither_the_shell_s_proxy_nor_one_with_a_password() {
    for (of_shell, written, is_kept) in [
        (
            "me:hidden@shell:3128",
            "http://me:hidden@shell:3128/",
            false,
        ),
        ("shell:3128", "http://shell:3128/", false),
        ("", "http://me:hidden@own:3128/", false),
        ("", "http://hidden@own:3128/", false),
        ("shell:3128", "http://own:3128/", true),
    ] {
        let environment = [("HTTPS_PROXY".to_owned(), of_shell.to_owned())].into();
        let connector = Connector::new(environment, "/".into(), Secrets::default());
        let mut cluster = json!({"server": "https://api.example.test", "proxy-url": written});
        let note = connector.remove_private_proxy(&mut cluster);
        assert_eq!(cluster.get("proxy-url").is_some(), is_kept, "{written}");
        assert_eq!(note.is_none(), is_kept, "{written}");
        assert!(!note.unwrap_or_default().contains("hidden"));
    }
}
