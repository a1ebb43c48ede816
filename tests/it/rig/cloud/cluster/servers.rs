//! The processes of one cluster, started so as to cost as little as they can.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::rig::isolation::python;
use crate::rig::programs::RARE_GARBAGE_COLLECTION;
use crate::rig::{repository, tool};

/// These API groups are switched off, since each costs time at start-up and in each provider's
/// discovery.
const UNUSED_APIS: &str = "autoscaling/v2=false,certificates.k8s.io/v1=false,\
    events.k8s.io/v1=false,flowcontrol.apiserver.k8s.io/v1=false,node.k8s.io/v1=false,\
    resource.k8s.io/v1=false,scheduling.k8s.io/v1=false";

const WORKLOAD_CONTROLLERS: &str = "daemonset,deployment,disruption,garbagecollector,job,\
    nodelifecycle,persistentvolume-binder,pv-protection,pvc-protection,replicaset,statefulset";

/// Dropping this kills the processes and removes their files.
pub struct Servers {
    children: Vec<(&'static str, Child)>,
    folder: TempDir,
}

impl Servers {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("stagectl-cluster-")
            .tempdir()
            .unwrap();
        Self {
            children: Vec::new(),
            folder,
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, file: &str, content: &str) -> PathBuf {
        let path = self.folder().join(file);
        fs::write(&path, content).unwrap();
        path
    }

    /// Starts etcd and the API server, which reads the files named here from the folder.
    pub fn start_api_server(&mut self, port: u16) {
        let [etcd, etcd_peer] = [(); 2].map(|()| format!("http://{}", free_address()));
        self.start(
            "etcd",
            &[
                "--unsafe-no-fsync",
                &format!("--listen-client-urls={etcd}"),
                &format!("--advertise-client-urls={etcd}"),
                &format!("--listen-peer-urls={etcd_peer}"),
            ],
        );
        self.start(
            "kube-apiserver",
            &[
                &format!("--etcd-servers={etcd}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--client-ca-file=authority.crt",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=server.crt",
                "--service-account-signing-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authentication-token-webhook-config-file=authenticate.json",
                "--authentication-token-webhook-cache-ttl=0",
                "--authorization-mode=Webhook",
                "--authorization-webhook-config-file=authorize.json",
                "--authorization-webhook-cache-authorized-ttl=0",
                "--authorization-webhook-cache-unauthorized-ttl=0",
                &format!("--runtime-config={UNUSED_APIS}"),
                "--disable-admission-plugins=Priority,RuntimeClass,ServiceAccount",
                "--enable-priority-and-fairness=false",
                "--watch-cache=false",
                "--profiling=false",
                "--etcd-count-metric-poll-period=0",
            ],
        );
    }

    pub fn start_namespace_controller(&mut self) {
        self.start(
            "kube-controller-manager",
            &[
                "--kubeconfig=admin.json",
                "--controllers=namespace-controller",
                "--leader-elect=false",
                "--secure-port=0",
            ],
        );
    }

    /// Starts a node, and the scheduler and controllers that put workloads on it.
    pub fn start_node(&mut self) {
        let common = [
            "--kubeconfig=admin.json",
            "--leader-elect=false",
            "--secure-port=0",
            "--feature-gates=DynamicResourceAllocation=false",
        ];
        self.start("kube-scheduler", &common);
        let controllers = format!("--controllers={WORKLOAD_CONTROLLERS}");
        let own = [&*controllers, "--pvclaimbinder-sync-period=1s"];
        let mut manager = Command::new(tool("kube-controller-manager"));
        self.spawn("workload-controllers", manager.args(common).args(own));
        let mut node = Command::new(python());
        node.arg(repository("tests/it/rig/node.py"));
        self.spawn("node", node.arg(tool("kubelet").parent().unwrap()));
    }

    /// The log of a process that has exited, if one has.
    pub fn failure(&mut self) -> Option<String> {
        let mut children = self.children.iter_mut();
        let name = children.find_map(|(name, child)| child.try_wait().unwrap().map(|_| *name))?;
        Some(fs::read_to_string(self.folder().join(format!("{name}.log"))).unwrap())
    }

    fn start(&mut self, name: &'static str, arguments: &[&str]) {
        self.spawn(name, Command::new(tool(name)).args(arguments));
    }

    fn spawn(&mut self, name: &'static str, command: &mut Command) {
        let log = File::create(self.folder().join(format!("{name}.log"))).unwrap();
        let child = command
            .current_dir(self.folder())
            .env_clear()
            .envs([RARE_GARBAGE_COLLECTION])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();
        self.children.push((name, child));
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for (_, child) in self.children.iter_mut().rev() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// An address that was free a moment ago.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}
