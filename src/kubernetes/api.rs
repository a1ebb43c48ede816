//! Sends authenticated requests to the Kubernetes API, reads paged lists, and turns error statuses
//! into faults.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::sync::Mutex;

use super::access::Access;
use super::exec_plugin::Credential;
use super::json::{Fields, one_line};
use crate::model::secrets::Secrets;
use crate::net::context::ClientContext;
use crate::net::transport::{self, Transport, fault};
use crate::ports::cluster::{Fault, Layer};

pub const JSON: &str = "application/json";
/// Asks for a list without the objects' content, so that no Secret's data is fetched needlessly.
pub const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
pub const ANONYMOUS: &str = "system:anonymous";

/// How long one request waits in all for a server that answers 429.
const THROTTLING_LIMIT: Duration = Duration::from_secs(30);
const PAGE_SIZE: usize = 250;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct ApiClient {
    access: Access,
    context: ClientContext,
    /// The user's own token, or the one that has replaced it.
    token: RefCell<Option<String>>,
    /// This is locked while an exec plugin runs, so that concurrent requests share one run of it.
    session: Mutex<Option<Rc<Session>>>,
}

/// A transport and its credential. It is replaced when the credential expires or is rejected.
struct Session {
    transport: Transport,
    authorization: Option<HeaderValue>,
    has_token: bool,
    /// The client's token when the session began.
    made_with: Option<String>,
    expires: Option<Timestamp>,
}

pub struct ApiResponse {
    pub status: StatusCode,
    /// The parsed body, or null if the body is not JSON.
    pub body: Value,
    pub bytes: Vec<u8>,
    /// Whether the request carried a bearer token.
    pub had_token: bool,
    /// After a 429, how long to wait before the request is sent again.
    retry_after: Option<Duration>,
    /// The server's explanation of a failure, masked.
    message: String,
}

