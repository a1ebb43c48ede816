//! Brings the many spellings of a server's address into one form, and drops its credentials.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::model::Environment;

/// The address of an `http` backend.
pub struct HttpAddress {
    pub server: String,
    /// The project's number or path, if the address has the form of a GitLab-managed state's.
    pub gitlab_project: Option<String>,
    /// The URL's path. For a GitLab-managed state, this is only the state's name.
    pub path: String,
    pub query: String,
}

impl HttpAddress {
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let in_projects = url.path().split_once("/api/v4/projects/");
        let managed = in_projects.and_then(|(_, rest)| rest.split_once("/terraform/state/"));
        Some(Self {
            server: host_and_port(text)?,
            gitlab_project: managed.map(|(project, _)| decode(project)),
            path: decode(managed.map_or(url.path(), |(_, name)| name)),
            query: decode(url.query().unwrap_or_default()),
        })
    }
}

/// What a connection string chooses, together with the variables of PostgreSQL's clients.
pub struct PostgresConnection {
    pub server: Option<String>,
    pub database: Option<String>,
}

impl PostgresConnection {
    /// Takes a URL, or pairs such as `host=db dbname=states`.
    pub fn parse(text: &str, environment: &Environment) -> Option<Self> {
        let mut given = BTreeMap::new();
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            let url = Url::parse(text).ok()?;
            let port = url.port().map(|port| port.to_string());
            for (name, value) in [
                ("host", url.host_str().unwrap_or_default()),
                ("port", port.as_deref().unwrap_or_default()),
                ("user", url.username()),
                ("dbname", url.path().trim_start_matches('/')),
            ] {
                given.insert(name.to_owned(), decode(value));
            }
            given.extend(url.query_pairs().into_owned());
        } else {
            for pair in shlex::split(text)? {
                let (name, value) = pair.split_once('=')?;
                given.insert(name.to_owned(), value.to_owned());
            }
        }
        let get = |name: &str, variable: &str| {
            let values = [given.get(name), environment.get(variable)];
            values.into_iter().flatten().find(|text| !text.is_empty())
        };
        if get("service", "PGSERVICE").is_some() {
            return None;
        }
        let port = get("port", "PGPORT").map_or("5432", String::as_str);
        let database = get("dbname", "PGDATABASE").or(get("user", "PGUSER"));
        Some(Self {
            server: get("host", "PGHOST").map(|host| format!("{}:{port}", plain_host(host))),
            database: database.cloned(),
        })
    }
}

/// The server in an address. The scheme is ignored, since one server usually answers on both port
/// 80 and port 443.
pub fn host_and_port(address: &str) -> Option<String> {
    let without_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("https://{without_scheme}")).ok()?;
    let host = plain_host(url.host_str()?);
    match url.port() {
        None | Some(80) => Some(host),
        Some(port) => Some(format!("{host}:{port}")),
    }
}

/// The labels before the registered domain. The rest is dropped, so that `example.dev` does not
/// seem to name the environment `dev`.
pub fn subdomains(server: &str) -> &str {
    let mut labels = server.rsplitn(3, '.');
    match (labels.next(), labels.next(), labels.next()) {
        (_, _, Some(subdomains)) => subdomains,
        (_, Some(name), None) => name,
        _ => server,
    }
}

fn plain_host(host: &str) -> String {
    let host = host.trim_end_matches('.').to_lowercase();
    match host.as_str() {
        "127.0.0.1" | "[::1]" | "::1" => "localhost".to_owned(),
        _ => host,
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
