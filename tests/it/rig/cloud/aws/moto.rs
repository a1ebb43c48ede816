//! The moto process, and passing a request on to it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};

use crate::rig::cloud::cluster::free_address;
use crate::rig::http::Request;
use crate::rig::{Workspace, tool, wait_until};

/// Dropping this ends the process.
pub struct Server {
    process: Child,
    address: SocketAddr,
}

#[derive(Clone, Copy)]
pub struct Moto(SocketAddr);

impl Server {
    pub fn start(workspace: &Workspace) -> Self {
        let (address, log) = (free_address(), workspace.beside("moto.log"));
        let mut command = workspace.command(tool("moto_server"));
        command
            .args(["--host=127.0.0.1", &format!("--port={}", address.port())])
            .env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap());
        let process = command.spawn().unwrap();
        let mut server = Self { process, address };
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

impl Moto {
    /// In HTTP/1.0, whose answers end with the connection and come in one piece.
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