impl ApiClient {
    pub fn new(access: Access, context: ClientContext) -> Self {
        Self {
            token: RefCell::new(access.user.token.clone()),
            access,
            context,
            session: Mutex::default(),
        }
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn token(&self) -> Option<String> {
        self.token.borrow().clone()
    }

    /// Does nothing for a user who has no token.
    pub fn use_token(&self, token: &str) {
        if let Some(current) = &mut *self.token.borrow_mut() {
            token.clone_into(current);
        }
    }

    pub fn secrets(&self) -> &Secrets {
        self.context.secrets()
    }

    /// Succeeds if the server responds at all, whatever the status.
    pub async fn reach(&self) -> Result<(), Fault> {
        let request = Request::get("/version").body(Vec::new());
        let request = request.map_err(|error| fault(Layer::Api, error))?;
        let session = self.session().await?;
        session.transport.send(request).await.map(drop)
    }

    pub async fn get(&self, path: &str) -> Result<ApiResponse, Fault> {
        self.send(Method::GET, path, JSON, None).await
    }

    /// Every item of a list, however many pages it takes.
    pub async fn list(
        &self,
        path: &str,
        accept: &str,
        selectors: &[(&str, &str)],
    ) -> Result<Vec<Value>, Fault> {
        self.pages(path, accept, selectors)
            .await?
            .map_err(ApiResponse::into_fault)
    }

    /// Like [`Self::list`], but if a response is not a list, the inner error is that response.
    pub async fn pages(
        &self,
        path: &str,
        accept: &str,
        selectors: &[(&str, &str)],
    ) -> Result<Result<Vec<Value>, ApiResponse>, Fault> {
        let mut first = format!("{path}?limit={PAGE_SIZE}");
        for (name, value) in selectors {
            first += &format!("&{name}={}", escape(value));
        }
        let mut items = Vec::new();
        let mut next = first.clone();
        loop {
            let mut answer = self.send(Method::GET, &next, accept, None).await?;
            // A response that is not a list must not pass for an empty one, because callers would
            // conclude that the objects are gone.
            if !answer.status.is_success() || answer.body.get("items").is_none() {
                return Ok(Err(answer));
            }
            if let Some(page) = answer.body["items"].as_array_mut() {
                items.append(page);
            }
            match answer.body.text("/metadata/continue") {
                "" => return Ok(Ok(items)),
                token => next = format!("{first}&continue={}", escape(token)),
            }
        }
    }

    /// The body of a `PATCH` is a merge patch.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> Result<ApiResponse, Fault> {
        let content_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => JSON,
        };
        self.send_as(method, path, accept, content_type, body).await
    }

    pub async fn patch(
        &self,
        path: &str,
        r#type: &str,
        body: &Value,
    ) -> Result<ApiResponse, Fault> {
        self.send_as(Method::PATCH, path, JSON, r#type, Some(body))
            .await
    }

    /// A server that answers 429 has not acted on the request, so even a write can be sent again.
    async fn send_as(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<ApiResponse, Fault> {
        let mut patience = THROTTLING_LIMIT;
        loop {
            let sending = self.send_once(method.clone(), path, accept, content_type, body);
            let answer = Box::pin(sending).await?;
            match answer.retry_after {
                Some(pause) if pause <= patience => {
                    patience -= pause;
                    tokio::time::sleep(pause).await;
                }
                _ => return Ok(answer),
            }
        }
    }

    async fn send_once(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<ApiResponse, Fault> {
        // Over plain HTTP the provider has no credentials either, as behind `kubectl proxy`.
        if let Some(reason) = &self.access.unverifiable
            && self.access.endpoint.is_https()
        {
            return Err(fault(Layer::Unauthorized, reason));
        }
        let session = self.session().await?;
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, accept)
            .header(CONTENT_TYPE, content_type)
            .header(USER_AGENT, concat!("stagectl/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = &session.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if let Some(name) = &self.access.user.acts_as {
            request = request.header("Impersonate-User", name);
            for group in &self.access.user.acts_as_groups {
                request = request.header("Impersonate-Group", group);
            }
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        let request = request.map_err(|error| fault(Layer::Api, error))?;

        let (head, body) = session.transport.send(request).await?.into_parts();
        let bytes = transport::read_body(body).await?;
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if head.status == StatusCode::UNAUTHORIZED {
            let mut current = self.session.lock().await;
            current.take_if(|current| Rc::ptr_eq(current, &session));
        }
        Ok(ApiResponse {
            status: head.status,
            had_token: session.has_token,
            retry_after: retry_after(head.status, &head.headers, Timestamp::now()),
            message: one_line(&self.context.secrets().mask(body.text("/message"))),
            body,
            bytes,
        })
    }

    async fn session(&self) -> Result<Rc<Session>, Fault> {
        let mut current = self.session.lock().await;
        if let Some(session) = &*current
            && session.made_with == self.token()
            && session.expires.is_none_or(|end| Timestamp::now() < end)
        {
            return Ok(Rc::clone(session));
        }
        let session = Rc::new(self.open().await?);
        Ok(Rc::clone(current.insert(session)))
    }

    async fn open(&self) -> Result<Session, Fault> {
        let Access { endpoint, user, .. } = &self.access;
        let Credential {
            token,
            key_pair,
            expires,
        } = match &user.exec {
            Some(plugin) => plugin.run(endpoint, &self.context).await?,
            None => Credential {
                token: self.token(),
                key_pair: user.key_pair(),
                expires: None,
            },
        };
        let bearer = token
            .as_ref()
            .map(|token| format!("Bearer {}", token.trim()));
        let password = user.password.as_deref().unwrap_or_default();
        let basic = user
            .username
            .as_ref()
            .map(|name| transport::basic(name, password));
        let authorization = bearer.or(basic);
        let transport = if self.access.trust_unknown {
            Transport::new(&endpoint.unverified(), None)?
        } else {
            Transport::new(endpoint, key_pair.as_ref())?
        };
        Ok(Session {
            transport,
            authorization: authorization
                .as_deref()
                .map(transport::sensitive)
                .transpose()?,
            has_token: token.is_some(),
            made_with: self.token(),
            expires,
        })
    }
}

impl ApiResponse {
    /// Returns the body of a successful response, and a fault for any other.
    pub fn json(self) -> Result<Value, Fault> {
        if self.status.is_success() && self.body.is_object() {
            Ok(self.body)
        } else {
            Err(self.into_fault())
        }
    }

    /// Like [`Self::json`], but a 404 gives `None`.
    pub fn found(self) -> Result<Option<Value>, Fault> {
        if self.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.json().map(Some)
    }

    pub fn is_refused_as_anonymous(&self) -> bool {
        self.status == StatusCode::FORBIDDEN && self.message.contains(ANONYMOUS)
    }

    pub fn into_fault(self) -> Fault {
        // A firewall in front of the API also says 403, and knows nothing of who is asking.
        let is_from_api = self.body.text("/kind") == "Status";
        match self.status {
            _ if self.is_refused_as_anonymous() => anonymous(),
            StatusCode::UNAUTHORIZED => {
                fault(Layer::Unauthorized, "the server rejects the credentials")
            }
            StatusCode::FORBIDDEN if is_from_api => fault(Layer::Forbidden, self.message),
            status if is_from_api => fault(Layer::Api, format!("{status}: {}", self.message)),
            status => fault(
                Layer::Api,
                format!("{status}, but not as a Kubernetes API would answer"),
            ),
        }
    }
}

/// The API server gives seconds, and a proxy may give a date or nothing. The pause is at least a
/// second, so that the attempts come to an end.
fn retry_after(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let text = headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok());
    let text = text.unwrap_or_default();
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text);
        u64::try_from(date.ok()?.as_second() - now.as_second()).ok()
    };
    let seconds = text.parse().ok().or_else(until_date).unwrap_or_default();
    Some(Duration::from_secs(seconds.max(1)))
}

pub fn anonymous() -> Fault {
    fault(
        Layer::Unauthorized,
        "the server takes the caller for anonymous: there are no credentials, or none of a kind \
         that it reads",
    )
}

/// The path of a collection, such as `/apis/apps/v1/namespaces/web/deployments`.
pub fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = namespace.map(|name| format!("namespaces/{}/", escape(name)));
    format!(
        "/{root}/{api_version}/{}{plural}",
        scope.unwrap_or_default()
    )
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_429_is_sent_again_and_when_the_server_says() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (status, header, expected) in [
            (429, "7", Some(7)),
            (429, "0", Some(1)),
            (429, "", Some(1)),
            (429, "Tue, 01 Jan 2030 00:00:09 GMT", Some(9)),
            (500, "7", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(header))]);
            let pause = retry_after(StatusCode::from_u16(status).unwrap(), &headers, now);
            assert_eq!(pause, expected.map(Duration::from_secs), "{header}");
        }
    }
}
