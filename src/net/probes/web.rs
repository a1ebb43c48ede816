//! Asks a server over HTTP, trusting it as its provider does.

use http::{Request, StatusCode};

use super::address::{self, Address};
use super::detour;
use super::settings::Settings;
use crate::kubernetes::{Url, proxy_from_environment};
use crate::net::transport::{Link, Transport, fault, read_body};
use crate::ports::cluster::{Fault, Layer, Unresolved};
use crate::project::catalog::servers::Server;

/// What rustls says of certificates that Go takes, such as a self-signed one that is marked as a CA.
const STRICTER_THAN_GO: [&str; 3] = [
    "CaUsedAsEndEntity",
    "UnsupportedCertVersion",
    "UnsupportedSignatureAlgorithm",
];

pub struct Site {
    link: Link,
    path: String,
    /// The provider has a client certificate or headers, without which the server may turn us away.
    lacks_admission: bool,
    unverifiable: Option<String>,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Site {
    pub fn new(
        written: &str,
        server: &Server,
        settings: &Settings<'_>,
    ) -> Result<Self, Unresolved> {
        let url = url(written, server, settings)?;
        let proxy = proxy_from_environment(&url, settings.connector)?;
        if proxy.is_some() && !server.follows_proxy {
            return Err(detour(&format!("{}_PROXY", url.scheme().to_uppercase())));
        }
        let address = Address::new(url.host(), url.port());
        let mut link = Link {
            url: format!("{}://{}", url.scheme(), address.shown),
            proxy,
            ..Link::default()
        };
        let mut unverifiable = None;
        if url.is_https()
            && let Err(reason) = trust(&mut link, server, settings)
        {
            link = link.unverified();
            unverifiable = Some(format!("the certificate was not checked: {reason}"));
        }
        let admission = settings.first_in_use(&server.admission);
        Ok(Self {
            link,
            path: path(&url, server, settings)?,
            lacks_admission: admission.is_some(),
            unverifiable: admission
                .map(|name| format!("the server was asked without `{name}`"))
                .or(unverifiable),
        })
    }

    pub fn endpoint(&self) -> &str {
        &self.link.url
    }

    pub fn unverifiable(&self) -> Option<&str> {
        self.unverifiable.as_deref()
    }

    /// Asks for the catalogue's path with `rest` after it. No answer means that the server is there,
    /// and wants what only the provider has.
    pub async fn get(&self, rest: &str) -> Result<Option<Answer>, Fault> {
        let path = format!("{}{rest}", self.path);
        let says = |fault: &Fault, words: &[&str]| {
            fault.layer == Layer::Tls && words.iter().any(|word| fault.detail.contains(word))
        };
        let answer = match get(&self.link, &path).await {
            Err(fault) if says(&fault, &STRICTER_THAN_GO) => {
                get(&self.link.unverified(), &path).await
            }
            answer => answer,
        };
        match answer {
            Err(fault) if self.lacks_admission && says(&fault, &["fatal alert"]) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Judges by the status alone. A refusal or a redirect to a login shows a server that works,
    /// while a 404 is how an ingress answers for a host that it does not serve yet.
    pub fn judge(&self, status: StatusCode) -> Result<(), Fault> {
        let is_missing = status == StatusCode::NOT_FOUND && !self.lacks_admission;
        match status.is_server_error() || is_missing {
            true => Err(self.not_ready(&format!("answers {status}"))),
            false => Ok(()),
        }
    }

    pub fn not_ready(&self, what: &str) -> Fault {
        fault(Layer::Api, format!("{} {what}", self.endpoint()))
    }
}

async fn get(link: &Link, path: &str) -> Result<Answer, Fault> {
    let request = Request::get(path).body(Vec::new());
    let request = request.map_err(|error| fault(Layer::Api, error))?;
    let response = Transport::new(link, None)?.send(request).await?;
    Ok(Answer {
        status: response.status(),
        body: read_body(response.into_body()).await?,
    })
}

fn url(written: &str, server: &Server, settings: &Settings<'_>) -> Result<Url, Unresolved> {
    let is_plain = settings.flag(&server.plain)? == Some(true);
    let is_https = settings.flag(&server.https)?;
    let scheme = match is_https.unwrap_or(server.https_by_default) && !is_plain {
        true => "https",
        false => "http",
    };
    let url = Url::parse(written, scheme, settings.connector.secrets());
    url.filter(Url::is_web).ok_or_else(address::unreadable)
}

fn path(url: &Url, server: &Server, settings: &Settings<'_>) -> Result<String, Unresolved> {
    let base = url.without_user().replacen(&url.origin(), "", 1);
    let mut path = format!("{base}/{}", server.path);
    for (name, part) in &server.parts {
        let text = settings.text(&part.from)?;
        path = path.replace(&format!("{{{name}}}"), text.as_ref().unwrap_or(&part.or));
    }
    let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
    let path = format!("/{}", segments.join("/"));
    match path.parse::<http::uri::PathAndQuery>() {
        Ok(_) => Ok(path),
        Err(_) => Err(address::unreadable()),
    }
}

/// Fails with the reason why the certificate cannot be checked as the provider would check it.
fn trust(link: &mut Link, server: &Server, settings: &Settings<'_>) -> Result<(), Unresolved> {
    let cannot = |reason: String| Err(Unresolved::Unknown(reason));
    let insecure = settings.flag(&server.insecure)?;
    link.insecure = insecure.unwrap_or(server.insecure_by_default);
    link.server_name = settings.text(&server.server_name)?;
    if link.insecure {
        return Ok(());
    }
    if let Some(name) = settings.first_in_use(&server.other_trust) {
        return cannot(format!("stagectl does not read `{name}`"));
    }
    link.authority = match settings.text(&server.authority)? {
        Some(file) if !file.contains("-----BEGIN") => match settings.connector.read(&file) {
            Ok(text) => Some(text),
            Err(error) => return cannot(format!("the CA's file cannot be read: {error}")),
        },
        text => text,
    };
    match link.supports(None) {
        true => Ok(()),
        false => cannot("stagectl cannot use the provider's CA".to_owned()),
    }
}
