//! One resolver for each kind of provider. They look alike and differ in which variables they
//! read, which kubeconfig wins, and what a host without a scheme means.

use std::path::{Path, PathBuf};

use super::kubeconfig::{self, Kubeconfig, Selection};
use super::{Settings, User, invalid};
use crate::kubernetes::Connector;
use crate::kubernetes::exec_plugin::{ExecPlugin, Variable};
use crate::net::block::{Block, Variables};
use crate::ports::cluster::{ProviderArguments, Unresolved};

const KUBE_VARIABLES: Variables = &[
    ("host", "KUBE_HOST"),
    ("username", "KUBE_USER"),
    ("password", "KUBE_PASSWORD"),
    ("insecure", "KUBE_INSECURE"),
    ("tls_server_name", "KUBE_TLS_SERVER_NAME"),
    ("client_certificate", "KUBE_CLIENT_CERT_DATA"),
    ("client_key", "KUBE_CLIENT_KEY_DATA"),
    ("cluster_ca_certificate", "KUBE_CLUSTER_CA_CERT_DATA"),
    ("config_path", "KUBE_CONFIG_PATH"),
    ("config_context", "KUBE_CTX"),
    ("config_context_auth_info", "KUBE_CTX_AUTH_INFO"),
    ("config_context_cluster", "KUBE_CTX_CLUSTER"),
    ("token", "KUBE_TOKEN"),
    ("proxy_url", "KUBE_PROXY_URL"),
];
const KUBECTL_VARIABLES: Variables = &[
    ("config_path", "KUBE_CONFIG"),
    ("config_path", "KUBECONFIG"),
    ("load_config_file", "KUBE_LOAD_CONFIG_FILE"),
];
const FLUX_VARIABLES: Variables = &[("config_path", "KUBE_CONFIG_PATH")];
const KUSTOMIZATION_VARIABLES: Variables = &[
    ("kubeconfig_path", "KUBECONFIG_PATH"),
    ("context", "KUBECONFIG_CONTEXT"),
];

const KUBECONFIG_ARGUMENTS: &[&str] = &[
    "config_path",
    "config_paths",
    "config_context",
    "config_context_cluster",
    "load_config_file",
];
const TRUST_ARGUMENTS: &[&str] = &["cluster_ca_certificate", "insecure", "tls_server_name"];
const USER_ARGUMENTS: &[&str] = &[
    "token",
    "client_certificate",
    "client_key",
    "username",
    "password",
    "exec",
    "config_context_auth_info",
];

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The scheme that a provider assumes for a host without one, if `insecure = true`.
#[derive(Clone, Copy, PartialEq)]
enum InsecureMeans {
    Http,
    Https,
}

pub fn resolve(
    r#type: &str,
    arguments: &ProviderArguments,
    connector: &Connector,
) -> Result<Settings, Unresolved> {
    let block = Block::new(arguments, &connector.context);
    match r#type {
        "kubernetes" => kubernetes(block, connector),
        "helm"
            if block
                .value("kubernetes")
                .is_some_and(|value| value.is_array()) =>
        {
            helm_2(block, connector)
        }
        "helm" => helm_3(block, connector),
        "kubectl" => kubectl(block, connector),
        "flux" => flux(block, connector),
        "kustomization" => kustomization(block, connector),
        "cilium" => super::cilium::resolve(&block, connector),
        _ if block.value("kubernetes").is_some() || block.is_unknown("kubernetes") => {
            user_declared(block.nested("kubernetes"), connector)
        }
        _ => user_declared(block, connector),
    }
}

fn kubernetes(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.with(KUBE_VARIABLES);
    let paths = kubeconfig_paths(&block, connector);
    overlay(&block, &paths, InsecureMeans::Http, connector)
}

/// Resolves a provider that has no resolver of its own as if it were the Kubernetes provider. Its
/// schema is not known, so it may work even if stagectl finds no host.
fn user_declared(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let settings = kubernetes(block, connector)?;
    if settings.host.is_none() {
        return Err(Unresolved::Unknown(
            "the provider has neither a `host` nor a `config_path` argument".to_owned(),
        ));
    }
    Ok(settings)
}

fn helm_2(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.nested("kubernetes").with(KUBE_VARIABLES);
    let paths = kubeconfig_paths(&block, connector);
    overlay(&block, &paths, InsecureMeans::Https, connector)
}

fn helm_3(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.nested("kubernetes").with(KUBE_VARIABLES);
    let mut paths = paths_variable(connector);
    if paths.is_empty() {
        if let Some(path) = block.text("config_path") {
            paths.push(path);
        }
        paths.extend(block.list("config_paths"));
    }
    overlay(&block, &paths, InsecureMeans::Https, connector)
}

