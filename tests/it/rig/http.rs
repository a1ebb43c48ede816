//! An HTTP server on loopback, for the stand-ins that real programs call.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// The path, without the query.
    pub path: String,
    pub query: String,
    /// The headers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn with_body(&self, body: String) -> Self {
        let mut other = self.clone();
        other
            .headers
            .insert("content-length".into(), body.len().to_string());
        other.body = body.into();
        other
    }
}

/// A status, headers and a JSON body.
pub type Reply = (u16, Vec<(&'static str, String)>, String);

type Answer = Arc<dyn Fn(Request) -> Reply + Send + Sync>;

/// Answers each request with a status and a JSON body, until the test's process ends.
pub fn serve(answer: impl Fn(Request) -> (u16, String) + Send + Sync + 'static) -> SocketAddr {
    serve_with_headers(move |request| {
        let (status, body) = answer(request);
        (status, Vec::new(), body)
    })
}

pub fn serve_with_headers(answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || accept(listener, Arc::new(answer)));
    address
}

#[tokio::main(flavor = "current_thread")]
async fn accept(listener: TcpListener, answer: Answer) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let answer = Arc::clone(&answer);
        let service = service_fn(move |request| respond(request, Arc::clone(&answer)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    request: http::Request<Incoming>,
    answer: Answer,
) -> Result<Response<String>, Box<dyn Error + Send + Sync>> {
    let (head, body) = request.into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        (name.to_string(), value.into_owned())
    });
    let request = Request {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: headers.collect(),
        body: body.collect().await?.to_bytes().into(),
    };
    // The answer gets a thread of its own, since a test may block in it.
    let (status, headers, body) = tokio::task::spawn_blocking(move || answer(request)).await?;
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(name, value);
    }
    Ok(response
        .header(CONTENT_TYPE, "application/json")
        .body(body)?)
}
