//! Parses URLs as people write them, perhaps without a scheme or with a password.

use percent_encoding::percent_decode_str;
use url::Position;

use crate::model::secrets::Secrets;

const SOCKS_PORT: u16 = 1080;

/// A URL that has a host. It has no `Debug` or `Display`, since it may hold a password.
#[derive(Clone)]
pub struct Url(url::Url);

impl Url {
    pub fn parse(text: &str, default_scheme: &str, secrets: &Secrets) -> Option<Self> {
        let parsed = match text.trim() {
            text if text.contains("://") => url::Url::parse(text),
            text => url::Url::parse(&format!("{default_scheme}://{text}")),
        };
        let url = parsed.ok().filter(url::Url::has_host)?;
        if let Some(password) = url.password() {
            secrets.add(password);
            secrets.add(&decode(password));
        }
        Some(Self(url))
    }

    pub fn with_password(&self) -> &str {
        self.0.as_str()
    }

    pub fn scheme(&self) -> &str {
        self.0.scheme()
    }

    pub fn is_https(&self) -> bool {
        self.scheme() == "https"
    }

    pub fn is_web(&self) -> bool {
        matches!(self.scheme(), "http" | "https")
    }

    /// An IPv6 address comes without its brackets.
    pub fn host(&self) -> &str {
        self.0
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
    }

    /// Whether the URL has a port, or a scheme with a default port such as `https`.
    pub fn has_port(&self) -> bool {
        self.0.port_or_known_default().is_some()
    }

    pub fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or(SOCKS_PORT)
    }

    /// The username and the password.
    pub fn user(&self) -> Option<(String, String)> {
        let name = self.0.username();
        let password = self.0.password();
        (!name.is_empty() || password.is_some())
            .then(|| (decode(name), decode(password.unwrap_or_default())))
    }

    /// The scheme, host and port, which are safe to show.
    pub fn origin(&self) -> String {
        let address = &self.0[Position::BeforeHost..Position::AfterPort];
        format!("{}://{address}", self.scheme())
    }

    pub fn without_user(&self) -> String {
        self.origin() + self.0.path()
    }

    pub fn path_and_query(&self) -> &str {
        &self.0[Position::BeforePath..Position::AfterQuery]
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    #[test]
    fn a_url_is_normalized_and_shown_without_its_user() {
        for (text, expected) in [
            (
                " HTTPS://Api.Example:443/a b ",
                Some("https://api.example/a%20b"),
            ),
            (
                "me:p%40ss@[FD00:0::1]:6443",
                Some("https://[fd00::1]:6443/"),
            ),
            ("bücher.example", Some("https://xn--bcher-kva.example/")),
            ("socks5://p", Some("socks5://p")),
            ("h:port", None),
            ("tcp://", None),
        ] {
            let url = Url::parse(text, "https", &Secrets::default());
            assert_eq!(url.map(|url| url.without_user()).as_deref(), expected);
        }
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
}
