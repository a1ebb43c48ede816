//! Starts a real provider as Terraform would, and sees to it that none outlives its call.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bytes::Bytes;
use h2::client::SendRequest;
use nix::sys::signal::Signal;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::{Duration, timeout};

use super::grpc;
use super::schema::{self, Schema};
use crate::process::group::Group;

/// By this a provider knows that Terraform has started it.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// As long as Terraform waits.
pub const TIME_TO_START: Duration = Duration::from_mins(1);

/// Collects process groups until its input ends, which it does even when stagectl is killed.
const KEEPER: &str =
    r#"while read -r id; do set -- "$@" "-$id"; done; [ $# = 0 ] || kill -s KILL -- "$@""#;

/// What a provider inherits from Terraform.
#[derive(Clone)]
pub struct Surroundings {
    pub directory: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

/// The providers of one call.
pub struct Providers {
    /// Where they listen, without TLS. It is in the private folder.
    folder: PathBuf,
    /// None is reaped before the end, so no number can become another's.
    started: RefCell<Vec<Box<dyn ChildWrapper>>>,
    keeper: Box<dyn ChildWrapper>,
    to_keeper: PipeWriter,
}

pub struct Provider {
    pub protocol: u32,
    pub client: SendRequest<Bytes>,
}

/// In a session of its own, as Terraform is, so that no terminal can stop or signal it.
fn spawn(mut command: Command) -> io::Result<Box<dyn ChildWrapper>> {
    command.stderr(Stdio::null());
    let child = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
    Ok(child.into_inner())
}

impl Providers {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (input, to_keeper) = io::pipe()?;
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER]).env_clear();
        keeper.stdin(input).stdout(Stdio::null());
        Ok(Self {
            folder: folder.to_owned(),
            started: RefCell::default(),
            keeper: spawn(keeper)?,
            to_keeper,
        })
    }

    pub async fn start(&self, program: &Path, around: &Surroundings) -> io::Result<Provider> {
        let mut command = Command::new(program);
        command
            .current_dir(&around.directory)
            .env_clear()
            .envs(around.variables.iter().cloned())
            .env("TF_PLUGIN_MAGIC_COOKIE", COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", &self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        // If stagectl dies before the keeper has the number, the first write to stdout ends it.
        let mut child = spawn(command)?;
        let id = child.id();
        let stdout = child.stdout().take();
        self.started.borrow_mut().push(child);
        let (id, stdout) = id.zip(stdout).ok_or(io::ErrorKind::NotFound)?;
        (&self.to_keeper).write_all(format!("{id}\n").as_bytes())?;

        let mut stdout = BufReader::new(stdout);
        let mut greeting = String::new();
        timeout(TIME_TO_START, stdout.read_line(&mut greeting)).await??;
        let (protocol, socket) =
            read_greeting(&greeting).ok_or_else(|| io::Error::other("it did not start"))?;
        // Those from before go-plugin 1.5 choose the folder themselves.
        if !socket.starts_with(&self.folder) {
            let _ = std::fs::remove_file(socket);
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "its socket is not private",
            ));
        }
        let (client, connection) = h2::client::Builder::new()
            .initial_window_size(grpc::WINDOW_BYTES)
            .initial_connection_window_size(grpc::WINDOW_BYTES)
            .handshake(UnixStream::connect(socket).await?)
            .await
            .map_err(io::Error::other)?;

        // These end with the provider, which would block once its output was not read.
        tokio::spawn(connection);
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
        let asker = client.clone();
        let request = grpc::empty_request("/plugin.GRPCStdio/StreamStdio")?;
        tokio::spawn(async move {
            let mut output = grpc::open(&asker, request).await?.into_body();
            while grpc::next_part(&mut output).await?.is_some() {}
            Ok::<_, h2::Error>(())
        });
        Ok(Provider { protocol, client })
    }

    /// Returns once they are gone. Merely dropping this leaves the same work to the keeper.
    pub async fn end(mut self) {
        let mut started = self.started.take();
        for child in &started {
            Group::led_by(child.id()).signal(Signal::SIGKILL);
        }
        // First, since it must not act on a number that has been reaped.
        let _ = self.keeper.start_kill();
        for child in [&mut self.keeper].into_iter().chain(&mut started) {
            let _ = child.wait().await;
        }
    }
}

impl Provider {
    pub async fn schema(&self) -> io::Result<Schema> {
        let ask = async |method: &str| {
            let path = format!("/tfplugin{}.Provider/{method}", self.protocol);
            let answer = grpc::call(&self.client, grpc::empty_request(&path)?).await;
            answer.map_err(io::Error::other)?.message()
        };
        Ok(Schema {
            protocol: self.protocol,
            types: ask(schema::method(self.protocol))
                .await?
                .unwrap_or_default(),
            identities: ask(schema::IDENTITIES_METHOD).await?,
        })
    }
}

/// The protocol and the socket, from a line such as `1|5|unix|/tmp/plugin1|grpc|`.
fn read_greeting(line: &str) -> Option<(u32, &Path)> {
    match Vec::from_iter(line.trim().split('|'))[..] {
        ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] => {
            Some((protocol.parse().ok()?, Path::new(socket)))
        }
        _ => None,
    }
}
