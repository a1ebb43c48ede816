//! Sends an HTTP request. If that fails, the fault names the layer: DNS, TCP, TLS or the API.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Request, Response, Uri};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::url::Url;
use crate::model::secrets::Secrets;
use crate::ports::cluster::{Fault, Layer};

/// The time limit for DNS, TCP and TLS together.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The time limit for DNS or TCP alone.
const LAYER_LIMIT: Duration = Duration::from_secs(5);
/// The time limit for a response's headers, and again for its body.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The words with which hyper, the kernel and the C libraries' resolvers report a time-out.
const TIMEOUT_MESSAGES: [&str; 4] = [
    "deadline has elapsed",
    "timed out",
    "temporary failure in name resolution",
    "lookup address information: try again",
];

/// A server's URL, and the TLS and proxy settings for connecting to it.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// If this has a path, that is put before the path of each request.
    pub url: String,
    /// The CA certificates in PEM. Without them, the system's root certificates are used.
    pub ca_certificate: Option<String>,
    pub insecure: bool,
    pub server_name: Option<String>,
    pub proxy: Option<Url>,
}

/// A client certificate and its key, both in PEM.
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

impl Endpoint {
    pub fn is_https(&self) -> bool {
        self.url.starts_with("https:")
    }

    pub fn unverified(&self) -> Self {
        Self {
            ca_certificate: None,
            insecure: true,
            server_name: None,
            ..self.clone()
        }
    }

    /// Returns each CA certificate in DER.
    pub fn ca_certificates(&self) -> Vec<Vec<u8>> {
        let blocks = pem::parse_many(self.ca_certificate.as_deref().unwrap_or_default());
        let blocks = blocks.unwrap_or_default().into_iter();
        let certificates = blocks.filter(|block| block.tag() == "CERTIFICATE");
        certificates.map(pem::Pem::into_contents).collect()
    }

    /// Whether the TLS library can use these certificates.
    pub fn supports(&self, key_pair: Option<&KeyPair>) -> bool {
        let config = self.config(key_pair);
        config.is_ok_and(|config| config.rustls_client_config().is_ok())
    }

    fn config(&self, key_pair: Option<&KeyPair>) -> Result<Config, Fault> {
        let url: Uri = self.url.parse().map_err(|error| fault(Layer::Dns, error))?;
        let is_plain = url.scheme_str() == Some("http");
        let mut config = Config::new(url);
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_LIMIT);
        config.accept_invalid_certs = self.insecure;
        config.tls_server_name.clone_from(&self.server_name);
        let proxy = self
            .proxy
            .as_ref()
            .map(|url| url.with_password().parse::<Uri>());
        config.proxy_url = proxy
            .transpose()
            .map_err(|error| fault(Layer::Dns, error))?;
        if self.ca_certificate.is_some() {
            config.root_cert = Some(self.ca_certificates());
        } else if self.insecure || (is_plain && self.proxy.is_none()) {
            // Otherwise kube loads the system's roots, and fails in an image that has none.
            config.root_cert = Some(Vec::new());
        }
        if let Some(pair) = key_pair {
            let user = &mut config.auth_info;
            user.client_certificate_data = Some(BASE64_STANDARD.encode(&pair.certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(&pair.key).into());
        }
        Ok(config)
    }
}

pub struct Transport {
    client: Client,
    /// The proxy if there is one, else the server.
    first_hop: Url,
    is_proxied: bool,
}

impl Transport {
    pub fn new(endpoint: &Endpoint, key_pair: Option<&KeyPair>) -> Result<Self, Fault> {
        let client = Client::try_from(endpoint.config(key_pair)?);
        let server = Url::parse(&endpoint.url, "https", &Secrets::default());
        let first_hop = endpoint.proxy.clone().or(server);
        Ok(Self {
            client: client.map_err(|error| fault(Layer::Tls, error))?,
            first_hop: first_hop.ok_or_else(|| fault(Layer::Dns, "the URL has no host"))?,
            is_proxied: endpoint.proxy.is_some(),
        })
    }

