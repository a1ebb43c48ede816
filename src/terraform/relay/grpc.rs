//! gRPC calls with one request. A reply of several messages, such as an action's progress, is passed
//! on whole.
//!
//! The messages hold credentials, so no type here implements `Debug` or is logged.

use std::io;

use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// The flow-control window. With HTTP/2's default, a large message would wait for many round trips.
pub const WINDOW_BYTES: u32 = 16 << 20;

/// Each message is preceded by one byte that flags compression, and four that give its length.
const PREFIX_BYTES: usize = 5;
const STATUS: &str = "grpc-status";
const OK: &str = "0";
const UNIMPLEMENTED: &str = "12";
const INTERNAL: &str = "13";

pub struct Reply {
    head: Response<()>,
    body: Bytes,
    /// This is None if the status is in the headers.
    trailers: Option<HeaderMap>,
}

pub fn empty_request(path: &str) -> io::Result<(Request<()>, Bytes)> {
    let head = Request::post(format!("http://provider{path}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    Ok((head.body(()).map_err(io::Error::other)?, framed(&[])))
}

pub async fn open(
    client: &SendRequest<Bytes>,
    (head, body): (Request<()>, Bytes),
) -> Result<Response<RecvStream>, h2::Error> {
    let (response, mut stream) = client.clone().ready().await?.send_request(head, false)?;
    stream.send_data(body, true)?;
    response.await
}

pub async fn call(
    client: &SendRequest<Bytes>,
    request: (Request<()>, Bytes),
) -> Result<Reply, h2::Error> {
    let (head, mut stream) = open(client, request).await?.into_parts();
    Ok(Reply {
        head: Response::from_parts(head, ()),
        body: read_to_end(&mut stream).await?,
        trailers: stream.trailers().await?,
    })
}

pub async fn next_part(stream: &mut RecvStream) -> Result<Option<Bytes>, h2::Error> {
    let part = stream.data().await.transpose()?;
    stream
        .flow_control()
        .release_capacity(part.as_ref().map_or(0, Bytes::len))?;
    Ok(part)
}

pub async fn read_to_end(stream: &mut RecvStream) -> Result<Bytes, h2::Error> {
    let mut body = Vec::new();
    while let Some(part) = next_part(stream).await? {
        body.put(part);
    }
    Ok(body.into())
}

/// The message in a body, unless that is compressed.
pub fn unframed(body: &Bytes) -> Option<Bytes> {
    matches!(body.get(..PREFIX_BYTES)?, [0, ..]).then(|| body.slice(PREFIX_BYTES..))
}

pub fn framed(message: &[u8]) -> Bytes {
    let mut body = vec![0];
    body.put_uint(message.len() as u64, PREFIX_BYTES - 1);
    body.put(message);
    body.into()
}

impl Reply {
    /// Builds a reply with this message, or an `UNIMPLEMENTED` reply if there is none.
    pub fn with(message: Option<&Bytes>) -> Self {
        let header = |name, value| {
            let name = http::HeaderName::from_static(name);
            HeaderMap::from_iter([(name, http::HeaderValue::from_static(value))])
        };
        let mut head = Response::new(());
        *head.headers_mut() = header("content-type", "application/grpc");
        Self {
            head,
            body: message.map(|message| framed(message)).unwrap_or_default(),
            trailers: Some(header(STATUS, message.map_or(UNIMPLEMENTED, |_| OK))),
        }
    }

    /// Builds a reply that fails the request. Terraform shows the reason.
    pub fn failure(reason: &str) -> Self {
        let mut reply = Self::with(None);
        let trailers = reply.trailers.get_or_insert_default();
        trailers.insert(STATUS, http::HeaderValue::from_static(INTERNAL));
        let encoded = utf8_percent_encode(reason, NON_ALPHANUMERIC).to_string();
        if let Ok(encoded) = encoded.try_into() {
            trailers.insert("grpc-message", encoded);
        }
        reply
    }

    /// Returns None if the provider does not implement the method.
    pub fn message(&self) -> io::Result<Option<Bytes>> {
        let ending = self.trailers.as_ref().unwrap_or(self.head.headers());
        match (ending.get(STATUS), unframed(&self.body)) {
            (Some(status), Some(message)) if status == OK => Ok(Some(message)),
            (Some(status), _) if status == UNIMPLEMENTED => Ok(None),
            (status, _) => Err(io::Error::other(format!("its status is {status:?}"))),
        }
    }

    pub fn send(self, mut responder: SendResponse<Bytes>) -> Result<(), h2::Error> {
        let mut stream = responder.send_response(self.head, self.trailers.is_none())?;
        let Some(trailers) = self.trailers else {
            return Ok(());
        };
        stream.send_data(self.body, false)?;
        stream.send_trailers(trailers)
    }
}
