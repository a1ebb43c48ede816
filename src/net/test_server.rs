//! Small servers on loopback for tests. They run until the test's process ends.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// The only name in a server's certificate.
pub const NAME: &str = "api.test";

pub struct TestServer {
    /// `127.0.0.1:PORT`
    pub address: String,
    /// The server's certificate in PEM. It is empty without TLS.
    pub certificate: String,
    heads: Heads,
}

type Heads = Arc<Mutex<Vec<String>>>;

/// Takes a request's first line and headers, and returns the response's status and body.
pub type Script = fn(&str) -> (u16, Value);

impl TestServer {
    pub fn plain(script: Script) -> Self {
        Self::start(move |stream, heads| answer(stream, heads, script))
    }

    pub fn tls(script: Script) -> Self {
        let own = rcgen::generate_simple_self_signed([NAME.to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring is the provider that kube is built with")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let server = Self::start(move |stream, heads| {
            let handshake = acceptor.accept(stream);
            async move { answer(handshake.await?, heads, script).await }
        });
        Self {
            certificate: own.cert.pem(),
            ..server
        }
    }

    /// Tunnels every `CONNECT` to `target`, whatever name it asks for.
    pub fn proxy(target: &TestServer) -> Self {
        let target: SocketAddr = target.address.parse().unwrap();
        Self::start(move |stream, heads| async move {
            let service = service_fn(|request: Request<Incoming>| {
                record(&request, &heads);
                tokio::spawn(async move {
                    let mut client = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                    let mut server = TcpStream::connect(target).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
                async { Response::builder().body(String::new()) }
            });
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            connection.with_upgrades().await.map_err(io::Error::other)
        })
    }

    /// Answers before it has read a request, as a server of another protocol does.
    pub fn not_tls() -> Self {
        Self::start(|mut stream, _| async move {
            stream.write_all(b"SSH-2.0-test\r\n").await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink())
                .await
                .map(drop)
        })
    }

    /// The first line and headers of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn start<F>(serve: impl Fn(TcpStream, Heads) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            certificate: String::new(),
            heads: Arc::default(),
        };
        let heads = Arc::clone(&server.heads);
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&heads)));
            }
        };
        // The server has its own runtime, since a test may have none.
        thread::spawn(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_io().build().unwrap().block_on(accept);
        });
        server
    }
}

/// A port that refuses connections, and that nobody else can take while the socket lives.
pub fn refusing() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    heads: Heads,
    script: Script,
) -> io::Result<()> {
    let service = service_fn(|request: Request<Incoming>| {
        let (status, body) = script(&record(&request, &heads));
        async move {
            let _ = request.into_body().collect().await;
            Response::builder().status(status).body(body.to_string())
        }
    });
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

fn record(request: &Request<Incoming>, heads: &Heads) -> String {
    let mut head = format!("{} {} HTTP/1.1\n", request.method(), request.uri());
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\n", value.to_str().unwrap());
    }
    heads.lock().unwrap().push(head.clone());
    head
}
