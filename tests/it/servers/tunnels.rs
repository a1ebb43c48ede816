//! A server that can be reached only through a `[[tunnel]]`.

use std::net::TcpListener;

use super::daemon::{Postgresql, free_ports, listens};
use super::down_empties_the_server_first;
use crate::rig::{Workspace, isolated, with_cloud};

fn declare(workspace: &Workspace, command: &[&str]) {
    let tunnel = format!("[[tunnel]]\nproviders = [\"postgresql\"]\ncommand = {command:?}\n");
    workspace.write("stages.toml", tunnel);
}

fn behind_a_tunnel(port: u16, own_port: u16) -> Workspace {
    let workspace = Postgresql::workspace(port, own_port);
    let from = port.to_string();
    let to = own_port.to_string();
    declare(&workspace, &["python3", "forward.py", &from, &to]);
    workspace
}

#[test]
fn a_server_behind_a_tunnel_that_dies_once_comes_up_and_goes_down() {
    isolated(|| {
        let [port, own_port] = free_ports();
        let workspace = behind_a_tunnel(port, own_port);
        let server = Postgresql::start(own_port);
        let dies_once = |run: &dyn Fn()| {
            workspace.write("tunnel-starts", "");
            workspace.write("tunnel-dies", "");
            run();
            assert!(!workspace.path("tunnel-dies").exists());
            assert!(workspace.read("tunnel-starts").lines().count() >= 2);
            assert!(!listens(port), "the tunnel outlives the run");
        };

        dies_once(&|| drop(workspace.stagectl("up --auto-approve").exits(0)));
        assert!(server.has_role("app"));
        // Now that the server exists, the survey itself needs the tunnel.
        dies_once(&|| drop(workspace.stagectl("up --auto-approve").exits(0)));
        assert_eq!(workspace.count_calls("apply"), 0);
        dies_once(&|| down_empties_the_server_first(&workspace));
    });
}

#[test]
fn a_port_that_something_else_holds_stops_the_run() {
    isolated(|| {
        let [port, own_port] = free_ports();
        let workspace = behind_a_tunnel(port, own_port);
        let _stranger = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let up = workspace.stagectl("up --auto-approve");
        assert_ne!(up.says("tunnel").says(&port.to_string()).code, 0);
        assert!(!workspace.path("tunnel-starts").exists());
        assert!(!workspace.state().holds("postgresql_role.app"));
    });
}

#[test]
#[ignore = "slow: starts a cluster for its kubeconfig"]
fn a_tunnel_that_fails_has_its_output_shown_and_its_kubeconfig_masked() {
    with_cloud("gate-token", |workspace, cloud| {
        let [port] = free_ports();
        workspace.copy_in("tests/fixtures/servers/late-address", "");
        workspace.edit("app.tf", "balancer = false", "balancer = true");
        let database = Postgresql::workspace(port, port).read("main.tf");
        let own = "resource \"terraform_data\" \"server\" {";
        let in_cluster = format!("{own}\n  depends_on = [kubernetes_service_v1.web]");
        workspace.write("database.tf", database.replace(own, &in_cluster));
        workspace.write("terraform.tfvars", format!("port = {port}\nown_port = 0"));
        // The tunnel prints something only on its first start, as if the later ones had not had the
        // time.
        let script = "[ -e seen ] && exit 1; \
                      cp $KUBECONFIG seen; grep token seen; echo no pod is ready; exit 1";
        declare(workspace, &["sh", "-c", script]);
        let tunnel = workspace.read("stages.toml");
        workspace.write("stages.toml", tunnel + "[gate]\ntimeout = \"10s\"\n");

        let up = workspace.stagectl("up --auto-approve").exits(1);
        assert_ne!(cloud.secrets_in(&workspace.read("seen")), [""; 0]);
        let output = up.says("no pod is ready").says("(masked)").output();
        assert_eq!(cloud.secrets_in(&output), [""; 0]);
    });
}

#[test]
#[ignore = "slow: starts a cluster"]
fn a_cluster_behind_a_tunnel_comes_up_serves_exec_and_goes_down() {
    with_cloud("gate-token", |workspace, cloud| {
        let [port] = free_ports();
        workspace.stagectl("up --auto-approve").exits(0);
        let endpoint = cloud.cluster("main").endpoint().to_owned();
        let own_port = endpoint.rsplit(':').next().unwrap();
        let app = format!(
            r#"provider "kubernetes" {{
                 host                   = "https://127.0.0.1:{port}"
                 cluster_ca_certificate = local.authority
                 token                  = local.token
               }}
               resource "kubernetes_config_map_v1" "app" {{
                 metadata {{ name = "app" }}
               }}"#
        );
        workspace.write("app.tf", app);
        workspace.copy_in("tests/fixtures/servers/tunnel", "");
        let command = ["python3", "forward.py", &port.to_string(), own_port];
        let tunnel = format!("[[tunnel]]\nproviders = [\"kubernetes\"]\ncommand = {command:?}\n");
        workspace.write("stages.toml", tunnel);
        workspace.stagectl("up --auto-approve").exits(0);

        let script = "kubectl get configmap app && echo ready; \
                      until test -e go; do sleep 0.1; done; kubectl get configmap app";
        let mut shell = workspace.start(&format!("exec -- sh -c '{script}'"));
        shell.wait_for("ready");
        // The renewal must not mistake the tunnel that `exec` has opened for another program's.
        cloud.expire_tokens();
        workspace.write("go", "");
        shell.finish().exits(0);
        assert!(!listens(port), "the tunnel outlives the command");

        workspace.stagectl("down --auto-approve").exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}
