//! A front for a real API server that answers some of stagectl's requests with a 429.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const REFUSAL: &str = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\n\
                       Connection: close\r\nContent-Length: 0\r\n\r\n";

pub struct Front {
    pub address: SocketAddr,
    /// The front's own certificate, in PEM.
    pub certificate: String,
    route: Arc<Route>,
}

struct Route {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    server: SocketAddr,
    /// The first line of each request that was refused. None is refused twice.
    refused: Mutex<BTreeSet<String>>,
}

impl Front {
    #[expect(deprecated, reason = "ring is the provider that kube is built with")]
    pub fn before(kubeconfig: &str) -> Self {
        let kubeconfig: Value = serde_json::from_str(kubeconfig).unwrap();
        let text = |name: &str| kubeconfig["clusters"][0]["cluster"][name].as_str().unwrap();
        let authority = BASE64_STANDARD.decode(text("certificate-authority-data"));
        let authority = pem::parse(authority.unwrap()).unwrap().into_contents();
        let mut roots = RootCertStore::empty();
        roots.add(authority.into()).unwrap();

        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
        let route = Arc::new(Route {
            acceptor: Arc::new(server.unwrap()).into(),
            connector: Arc::new(client).into(),
            server: text("server").replace("https://", "").parse().unwrap(),
            refused: Mutex::default(),
        });

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = Self {
            address: listener.local_addr().unwrap(),
            certificate: own.cert.pem(),
            route: Arc::clone(&route),
        };
        std::thread::spawn(move || accept(listener, route));
        front
    }

    pub fn refusals(&self) -> usize {
        self.route.refused.lock().unwrap().len()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn accept(listener: TcpListener, route: Arc<Route>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        tokio::spawn(pass_on(stream, Arc::clone(&route)));
    }
}

/// Looks only at the first request of a connection.
async fn pass_on(stream: TcpStream, route: Arc<Route>) -> io::Result<()> {
    let mut client = route.acceptor.accept(stream).await?;
    let mut start = vec![0; 16_384];
    let length = client.read(&mut start).await?;
    let head = String::from_utf8_lossy(&start[..length]);
    let line = head.lines().next().unwrap_or_default().to_owned();
    let is_refused =
        head.contains("user-agent: stagectl/") && route.refused.lock().unwrap().insert(line);
    if is_refused {
        client.write_all(REFUSAL.as_bytes()).await?;
        return client.shutdown().await;
    }
    let stream = TcpStream::connect(route.server).await?;
    let name = ServerName::from(route.server.ip());
    let mut server = route.connector.connect(name, stream).await?;
    server.write_all(&start[..length]).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
