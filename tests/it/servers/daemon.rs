//! The real servers that these tests start on loopback, at the moment that each test chooses.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid, User};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::rig::{Workspace, tool, wait_until};

/// Distinct ports on which nothing listens.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners
        .each_ref()
        .map(|listener| listener.local_addr().unwrap().port())
}

pub fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// The status and the body of an answer.
pub fn request(port: u16, line: &str, header: &str, body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let length = body.len();
    let head = format!("Host: 127.0.0.1:{port}\r\n{header}Content-Length: {length}");
    let message = format!("{line} HTTP/1.0\r\n{head}\r\n\r\n{body}");
    stream.write_all(message.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    (status.parse().unwrap(), body.to_owned())
}

/// A process that listens on a port, and ends with its group when this is dropped.
pub struct Daemon {
    process: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output: File = log.reopen().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0);
        let process = command.spawn().unwrap();
        let mut daemon = Self { process, log };
        wait_until("the server listens", || {
            let exit = daemon.process.try_wait().unwrap();
            assert_eq!(exit, None, "{}", daemon.log());
            listens(port)
        });
        daemon
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // PostgreSQL takes SIGQUIT for "stop now", and then ends its children, which are in
        // process groups of their own.
        let group = Pid::from_raw(self.process.id().cast_signed());
        let _ = killpg(group, Signal::SIGQUIT);
        let _ = self.process.wait();
    }
}

pub struct Vault {
    _daemon: Daemon,
    port: u16,
    /// Where the provider and the `vault` command look for a token.
    token_file: PathBuf,
}

impl Vault {
    /// The fixture, and the port at which it expects its server.
    pub fn workspace() -> (Workspace, u16) {
        let mut workspace = Workspace::fixture("servers/vault");
        let [port] = free_ports();
        workspace.set_env("TF_VAR_port", port.to_string());
        workspace.install("vault", &format!("exec {:?} \"$@\"", tool("vault")));
        (workspace, port)
    }

    /// Starts an empty Vault, which is sealed and not initialized.
    pub fn start(workspace: &Workspace, port: u16) -> Self {
        let listener = json!({"address": format!("127.0.0.1:{port}"), "tls_disable": true});
        let settings = json!({
            "storage": {"inmem": {}},
            "listener": {"tcp": listener},
            "disable_mlock": true,
            "disable_clustering": true,
        });
        let file = workspace.beside("vault.json");
        fs::write(&file, settings.to_string()).unwrap();
        let mut command = workspace.command(tool("vault"));
        Self {
            _daemon: Daemon::start(command.args(["server", "-config"]).arg(file), port),
            port,
            token_file: workspace.beside("home/.vault-token"),
        }
    }

    /// Initializes the Vault but leaves it sealed, and returns the key.
    pub fn initialize(&self) -> Value {
        let shares = json!({"secret_shares": 1, "secret_threshold": 1});
        let made = self.put("init", &shares);
        fs::write(&self.token_file, made["root_token"].as_str().unwrap()).unwrap();
        made["keys"][0].clone()
    }

    pub fn unseal(&self, key: &Value) {
        assert_eq!(self.put("unseal", &json!({ "key": key }))["sealed"], false);
    }

    pub fn has_policy(&self, name: &str) -> bool {
        let token = fs::read_to_string(&self.token_file).unwrap();
        let line = format!("GET /v1/sys/policies/acl/{name}");
        request(self.port, &line, &format!("X-Vault-Token: {token}\r\n"), "").0 == 200
    }

    fn put(&self, path: &str, body: &Value) -> Value {
        let line = format!("PUT /v1/sys/{path}");
        let (status, answer) = request(self.port, &line, "", &body.to_string());
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str(&answer).unwrap()
    }
}

pub struct Postgresql {
    daemon: Daemon,
    folder: TempDir,
    port: u16,
}

impl Postgresql {
    /// The fixture, whose provider dials `port` to reach a server at `own_port`.
    pub fn workspace(port: u16, own_port: u16) -> Workspace {
        let mut workspace = Workspace::fixture("servers/postgresql");
        workspace.copy_in("tests/fixtures/servers/tunnel", "");
        workspace.set_env("TF_VAR_port", port.to_string());
        workspace.set_env("TF_VAR_own_port", own_port.to_string());
        workspace.install("psql", &format!("exec {:?} \"$@\"", tool("psql")));
        workspace
    }

    pub fn start(port: u16) -> Self {
        let server = Self::start_in_recovery(port);
        server.end_recovery();
        server
    }

    /// Starts a server that listens, but turns every connection away because it is in recovery.
    pub fn start_in_recovery(port: u16) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
        // PostgreSQL refuses to run as root.
        let nobody = User::from_name("nobody").unwrap();
        let owner = if Uid::effective().is_root() {
            nobody
        } else {
            None
        };
        let owner = owner.map(|user| (user.uid.as_raw(), user.gid.as_raw()));
        chown(
            &folder,
            owner.map(|(uid, _)| uid),
            owner.map(|(_, gid)| gid),
        )
        .unwrap();
        let command = |name: &str| {
            let mut command = Command::new(tool(name));
            command.env_clear().current_dir(&folder).args(["-D", "."]);
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };
        let flags = ["--username=postgres", "--auth=trust", "--no-sync"];
        let made = command("initdb").args(flags).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        fs::write(folder.path().join("standby.signal"), "").unwrap();
        let mut server = command("postgres");
        server
            .args(["-h", "127.0.0.1", "-k", "", "-F", "--hot_standby=off"])
            .arg(format!("--port={port}"));
        let daemon = Daemon::start(&mut server, port);
        Self {
            daemon,
            folder,
            port,
        }
    }

    /// Does what `pg_ctl promote` does, and returns once it answers queries.
    pub fn end_recovery(&self) {
        let server = Pid::from_raw(self.daemon.process.id().cast_signed());
        wait_until("PostgreSQL is a standby", || {
            self.daemon.log().contains("entering standby mode")
        });
        fs::write(self.folder.path().join("promote"), "").unwrap();
        wait_until("PostgreSQL answers", || {
            nix::sys::signal::kill(server, Signal::SIGUSR1).unwrap();
            self.query("select 1") == "1"
        });
    }

    pub fn has_role(&self, name: &str) -> bool {
        self.query(&format!("select 1 from pg_roles where rolname = '{name}'")) == "1"
    }

    /// The query's output, which is empty if the query fails.
    pub fn query(&self, sql: &str) -> String {
        let url = format!("postgres://postgres@127.0.0.1:{}", self.port);
        let mut psql = Command::new(tool("psql"));
        let output = psql.env_clear().args(["-XAtc", sql, &url]).output();
        String::from_utf8_lossy(&output.unwrap().stdout)
            .trim()
            .into()
    }
}