fn kubectl(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.with(KUBECTL_VARIABLES).with(KUBE_VARIABLES);
    let has_exec = block.nested("exec").value("command").is_some() || block.is_unknown("exec");
    if has_exec || block.flag("load_config_file") == Some(false) {
        return overlay(&block, &[], InsecureMeans::Https, connector);
    }
    if block.value("config_path").is_some() || block.text("config_path").is_some() {
        let paths = kubeconfig_paths(&block, connector);
        return overlay(&block, &paths, InsecureMeans::Https, connector);
    }
    // The provider's default `config_path` takes precedence over `config_paths`. If that file is
    // missing, the provider ignores `host` as well.
    let paths = ["~/.kube/config".to_owned()];
    overlay(&block, &paths, InsecureMeans::Https, connector).map_err(|error| match error {
        Unresolved::Invalid(reason) => invalid(format!(
            "{reason} (this provider loads ~/.kube/config unless `load_config_file = false`)"
        )),
        unknown => unknown,
    })
}

fn flux(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.nested("kubernetes").with(FLUX_VARIABLES);
    let paths = kubeconfig_paths(&block, connector);
    overlay(&block, &paths, InsecureMeans::Https, connector)
}

fn kustomization(block: Block, connector: &Connector) -> Result<Settings, Unresolved> {
    let block = block.with(KUSTOMIZATION_VARIABLES);
    let all = [
        "kubeconfig_raw",
        "kubeconfig_path",
        "kubeconfig_incluster",
        "context",
    ];
    if let Some(argument) = block.first_unknown(&all) {
        return Err(Unresolved::Unknown(not_evaluated(&argument)));
    }
    if block.flag("kubeconfig_incluster") == Some(true) {
        return service_account(connector)
            .ok_or_else(|| invalid("`kubeconfig_incluster` is set, but this is not a pod"));
    }
    let (text, name) = match (block.text("kubeconfig_raw"), block.text("kubeconfig_path")) {
        (Some(text), _) => (text, "`kubeconfig_raw`".to_owned()),
        (None, Some(path)) => {
            let path = expand(&path, connector)?;
            let text = kubeconfig::text_at(&path, &connector.files)?;
            (text, path.display().to_string())
        }
        (None, None) => return Ok(Settings::default()),
    };
    let selection = Selection {
        context: block.text("context"),
        ..Selection::default()
    };
    // This provider hands client-go the text, so paths in it do not start from the file's folder.
    Kubeconfig::parse(&text, &name, connector.context.directory())?
        .select(&selection, connector.secrets())
}

/// Returns `config_path` if it is set, else `config_paths`, else `KUBE_CONFIG_PATHS`.
fn kubeconfig_paths(block: &Block, connector: &Connector) -> Vec<String> {
    match (block.text("config_path"), block.list("config_paths")) {
        (Some(path), _) => vec![path],
        (None, paths) if paths.is_empty() => paths_variable(connector),
        (None, paths) => paths,
    }
}

fn paths_variable(connector: &Connector) -> Vec<String> {
    let paths = connector.variable("KUBE_CONFIG_PATHS").into_iter();
    let paths = paths.flat_map(|paths| paths.split(':'));
    paths.map(str::to_owned).collect()
}

