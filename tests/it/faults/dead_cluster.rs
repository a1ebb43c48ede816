//! `down` forgets a cluster's objects without a flag only if there is evidence that the cluster is
//! dead.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::*;
use crate::rig::with_cloud;

/// Listens with a full backlog, so that further connections hang until the result is dropped.
fn stay_silent_at(address: SocketAddr) -> (TcpListener, Vec<TcpStream>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_io().build().unwrap();
    let _entered = runtime.enter();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    let listener = socket.listen(1).unwrap().into_std().unwrap();
    let mut backlog = Vec::new();
    loop {
        match TcpStream::connect_timeout(&address, Duration::from_secs(1)) {
            Ok(connection) => backlog.push(connection),
            Err(error) if error.kind() == ErrorKind::TimedOut => return (listener, backlog),
            Err(error) => panic!("a full backlog does not make {address} silent: {error}"),
        }
    }
}

#[test]
fn a_time_out_is_no_proof_that_a_cluster_is_dead() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, CONFIG_MAP].concat());
        workspace.stagectl(UP).exits(0);
        workspace.write("stages.toml", "[gate]\ntimeout = \"1s\"");

        // A live cluster looks like this from the wrong cloud account and from outside its network.
        let address = cloud.cluster("main").address;
        cloud.delete("azurerm_kubernetes_cluster.main");
        let silence = stay_silent_at(address);
        stops(workspace, DOWN, 1).says("--forget-unreachable");

        drop(silence);
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}
