//! Reads kubeconfigs, and selects a cluster and a user from them.
//!
//! The kube crate's reader is not used, because its errors quote the file, credentials included.
//! Its types are not used either, because they refuse a whole file if one user has the `config:
//! null` that kubectl writes.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::DuplicateKeyPolicy;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{Settings, User, invalid};
use crate::kubernetes::exec_plugin::ExecPlugin;
use crate::kubernetes::files::KubeconfigOverrides;
use crate::model::secrets::Secrets;
use crate::ports::cluster::Unresolved;

/// One or more merged files. The first file that defines a name or a current context wins.
#[derive(Default)]
pub struct Kubeconfig(Vec<File>);

/// Overrides for the current context, and for that context's cluster and user.
#[derive(Default)]
pub struct Selection {
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<AuthInfo>>>,
    /// The folder from which the file's relative paths start.
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Deserialize)]
struct Named<T> {
    name: Option<String>,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    entry: Option<T>,
}

#[derive(Deserialize)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: Option<String>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
    tls_server_name: Option<String>,
    proxy_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct AuthInfo {
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<String>,
    username: Option<String>,
    password: Option<String>,
    client_certificate: Option<String>,
    client_certificate_data: Option<String>,
    client_key: Option<String>,
    client_key_data: Option<String>,
    exec: Option<ExecPlugin>,
    auth_provider: Option<IgnoredAny>,
    r#as: Option<String>,
    as_groups: Option<Vec<String>>,
}

impl Kubeconfig {
    pub fn load(path: &Path, files: &KubeconfigOverrides) -> Result<Self, Unresolved> {
        let text = text_at(path, files)?;
        let folder = path.parent().unwrap_or(path);
        Self::parse(&text, &path.display().to_string(), folder)
    }

