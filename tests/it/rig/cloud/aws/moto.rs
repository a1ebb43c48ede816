//! The moto process, and passing a request on to it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use crate::rig::cloud::cluster::free_address;
use crate::rig::http::Request;
use crate::rig::{Workspace, tool, wait_until};

/// A function that sees the body of each request before moto does, and may answer in its place.
type Interceptor = Arc<dyn Fn(&str) -> Option<(u16, String)> + Send + Sync>;

/// Dropping this ends the process.
pub struct Server {
    process: Child,
    address: SocketAddr,
    pub interceptor: Arc<Mutex<Interceptor>>,
}

#[derive(Clone, Copy)]
pub struct Moto(SocketAddr);

impl Server {
    pub fn start(workspace: &Workspace) -> Self {
        let address = free_address();
        let log = workspace.beside("moto.log");
        let mut command = workspace.command(tool("moto_server"));
        command
            .args(["--host=127.0.0.1", &format!("--port={}", address.port())])
            .env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap());
        let process = command.spawn().unwrap();
        let mut server = Self {
            process,
            address,
            interceptor: Arc::new(Mutex::new(Arc::new(|_: &str| None))),
        };
        wait_until("moto listens", || {
            let exit = server.process.try_wait().unwrap();
            assert_eq!(exit, None, "{}", fs::read_to_string(&log).unwrap());
            TcpStream::connect(address).is_ok()
        });
        server
    }

    pub fn client(&self) -> Moto {
        Moto(self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The text of the first XML element of this name.
pub fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    let rest = xml.split(&format!("<{name}>")).nth(1).unwrap_or_default();
    rest.split('<').next().unwrap()
}

impl Moto {
    /// Calls EC2 in the region of another request. Moto reads the service and the region from the
    /// signature's scope.
    pub fn ask_ec2(self, like: &Request, action: &str) -> String {
        let mut scope = Vec::from_iter(like.headers["authorization"].split('/'));
        scope[3] = "ec2";
        let headers = [
            ("authorization", scope.join("/")),
            ("host", like.headers["host"].clone()),
            ("content-type", "application/x-www-form-urlencoded".into()),
        ];
        let request = Request {
            method: "POST".into(),
            path: "/".into(),
            query: String::new(),
            headers: headers.map(|(name, value)| (name.into(), value)).into(),
            body: Vec::new(),
        };
        let request = request.with_body(format!("Action={action}&Version=2016-11-15"));
        let (_, body) = self.send(&request);
        body
    }

    /// Sends the request in HTTP/1.0, so that the response comes in one piece and ends with the
    /// connection.
    pub fn send(self, request: &Request) -> (u16, String) {
        let mut head = format!("{} {}?{}", request.method, request.path, request.query);
        head += " HTTP/1.0\r\n";
        for (name, value) in &request.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let mut stream = TcpStream::connect(self.0).unwrap();
        let message = [head.as_bytes(), b"\r\n", &request.body].concat();
        stream.write_all(&message).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap();
        (status.parse().unwrap(), body.to_owned())
    }
}
