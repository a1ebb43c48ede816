//! Starts a real provider as Terraform would, and makes sure that no provider outlives its call.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use bytes::Bytes;
use h2::client::SendRequest;
use nix::sys::signal::Signal;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Duration, timeout};

use super::grpc;
use super::schema::{self, Schema};
use crate::model::Environment;
use crate::process::group::Group;

/// A provider checks this value to make sure that Terraform has started it.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// Terraform waits just as long for a provider to start.
pub const TIME_TO_START: Duration = Duration::from_mins(1);

const TIME_TO_CRASH: Duration = Duration::from_secs(1);
const CRASH_LINES: usize = 30;

/// A shell script that reads the IDs of process groups, and kills them all when its input ends. The
/// input ends even if stagectl is killed. It outlasts a signal that is sent to every process.
const WATCHDOG: &str = r#"trap '' INT TERM
while read -r id; do set -- "$@" "-$id"; done; [ $# = 0 ] || kill -s KILL -- "$@""#;

/// What a provider inherits from Terraform.
#[derive(Clone)]
pub struct ProcessContext {
    pub directory: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

impl ProcessContext {
    pub fn new(directory: &Path, environment: &Environment) -> Self {
        let variables = environment.iter();
        Self {
            directory: directory.to_owned(),
            variables: variables
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        }
    }

    pub fn environment(&self) -> Environment {
        let variables = self.variables.iter();
        variables
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect()
    }
}

/// The providers of one call.
pub struct Providers {
    /// The folder of the providers' sockets. They use no TLS, so it is inside the private folder.
    folder: PathBuf,
    /// No provider is reaped before `end`, so no process ID can be reused by another process.
    started: RefCell<Vec<Box<dyn ChildWrapper>>>,
    watchdog: Box<dyn ChildWrapper>,
    to_watchdog: PipeWriter,
    /// Whether each provider's stderr is read, which has its whole log.
    pub reads_crashes: bool,
}

pub struct Provider {
    pub protocol: u32,
    pub client: SendRequest<Bytes>,
    id: u32,
    /// Gives the start of a Go panic, once the provider has ended.
    crash: Mutex<Option<JoinHandle<String>>>,
}

/// Starts the process in a session of its own, like Terraform, so that no terminal can stop or
/// signal it.
fn spawn(command: Command) -> io::Result<Box<dyn ChildWrapper>> {
    let child = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
    Ok(child.into_inner())
}

impl Providers {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (input, to_watchdog) = io::pipe()?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear();
        watchdog
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            folder: folder.to_owned(),
            started: RefCell::default(),
            watchdog: spawn(watchdog)?,
            to_watchdog,
            reads_crashes: false,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn watch(&self, child: Box<dyn ChildWrapper>) -> io::Result<u32> {
        let id = child.id();
        self.started.borrow_mut().push(child);
        let id = id.ok_or(io::ErrorKind::NotFound)?;
        (&self.to_watchdog).write_all(format!("{id}\n").as_bytes())?;
        Ok(id)
    }

    /// Starts a process that is no provider, but must end just as surely. Drop the result before
    /// calling `end`.
    pub fn start_other(&self, command: Command) -> io::Result<Group> {
        Ok(Group::led_by(Some(self.watch(spawn(command)?)?)))
    }

    pub async fn start(&self, program: &Path, context: &ProcessContext) -> io::Result<Provider> {
        let mut command = Command::new(program);
        command
            .current_dir(&context.directory)
            .env_clear()
            .envs(context.variables.iter().cloned())
            .env("TF_PLUGIN_MAGIC_COOKIE", COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", &self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        if self.reads_crashes {
            command.stderr(Stdio::piped());
        } else {
            command.stderr(Stdio::null());
        }
        // If stagectl dies before the watchdog has the ID, the provider dies at its first write to
        // stdout.
        let mut child = spawn(command)?;
        let stdout = child.stdout().take();
        let crash = child.stderr().take().map(read_crash).map(tokio::spawn);
        let id = self.watch(child)?;
        let stdout = stdout.ok_or(io::ErrorKind::NotFound)?;

        let mut stdout = BufReader::new(stdout);
        let mut handshake = String::new();
        timeout(TIME_TO_START, stdout.read_line(&mut handshake)).await??;
        let (protocol, socket) =
            parse_handshake(&handshake).ok_or_else(|| io::Error::other("it did not start"))?;
        // Providers built with go-plugin before 1.5 choose the socket's folder themselves.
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

        // A provider blocks if its output is not read, so these tasks discard it. They end with the
        // provider.
        tokio::spawn(connection);
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
        let stdio_client = client.clone();
        let request = grpc::empty_request("/plugin.GRPCStdio/StreamStdio")?;
        tokio::spawn(async move {
            let mut output = grpc::open(&stdio_client, request).await?.into_body();
            while grpc::next_part(&mut output).await?.is_some() {}
            Ok::<_, h2::Error>(())
        });
        Ok(Provider {
            protocol,
            client,
            id,
            crash: Mutex::new(crash),
        })
    }

    /// Kills the processes that still run, and returns how each has ended. If this value is merely
    /// dropped, the watchdog kills them.
    pub async fn end(mut self) -> Vec<ExitStatus> {
        let mut started = self.started.take();
        for child in &started {
            Group::led_by(child.id()).signal(Signal::SIGKILL);
        }
        // The watchdog ends first, since it must not signal an ID that has been reaped.
        let _ = self.watchdog.start_kill();
        let _ = self.watchdog.wait().await;
        let mut statuses = Vec::new();
        for child in &mut started {
            statuses.extend(child.wait().await);
        }
        statuses
    }
}

impl Provider {
    /// What the provider has printed as it crashed. Only the first caller gets it.
    pub async fn take_crash(&self) -> Option<String> {
        let reading = self.crash.lock().await.take()?;
        let crash = timeout(TIME_TO_CRASH, reading).await.ok()?.ok()?;
        (!crash.is_empty()).then_some(crash)
    }

    /// Ends the provider before its call does.
    pub fn kill(self) {
        Group::led_by(Some(self.id)).signal(Signal::SIGKILL);
    }

    pub async fn schema(&self) -> io::Result<Schema> {
        let request = async |method: &str| {
            let path = format!("/tfplugin{}.Provider/{method}", self.protocol);
            let reply = grpc::call(&self.client, grpc::empty_request(&path)?).await;
            reply.map_err(io::Error::other)?.message()
        };
        Ok(Schema {
            protocol: self.protocol,
            types: request(schema::method(self.protocol))
                .await?
                .unwrap_or_default(),
            identities: request(schema::IDENTITIES_METHOD).await?,
        })
    }
}

async fn read_crash(stderr: ChildStderr) -> String {
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut kept = Vec::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        let starts_crash = line.starts_with(b"panic: ") || line.starts_with(b"fatal error: ");
        if (starts_crash || !kept.is_empty()) && kept.len() < CRASH_LINES {
            kept.push(String::from_utf8_lossy(&line).into_owned());
        }
    }
    kept.join("\n")
}

/// The protocol and the socket, from a line such as `1|5|unix|/tmp/plugin1|grpc|`.
fn parse_handshake(line: &str) -> Option<(u32, &Path)> {
    match Vec::from_iter(line.trim().split('|'))[..] {
        ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] => {
            Some((protocol.parse().ok()?, Path::new(socket)))
        }
        _ => None,
    }
}