    pub fn parse(text: &str, name: &str, folder: &Path) -> Result<Self, Unresolved> {
        let file: Option<File> = parse_like_kubectl(text.as_bytes())
            .map_err(|reason| invalid(format!("{name} {reason}")))?;
        let mut file = file.unwrap_or_default();
        file.folder = folder.to_owned();
        Ok(Self(vec![file]))
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn select(&self, selection: &Selection, secrets: &Secrets) -> Result<Settings, Unresolved> {
        let current = self
            .0
            .iter()
            .find_map(|file| non_empty(&file.current_context));
        let context = self.find("context", &selection.context, current, |file| {
            &file.contexts
        })?;
        let named_cluster = context.and_then(|(context, _)| non_empty(&context.cluster));
        let named_user = context.and_then(|(context, _)| non_empty(&context.user));

        let mut settings = Settings::default();
        if let Some((user, folder)) =
            self.find("user", &selection.user, named_user, |file| &file.users)?
        {
            secrets.add(user.client_key_data.as_deref().unwrap_or_default());
            settings.user = user.resolve(folder)?;
            settings.user.register(secrets);
            if user.auth_provider.is_some() {
                let reason = "the kubeconfig uses an `auth-provider`, which stagectl cannot run";
                settings.unverifiable = Some(reason.to_owned());
            }
        }
        let cluster = self.find("cluster", &selection.cluster, named_cluster, |file| {
            &file.clusters
        })?;
        if let Some((cluster, folder)) = cluster {
            settings.host = non_empty(&cluster.server);
            settings.ca_certificate = data_or_file(
                "certificate-authority",
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
                folder,
            )?;
            settings.insecure = cluster.insecure_skip_tls_verify == Some(true);
            settings.server_name = non_empty(&cluster.tls_server_name);
            settings.proxy = non_empty(&cluster.proxy_url);
        }
        Ok(settings)
    }

    /// Returns the entry named `required`, or else `otherwise`, with the folder of its file. A
    /// missing entry is an error only if it was `required`.
    fn find<T>(
        &self,
        what: &str,
        required: &Option<String>,
        otherwise: Option<String>,
        entries: fn(&File) -> &Option<Vec<Named<T>>>,
    ) -> Result<Option<(&T, &Path)>, Unresolved> {
        let name = required.clone().or(otherwise);
        let found = self.0.iter().find_map(|file| {
            let mut entries = entries(file).iter().flatten();
            let named = entries.rfind(|named| non_empty(&named.name) == name)?;
            Some((named.entry.as_ref(), file.folder.as_path()))
        });
        match (found, required) {
            (None, Some(name)) => Err(invalid(format!("the kubeconfig has no {what} `{name}`"))),
            _ => Ok(found.and_then(|(entry, folder)| Some((entry?, folder)))),
        }
    }
}

impl AuthInfo {
    fn resolve(&self, folder: &Path) -> Result<User, Unresolved> {
        let token = match (non_empty(&self.token), non_empty(&self.token_file)) {
            (None, Some(file)) => Some(read(&folder.join(file), "the tokenFile")?),
            (token, _) => token,
        };
        Ok(User {
            token,
            username: non_empty(&self.username),
            password: non_empty(&self.password),
            certificate: data_or_file(
                "client-certificate",
                &self.client_certificate_data,
                &self.client_certificate,
                folder,
            )?,
            key: data_or_file(
                "client-key",
                &self.client_key_data,
                &self.client_key,
                folder,
            )?,
            exec: self.exec.clone().map(|exec| exec.relative_to(folder)),
            acts_as: non_empty(&self.r#as),
            acts_as_groups: self.as_groups.clone().unwrap_or_default(),
        })
    }
}

/// Parses YAML as kubectl does: only the first document counts, the last of a repeated key wins,
/// and an anchor may be used any number of times. A file with nothing but comments gives `None`.
/// The error is meant to follow the file's name, and never quotes the content.
pub fn parse_like_kubectl<T: DeserializeOwned>(content: &[u8]) -> Result<Option<T>, String> {
    let quoted = std::str::from_utf8(content).map(quote_strings);
    let mut content = quoted.as_ref().map_or(content, String::as_bytes);
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let first = serde_saphyr::read_with_options(&mut content, options).next();
    first.transpose().map_err(|error| match error.location() {
        Some(place) => format!("is not valid kubeconfig YAML (line {})", place.line()),
        None => "is not valid kubeconfig YAML".to_owned(),
    })
}

/// Puts quotes around each scalar that is a string for kubectl, but not for our parser. It stops at
/// a syntax error, which the caller then finds too.
fn quote_strings(yaml: &str) -> String {
    let yaml = yaml.trim_start_matches('\u{feff}');
    let mut quoted = String::new();
    let mut done = 0;
    for (event, span) in Parser::new_from_str(yaml).map_while(Result::ok) {
        if let Event::Scalar(text, ScalarStyle::Plain, _, None) = event
            && is_string_only_for_kubectl(&text)
            && let Some(range) = span.byte_range()
            && yaml.get(range.clone()) == Some(&*text)
        {
            quoted += &format!("{}'{text}'", &yaml[done..range.start]);
            done = range.end;
        }
    }
    quoted + &yaml[done..]
}

/// Go's parser takes a keyword only in lower, title or upper case. It takes a number that overflows
/// for a string, such as the short commit hash `12e4567`.
fn is_string_only_for_kubectl(text: &str) -> bool {
    const KEYWORDS: [&str; 7] = ["true", "false", "yes", "no", "on", "off", "null"];
    let lower = text.to_ascii_lowercase();
    if KEYWORDS.contains(&lower.as_str()) {
        return text[1..] != lower[1..] && text != text.to_ascii_uppercase();
    }
    text.replace('_', "").parse().is_ok_and(f64::is_infinite)
}

pub fn text_at(path: &Path, files: &KubeconfigOverrides) -> Result<String, Unresolved> {
    let given = files.get(path);
    given.map_or_else(|| read(path, "the kubeconfig"), Ok)
}

pub fn read(path: &Path, what: &str) -> Result<String, Unresolved> {
    std::fs::read_to_string(path)
        .map_err(|error| invalid(format!("cannot read {what} {}: {error}", path.display())))
}

fn non_empty(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}

fn data_or_file(
    key: &str,
    data: &Option<String>,
    file: &Option<String>,
    folder: &Path,
) -> Result<Option<String>, Unresolved> {
    let Some(data) = non_empty(data) else {
        let path = non_empty(file).map(|file| folder.join(file));
        return path.map(|path| read(&path, key)).transpose();
    };
    let data: String = data.split_whitespace().collect();
    match BASE64_STANDARD.decode(data) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(_) => Err(invalid(format!(
            "the kubeconfig's {key}-data is not base64"
        ))),
    }
}
