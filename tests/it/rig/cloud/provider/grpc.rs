//! Unary gRPC calls over a Unix socket, which is all that Terraform needs of a provider.

use std::path::Path;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use tokio::net::UnixListener;

use crate::rig::cloud::RUNTIME;

const SERVICE: &str = "/tfplugin6.Provider/";
/// A message is preceded by a compression flag and its length.
const PREFIX_LENGTH: usize = 5;
const OK: u16 = 0;
const UNIMPLEMENTED: u16 = 12;

/// A function from a method's name and its request to its response, or to `None` if the method is
/// not implemented.
type Answer = dyn Fn(&str, &[u8]) -> Option<Vec<u8>> + Send + Sync;

/// Serves until the test's process ends. Each answer has a thread of its own, and may block.
pub fn serve(
    socket: &Path,
    answer: impl Fn(&str, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
) {
    let _runtime = RUNTIME.enter();
    let listener = UnixListener::bind(socket).unwrap();
    let answer: Arc<Answer> = Arc::new(answer);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let answer = Arc::clone(&answer);
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(stream).await?;
                while let Some((request, responder)) = connection.accept().await.transpose()? {
                    tokio::spawn(call(request, responder, Arc::clone(&answer)));
                }
                Ok::<_, h2::Error>(())
            });
        }
    });
}

async fn call(
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    answer: Arc<Answer>,
) -> Result<(), h2::Error> {
    let mut message = None;
    if let Some(method) = request.uri().path().strip_prefix(SERVICE).map(String::from) {
        let body = read_to_end(request.into_body()).await?;
        let answering =
            tokio::task::spawn_blocking(move || answer(&method, &body[PREFIX_LENGTH..]));
        message = answering.await.expect("the test cloud panicked");
    }

    let head = Response::builder().header("content-type", "application/grpc");
    let mut stream = responder.send_response(head.body(()).unwrap(), false)?;
    let mut trailers = HeaderMap::new();
    trailers.insert(
        "grpc-status",
        if message.is_some() { OK } else { UNIMPLEMENTED }.into(),
    );
    if let Some(message) = message {
        let mut frame = vec![0];
        frame.put_u32(message.len().try_into().unwrap());
        frame.extend(message);
        stream.send_data(frame.into(), false)?;
    }
    stream.send_trailers(trailers)
}

async fn read_to_end(mut stream: RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(chunk.len())?;
        body.extend(chunk);
    }
    Ok(body)
}