    /// Returns as soon as the response's headers have arrived, whatever its status.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Body>, Fault> {
        let answer = self.client.send(request.map(Body::from));
        match timeout(ANSWER_LIMIT, answer).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(self.diagnose(&error).await),
            Err(_) => Err(timed_out(
                Layer::Api,
                &self.first_hop.origin(),
                ANSWER_LIMIT,
            )),
        }
    }

    /// Finds the layer that failed. hyper's connection errors are private types, so only their
    /// messages tell them apart.
    async fn diagnose(&self, error: &(dyn Error + 'static)) -> Fault {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        let mentions = |words: &str| causes.iter().any(|cause| cause.contains(words));
        let cause = causes.last().map_or("", String::as_str);
        let hop = &self.first_hop;
        let place = if self.is_proxied {
            format!("through the proxy {}", hop.origin())
        } else {
            hop.origin()
        };
        let layer = if mentions("dns error") || mentions("invalid dns name") {
            Layer::Dns
        } else if mentions("tcp connect error") {
            Layer::Tcp
        } else if mentions("fatal alert") {
            // Under TLS 1.3 a client certificate is refused after the handshake.
            Layer::Tls
        } else if !mentions("(Connect)") {
            Layer::Tcp
        } else if mentions("deadline has elapsed") || mentions("SOCKS error") {
            // These errors do not say which layer failed, so try DNS and TCP separately.
            if let Err(fault) = reach(hop.host(), hop.port()).await {
                return fault;
            }
            if self.is_proxied {
                Layer::Tcp
            } else {
                Layer::Tls
            }
        } else if mentions("tunnel error") {
            Layer::Tcp
        } else {
            Layer::Tls
        };
        failure(layer, &place, cause)
    }
}

pub async fn read_body(body: Body) -> Result<Vec<u8>, Fault> {
    match timeout(ANSWER_LIMIT, body.collect_bytes()).await {
        Ok(Ok(bytes)) => Ok(bytes.into()),
        Ok(Err(error)) => Err(failure(Layer::Tcp, "the answer broke off", error)),
        Err(_) => Err(timed_out(Layer::Api, "the server", ANSWER_LIMIT)),
    }
}

pub async fn reach(host: &str, port: u16) -> Result<(), Fault> {
    connect(host, port).await.map(drop)
}

/// Resolves a name and opens a TCP connection to one of its addresses.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, Fault> {
    let addresses = timeout(LAYER_LIMIT, lookup_host((host, port)))
        .await
        .map_err(|_| timed_out(Layer::Dns, host, LAYER_LIMIT))?
        .map_err(|error| failure(Layer::Dns, host, error))?;
    let attempts: Vec<_> = addresses.map(TcpStream::connect).map(Box::pin).collect();
    if attempts.is_empty() {
        return Err(fault(Layer::Dns, format!("{host} has no address")));
    }
    let place = format!("{host} port {port}");
    match timeout(LAYER_LIMIT, futures::future::select_ok(attempts)).await {
        Ok(Ok((stream, _))) => Ok(stream),
        Ok(Err(error)) => Err(failure(Layer::Tcp, &place, error)),
        Err(_) => Err(timed_out(Layer::Tcp, &place, LAYER_LIMIT)),
    }
}

pub fn basic(username: &str, password: &str) -> String {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    format!("Basic {encoded}")
}

/// A header value that no log shows.
pub fn sensitive(value: &str) -> Result<HeaderValue, Fault> {
    let mut header = HeaderValue::from_str(value).map_err(|_| {
        let problem = "the credentials hold characters that HTTP cannot carry";
        fault(Layer::Unauthorized, problem)
    })?;
    header.set_sensitive(true);
    Ok(header)
}

pub fn fault(layer: Layer, detail: impl ToString) -> Fault {
    let detail = detail.to_string();
    Fault { layer, detail }
}

/// Makes a fault of this layer, or of [`Layer::Timeout`] if the cause is a time-out.
fn failure(layer: Layer, place: &str, cause: impl ToString) -> Fault {
    let cause = cause.to_string();
    let lower = cause.to_lowercase();
    if !TIMEOUT_MESSAGES.iter().any(|words| lower.contains(words)) {
        return fault(layer, format!("{place}: {cause}"));
    }
    let cause = cause.replace("deadline has elapsed", "no answer in time");
    fault(Layer::Timeout, format!("{layer}: {place}: {cause}"))
}

pub fn timed_out(layer: Layer, place: &str, limit: Duration) -> Fault {
    let seconds = limit.as_secs();
    let detail = format!("{layer}: {place}: no answer within {seconds} s");
    fault(Layer::Timeout, detail)
}

#[cfg(test)]
mod tests {
    use std::io;

    use nix::errno::Errno;

    use super::*;

    #[test]
    fn no_answer_is_a_time_out_at_any_layer_and_a_refusal_is_not() {
        let system = |errno| io::Error::from(errno).to_string();
        let lookup = |reason| format!("failed to lookup address information: {reason}");
        for (layer, cause, expected) in [
            (Layer::Tcp, system(Errno::ETIMEDOUT), Layer::Timeout),
            (Layer::Tcp, system(Errno::ECONNREFUSED), Layer::Tcp),
            (
                Layer::Dns,
                lookup("Temporary failure in name resolution"),
                Layer::Timeout,
            ),
            (Layer::Dns, lookup("Name or service not known"), Layer::Dns),
        ] {
            let fault = failure(layer, "there", &cause);
            assert_eq!(fault.layer, expected, "{cause}");
            assert_eq!(fault.to_string(), format!("{layer}: there: {cause}"));
        }
    }
}
