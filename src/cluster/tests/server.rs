//! Small servers on loopback, which end with the test's process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

/// The only name in a server's certificate.
pub const NAME: &str = "api.test";

pub struct Server {
    /// `127.0.0.1:PORT`
    pub address: String,
    /// PEM; empty without TLS.
    pub certificate: String,
    heads: Arc<Mutex<Vec<String>>>,
}

/// From the head of a request to a status and a body.
pub type Script = fn(&str) -> (u16, Value);

impl Server {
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
        let config = Arc::new(config.unwrap());
        let server = Self::start(move |stream, heads| {
            let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            answer(StreamOwned::new(connection, stream), heads, script)
        });
        Self {
            certificate: own.cert.pem(),
            ..server
        }
    }

    /// Tunnels every `CONNECT` to `target`, whatever name it asks for.
    pub fn proxy(target: &Server) -> Self {
        let target = target.address.clone();
        Self::start(move |mut client, heads| {
            read_request(&mut client, heads)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut server = TcpStream::connect(&target)?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut server, &mut client).map(drop)
        })
    }

    /// Answers before it has read a request, as a server of another protocol does.
    pub fn not_tls() -> Self {
        Self::start(|mut stream, _| {
            stream.write_all(b"SSH-2.0-test\r\n")?;
            io::copy(&mut stream, &mut io::sink()).map(drop)
        })
    }

    /// The heads of the requests so far.
    pub fn heard(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn start(
        serve: impl Fn(TcpStream, &Mutex<Vec<String>>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            certificate: String::new(),
            heads: Arc::default(),
        };
        let heads = Arc::clone(&server.heads);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // Some tests have the client hang up.
                let _ = serve(stream, &heads);
            }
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

fn answer(
    mut stream: impl Read + Write,
    heads: &Mutex<Vec<String>>,
    script: Script,
) -> io::Result<()> {
    let (status, body) = script(&read_request(&mut stream, heads)?);
    let body = body.to_string();
    let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\nconnection: close\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}

fn read_request(stream: impl Read, heads: &Mutex<Vec<String>>) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head
        .lines()
        .find_map(|l| l.strip_prefix("content-length: "));
    reader.read_exact(&mut vec![0; length.map_or(0, |n| n.parse().unwrap())])?;
    heads.lock().unwrap().push(head.clone());
    Ok(head)
}
