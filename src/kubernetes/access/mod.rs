//! Resolves a provider block to a server and a user, as the provider and client-go would.

mod cilium;
mod export;
mod kubeconfig;
mod providers;
#[cfg(test)]
mod tests;

use secrecy::SecretString;

pub use self::export::cluster_entry;
pub use self::kubeconfig::parse_like_kubectl;
use super::Connector;
use super::exec_plugin::ExecPlugin;
use crate::model::secrets::Secrets;
use crate::net::proxy;
use crate::net::transport::{Endpoint, KeyPair};
use crate::net::url::Url;
use crate::ports::cluster::{ProviderArguments, Unresolved};

/// A cluster's API server and the user who calls it. It has no `Debug`, since it holds credentials.
pub struct Access {
    pub endpoint: Endpoint,
    /// This is empty whenever `unverifiable` is set, so that no credential can be sent.
    pub user: User,
    pub unverifiable: Option<String>,
    /// stagectl cannot evaluate or use the provider's TLS settings, so it does not verify the
    /// server, and the server's responses prove nothing.
    pub trust_unknown: bool,
}

#[derive(Clone, Default)]
pub struct User {
    pub token: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub exec: Option<ExecPlugin>,
    pub acts_as: Option<String>,
    pub acts_as_groups: Vec<String>,
}

/// The settings from a provider block or a kubeconfig, before they are validated.
#[derive(Default)]
struct Settings {
    host: Option<String>,
    ca_certificate: Option<String>,
    insecure: bool,
    server_name: Option<String>,
    proxy: Option<String>,
    user: User,
    unverifiable: Option<String>,
    trust_unknown: bool,
}

impl Access {
    pub fn of_provider(
        r#type: &str,
        arguments: &ProviderArguments,
        connector: &Connector,
    ) -> Result<Self, Unresolved> {
        providers::resolve(r#type, arguments, connector)?.check(connector)
    }

    pub fn of_kubeconfig(text: &str, connector: &Connector) -> Result<Self, Unresolved> {
        kubeconfig::Kubeconfig::parse(text, "the kubeconfig", connector.context.directory())?
            .select(&kubeconfig::Selection::default(), connector.secrets())?
            .check(connector)
    }

    /// `token` is the user's own, or the one that has replaced it.
    pub fn kubeconfig(&self, token: Option<String>) -> SecretString {
        let user = User {
            token,
            ..self.user.clone()
        };
        export::kubeconfig(&self.endpoint, &user).into()
    }
}

impl User {
    pub fn key_pair(&self) -> Option<KeyPair> {
        Some(KeyPair {
            certificate: self.certificate.clone()?,
            key: self.key.clone()?,
        })
    }

    pub fn has_static_credentials(&self) -> bool {
        self.token.is_some() || self.username.is_some() || self.certificate.is_some()
    }

    fn register(&self, secrets: &Secrets) {
        let exec = self.exec.iter().flat_map(ExecPlugin::secrets);
        let own = [&self.token, &self.password, &self.key];
        let own = own.into_iter().filter_map(Option::as_deref);
        for secret in own.chain(exec) {
            secrets.add(secret);
        }
    }

    fn check(&self) -> Result<(), Unresolved> {
        if self.token.is_some() && (self.username.is_some() || self.password.is_some()) {
            return Err(invalid(
                "both a token and a username or password are set; keep one",
            ));
        }
        match (&self.certificate, &self.key) {
            (None, _) => Ok(()),
            (Some(_), None) => Err(invalid("a client certificate is set without its key")),
            (Some(certificate), Some(key)) => {
                require_pem(certificate, "CERTIFICATE", "the client certificate")?;
                require_pem(key, "PRIVATE KEY", "the client key")
            }
        }
    }
}

impl Settings {
    fn check(mut self, connector: &Connector) -> Result<Access, Unresolved> {
        let endpoint = self.endpoint(connector)?;
        if !endpoint.is_https() {
            self.trust_unknown = false;
            self.unverifiable =
                Some("the host is plain HTTP, over which no credentials are sent".to_owned());
        }
        if self.unverifiable.is_none() {
            self.user.check()?;
        }
        // Go accepts more than rustls does, such as X.509 v1 and P-521. The provider may well work.
        if endpoint.ca_certificate.is_some() && !endpoint.supports(None) {
            self.trust_unknown = true;
            self.unverifiable = Some("stagectl cannot use this CA certificate".to_owned());
        }
        if let (None, Some(pair)) = (&self.unverifiable, self.user.key_pair())
            && !endpoint.unverified().supports(Some(&pair))
        {
            let reason = "the client certificate and key do not match, or are of a kind that \
                          stagectl cannot use";
            self.unverifiable = Some(reason.to_owned());
        }
        if self.unverifiable.is_some() {
            self.user = User::default();
        }
        // client-go runs no plugin when it has other credentials.
        if self.user.has_static_credentials() {
            self.user.exec = None;
        }
        Ok(Access {
            endpoint,
            user: self.user,
            unverifiable: self.unverifiable,
            trust_unknown: self.trust_unknown,
        })
    }

    fn endpoint(&self, connector: &Connector) -> Result<Endpoint, Unresolved> {
        let host = self.host.as_ref().ok_or_else(|| {
            invalid(
                "no host is set and no kubeconfig names one, so the provider would dial localhost",
            )
        })?;
        let url = Url::parse(host, "http", connector.secrets())
            .filter(Url::is_web)
            .ok_or_else(|| invalid("the host is neither a URL nor a host:port pair"))?;
        let proxy = match &self.proxy {
            Some(proxy) => Some(proxy::parse(proxy, "the proxy URL", connector.secrets())?),
            None => proxy::from_environment(&url, &connector.context)?,
        };
        let mut endpoint = Endpoint {
            url: url.without_user().trim_end_matches('/').to_owned(),
            proxy,
            ..Endpoint::default()
        };
        if url.is_https() {
            if let Some(ca_certificate) = &self.ca_certificate {
                require_pem(
                    ca_certificate,
                    "CERTIFICATE",
                    "the cluster's CA certificate",
                )?;
                if self.insecure {
                    return Err(invalid(
                        "both a CA certificate and `insecure` are set; keep one",
                    ));
                }
            }
            endpoint.ca_certificate.clone_from(&self.ca_certificate);
            endpoint.insecure = self.insecure;
            endpoint.server_name.clone_from(&self.server_name);
        }
        Ok(endpoint)
    }
}

fn require_pem(text: &str, tag: &str, what: &str) -> Result<(), Unresolved> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    if blocks.iter().any(|block| block.tag().ends_with(tag)) {
        return Ok(());
    }
    Err(invalid(format!(
        "{what} is not PEM; a value that a cloud returns often needs base64decode()"
    )))
}

fn invalid(reason: impl Into<String>) -> Unresolved {
    Unresolved::Invalid(reason.into())
}
