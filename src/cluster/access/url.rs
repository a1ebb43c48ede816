//! URLs as people write them: perhaps without a scheme, perhaps with a password.

use http::Uri;
use percent_encoding::percent_decode_str;

use crate::model::secrets::Secrets;

/// Always has a scheme and a host.
#[derive(Clone)]
pub struct Url(Uri);

impl Url {
    pub fn parse(text: &str, default_scheme: &str, secrets: &Secrets) -> Option<Self> {
        let text = text.trim();
        let uri: Uri = if text.contains("://") {
            text.parse().ok()?
        } else {
            format!("{default_scheme}://{text}").parse().ok()?
        };
        let url = Self(uri);
        if let Some((_, password)) = url.user_info().and_then(|info| info.split_once(':')) {
            secrets.add(password);
            secrets.add(&decode(password));
        }
        // `Uri` takes a port that is no number for none, which would dial the default one.
        let port = url.address().strip_prefix(url.0.host()?)?;
        let port_is_valid = port.is_empty() || url.0.port_u16().is_some();
        (port_is_valid && !url.host().is_empty()).then_some(url)
    }

    pub fn uri(&self) -> &Uri {
        &self.0
    }

    pub fn scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or_default()
    }

    pub fn is_https(&self) -> bool {
        self.scheme() == "https"
    }

    pub fn is_web(&self) -> bool {
        matches!(self.scheme(), "http" | "https")
    }

    /// An IPv6 address comes without its brackets.
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(match self.scheme() {
            "https" => 443,
            "http" => 80,
            _ => 1080,
        })
    }

    /// The username and the password.
    pub fn user(&self) -> Option<(String, String)> {
        let info = self.user_info()?;
        let (name, password) = info.split_once(':').unwrap_or((info, ""));
        Some((decode(name), decode(password)))
    }

    /// Scheme, host and port: safe to show.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.address())
    }

    pub fn without_user(&self) -> String {
        format!("{}{}", self.origin(), self.0.path())
    }

    fn authority(&self) -> &str {
        self.0.authority().map_or("", |whole| whole.as_str())
    }

    fn address(&self) -> &str {
        self.authority().rsplit('@').next().unwrap_or_default()
    }

    fn user_info(&self) -> Option<&str> {
        Some(self.authority().rsplit_once('@')?.0)
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
