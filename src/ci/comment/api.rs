//! Sends JSON to a vendor's API. The token goes to that one server: no redirect is followed.

use std::path::PathBuf;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LINK, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use serde_json::Value;

use super::{malformed, required};
use crate::model::Environment;
use crate::model::problem::{Problem, Result};
use crate::model::secrets::Secrets;
use crate::net::context::ClientContext;
use crate::net::proxy;
use crate::net::transport::{Endpoint, Transport, read_body, sensitive};
use crate::net::url::Url;
use crate::ports::cluster::{Fault, Layer};

/// GitHub refuses a request without a user agent.
const AGENT: &str = concat!("stagectl/", env!("CARGO_PKG_VERSION"));
/// How long GitHub asks clients to wait after a rate limit that has no `Retry-After`.
const RATE_LIMIT_DELAY: Duration = Duration::from_mins(1);

pub struct VendorApi {
    transport: Transport,
    /// The path of the API's address, without a slash at its end.
    root: String,
    authorization: HeaderValue,
}

pub struct ApiResponse {
    pub body: Value,
    pub has_next_page: bool,
}

pub enum Failure {
    Unreachable(Fault),
    Status {
        status: StatusCode,
        message: String,
        /// The server wants no request for this long.
        wait: Option<Duration>,
    },
    /// The response had an unexpected form, which this text describes.
    Unexpected(&'static str),
}

impl VendorApi {
    /// `variable` holds the API's address.
    pub fn new(
        environment: &Environment,
        variable: &str,
        token: &str,
        secrets: &Secrets,
    ) -> Result<Self> {
        let url = Url::parse(required(environment, variable)?, "https", secrets);
        let url = url
            .filter(Url::is_web)
            .ok_or_else(|| malformed(variable, "a web address"))?;
        let client_context =
            ClientContext::new(environment.clone(), PathBuf::new(), secrets.clone());
        let endpoint = Endpoint {
            url: url.origin(),
            proxy: proxy::from_environment(&url, &client_context)
                .map_err(|error| Problem::usage(error.to_string()))?,
            ..Endpoint::default()
        };
        let unusable = |fault| Problem::failed(format!("cannot ask {}: {fault}", endpoint.url));
        let root = url.without_user().replacen(&endpoint.url, "", 1);
        Ok(Self {
            transport: Transport::new(&endpoint, None).map_err(unusable)?,
            root: root.trim_end_matches('/').to_owned(),
            authorization: sensitive(&format!("Bearer {token}")).map_err(unusable)?,
        })
    }

    /// Turns a path within the API into a path on the server.
    pub fn path(&self, within: &str) -> String {
        format!("{}{within}", self.root)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<ApiResponse, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(AUTHORIZATION, self.authorization.clone())
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(|_| Failure::Unexpected("an address that HTTP cannot carry"))?;
        let response = self.transport.send(request).await;
        let (head, body) = response.map_err(Failure::Unreachable)?.into_parts();
        let body = read_body(body).await.map_err(Failure::Unreachable)?;
        let body = serde_json::from_slice::<Value>(&body);
        if !head.status.is_success() {
            let message = message(&body.unwrap_or_default());
            return Err(Failure::Status {
                status: head.status,
                wait: wait(&head.headers, &message),
                message,
            });
        }
        let mut links = head
            .headers
            .get_all(LINK)
            .iter()
            .filter_map(|link| link.to_str().ok());
        Ok(ApiResponse {
            body: body.map_err(|_| Failure::Unexpected("no JSON"))?,
            has_next_page: links.any(|link| link.contains("rel=\"next\""))
                || head
                    .headers
                    .get("x-next-page")
                    .is_some_and(|page| !page.is_empty()),
        })
    }
}

/// Returns the reason that an error response gives. GitLab's `message` can be an object, and GitHub
/// gives the reason for a 422 in `errors`.
fn message(body: &Value) -> String {
    let fields = ["message", "error", "error_description", "errors"];
    let texts = fields.into_iter().filter_map(|name| match &body[name] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    });
    Vec::from_iter(texts).join("; ")
}

/// Returns how long the server asks us to wait. GitHub can report a rate limit as a 403, which then
/// does not mean that the token was refused.
fn wait(headers: &HeaderMap, message: &str) -> Option<Duration> {
    let seconds = headers
        .get(RETRY_AFTER)
        .and_then(|header| header.to_str().ok()?.parse().ok());
    let is_limited = message.contains("rate limit").then_some(RATE_LIMIT_DELAY);
    seconds.map(Duration::from_secs).or(is_limited)
}

impl Failure {
    /// Returns how long to wait before another attempt, or `None` if another attempt cannot help.
    pub fn delay(&self, usual: Duration) -> Option<Duration> {
        match self {
            Self::Unreachable(fault) => (fault.layer != Layer::Tls).then_some(usual),
            Self::Status { status, wait, .. } => {
                let is_temporary =
                    status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS;
                wait.or(is_temporary.then_some(usual))
            }
            Self::Unexpected(_) => None,
        }
    }

    /// Returns the HTTP status, unless the failure is temporary.
    pub fn lasting_status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } if self.delay(Duration::ZERO).is_none() => Some(*status),
            _ => None,
        }
    }

    pub fn describe(&self, vendor: &str) -> String {
        match self {
            Self::Unreachable(fault) => format!("cannot ask {vendor}: {fault}"),
            Self::Status {
                status, message, ..
            } if !message.is_empty() => format!("{vendor} answers {status}: {message}"),
            Self::Status { status, .. } => format!("{vendor} answers {status}"),
            Self::Unexpected(what) => format!("{vendor}'s API gives {what}"),
        }
    }
}
