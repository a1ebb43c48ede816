//! Reads kubeconfigs, and selects a cluster and a user from them.
//!
//! kube's own reader is not used: its errors quote the file, credentials included. Nor are its
//! types, which refuse a whole file for the `config: null` that kubectl writes into any one user.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::DuplicateKeyPolicy;

use super::{Settings, User, invalid};
use crate::kubernetes::exec_plugin::ExecPlugin;
use crate::kubernetes::files::Files;
use crate::model::secrets::Secrets;
use crate::ports::cluster::Unresolved;

/// One file or several. The first that defines a name, or a current context, wins.
#[derive(Default)]
pub struct Kubeconfig(Vec<File>);

/// Overrides for the current context and its two halves.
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
    /// Where its relative paths start.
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
    pub fn load(path: &Path, files: &Files) -> Result<Self, Unresolved> {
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
        let current = self.0.iter().find_map(|file| set(&file.current_context));
        let context = self.find("context", &selection.context, current, |f| &f.contexts)?;
        let named_cluster = context.and_then(|(context, _)| set(&context.cluster));
        let named_user = context.and_then(|(context, _)| set(&context.user));

        let mut settings = Settings::default();
        if let Some((user, folder)) =
            self.find("user", &selection.user, named_user, |f| &f.users)?
        {
            secrets.add(user.client_key_data.as_deref().unwrap_or_default());
            settings.user = user.resolve(folder)?;
            settings.user.register(secrets);
            if user.auth_provider.is_some() {
                let reason = "the kubeconfig uses an `auth-provider`, which stagectl cannot run";
                settings.unverifiable = Some(reason.to_owned());
            }
        }
        let cluster = self.find("cluster", &selection.cluster, named_cluster, |f| {
            &f.clusters
        })?;
        if let Some((cluster, folder)) = cluster {
            settings.host = set(&cluster.server);
            settings.authority = data_or_file(
                "certificate-authority",
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
                folder,
            )?;
            settings.insecure = cluster.insecure_skip_tls_verify == Some(true);
            settings.server_name = set(&cluster.tls_server_name);
            settings.proxy = set(&cluster.proxy_url);
        }
        Ok(settings)
    }

    /// An entry and its file's folder. Only a name that was `required` has to exist.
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
            let named = entries.rfind(|named| set(&named.name) == name)?;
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
        let token = match (set(&self.token), set(&self.token_file)) {
            (None, Some(file)) => Some(read(&folder.join(file), "the tokenFile")?),
            (token, _) => token,
        };
        Ok(User {
            token,
            username: set(&self.username),
            password: set(&self.password),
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
            acts_as: set(&self.r#as),
            acts_as_groups: self.as_groups.clone().unwrap_or_default(),
        })
    }
}

/// Only the first document counts, the last of a repeated key wins, and an anchor may be used any
/// number of times. A file with nothing but comments gives None. The error completes a sentence
/// about the file, and quotes nothing of it.
pub fn parse_like_kubectl<T: DeserializeOwned>(mut content: &[u8]) -> Result<Option<T>, String> {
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

pub fn text_at(path: &Path, files: &Files) -> Result<String, Unresolved> {
    let given = files.get(path);
    given.map_or_else(|| read(path, "the kubeconfig"), Ok)
}

pub fn read(path: &Path, what: &str) -> Result<String, Unresolved> {
    std::fs::read_to_string(path)
        .map_err(|error| invalid(format!("cannot read {what} {}: {error}", path.display())))
}

fn set(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}

fn data_or_file(
    key: &str,
    data: &Option<String>,
    file: &Option<String>,
    folder: &Path,
) -> Result<Option<String>, Unresolved> {
    let Some(data) = set(data) else {
        let path = set(file).map(|file| folder.join(file));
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