/// Loads the kubeconfig files and overrides them with the block's arguments, as client-go does.
fn overlay(
    block: &Block,
    paths: &[String],
    insecure_means: InsecureMeans,
    connector: &Connector,
) -> Result<Settings, Unresolved> {
    let user = user(block, connector);
    user.register(connector.secrets());

    let host = block.text("host");
    let unknown_file = block.first_unknown(KUBECONFIG_ARGUMENTS);
    let unknown_address = block.first_unknown(&["host", "proxy_url"]);
    if let Some(argument) = unknown_address {
        return Err(Unresolved::Unknown(not_evaluated(&argument)));
    }
    if host.is_none()
        && let Some(argument) = &unknown_file
    {
        return Err(Unresolved::Unknown(not_evaluated(argument)));
    }
    let mut settings = if paths.is_empty() || unknown_file.is_some() {
        Settings::default()
    } else {
        load(block, paths, connector)?
    };
    if host.is_none()
        && settings.host.is_none()
        && let Some(mut pod) = service_account(connector)
    {
        pod.user.token = user.token.or(pod.user.token);
        pod.unverifiable = block
            .first_unknown(&["token"])
            .as_deref()
            .map(not_evaluated);
        return Ok(pod);
    }

    let ca_certificate = block.text("cluster_ca_certificate");
    let insecure = block.flag("insecure") == Some(true);
    let unknown_trust = block.first_unknown(TRUST_ARGUMENTS);
    settings.trust_unknown =
        unknown_trust.is_some() || (unknown_file.is_some() && ca_certificate.is_none());
    let unknown = block.first_unknown(USER_ARGUMENTS);
    if let Some(argument) = unknown.or(unknown_trust).or(unknown_file) {
        settings.unverifiable = Some(not_evaluated(&argument));
    }

    let server_name = block.text("tls_server_name");
    if server_name.is_some() || host.is_some() {
        settings.server_name = server_name;
    }
    if let Some(host) = host {
        let certificates = ["cluster_ca_certificate", "client_certificate"];
        let is_https = if insecure {
            insecure_means == InsecureMeans::Https
        } else {
            ca_certificate.is_some()
                || user.certificate.is_some()
                || block.first_unknown(&certificates).is_some()
        };
        let needs_scheme = is_https && !host.contains("://");
        settings.host = Some(if needs_scheme {
            format!("https://{host}")
        } else {
            host
        });
    }
    if insecure || ca_certificate.is_some() {
        settings.insecure = insecure;
        settings.ca_certificate = ca_certificate;
    }
    // The providers pass `proxy_url` as a default, so a kubeconfig's own proxy wins.
    settings.proxy = settings.proxy.or(block.text("proxy_url"));
    settings.user = merge_users(user, settings.user);
    Ok(settings)
}

/// The block's credentials override the file's. Only a kubeconfig can ask for impersonation.
fn merge_users(from_block: User, from_file: User) -> User {
    User {
        token: from_block.token.or(from_file.token),
        username: from_block.username.or(from_file.username),
        password: from_block.password.or(from_file.password),
        certificate: from_block.certificate.or(from_file.certificate),
        key: from_block.key.or(from_file.key),
        exec: from_block.exec.or(from_file.exec),
        ..from_file
    }
}

fn user(block: &Block, connector: &Connector) -> User {
    let exec = block.nested("exec");
    let plugin = exec.text("command").map(|command| {
        let variables = exec.map("env").into_iter();
        let plugin = ExecPlugin {
            api_version: exec.text("api_version").unwrap_or_default(),
            command,
            args: Some(exec.list("args")),
            env: Some(
                variables
                    .map(|(name, value)| Variable { name, value })
                    .collect(),
            ),
            provide_cluster_info: false,
        };
        plugin.relative_to(connector.context.directory())
    });
    User {
        token: block.text("token"),
        username: block.text("username"),
        password: block.text("password"),
        certificate: block.text("client_certificate"),
        key: block.text("client_key"),
        exec: plugin,
        ..User::default()
    }
}

/// Loads and merges the files. A single file must exist, but of several, missing ones are skipped.
fn load(block: &Block, paths: &[String], connector: &Connector) -> Result<Settings, Unresolved> {
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| !path.is_empty()) {
        let path = expand(path, connector)?;
        if paths.len() == 1 || path.exists() || connector.files.get(&path).is_some() {
            merged.append(Kubeconfig::load(&path, &connector.files)?);
        }
    }
    let selection = Selection {
        context: block.text("config_context"),
        cluster: block.text("config_context_cluster"),
        user: block.text("config_context_auth_info"),
    };
    merged.select(&selection, connector.secrets())
}

pub fn expand(path: &str, connector: &Connector) -> Result<PathBuf, Unresolved> {
    let Ok(rest) = Path::new(path).strip_prefix("~") else {
        return Ok(connector.context.directory().join(path));
    };
    // Without `HOME`, a provider asks the system's user database, which stagectl does not.
    let home = connector.variable("HOME").ok_or_else(|| {
        Unresolved::Unknown(format!("{path} cannot be found, since HOME is not set"))
    })?;
    Ok(connector.context.directory().join(home).join(rest))
}

/// Returns the service account of the pod in which stagectl runs, if it runs in one. client-go
/// falls back to that when nothing names a server.
pub fn service_account(connector: &Connector) -> Option<Settings> {
    let host = connector.variable("KUBERNETES_SERVICE_HOST")?;
    let port = connector.variable("KUBERNETES_SERVICE_PORT")?;
    let read = |file| std::fs::read_to_string(Path::new(SERVICE_ACCOUNT).join(file)).ok();
    let user = User {
        token: Some(read("token")?),
        ..User::default()
    };
    user.register(connector.secrets());
    Some(Settings {
        host: Some(if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        }),
        ca_certificate: read("ca.crt"),
        user,
        ..Settings::default()
    })
}

pub fn not_evaluated(argument: &str) -> String {
    format!("`{argument}` cannot be evaluated outside Terraform")
}
