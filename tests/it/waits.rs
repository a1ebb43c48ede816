//! Each kind of wait passes, times out saying what it lacks, and fails early where it can tell.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::rig::{Workspace, isolated, serve, with_cloud};

const UP: &str = "up --auto-approve";
/// The time limit of a wait that must end by itself. A test that reaches it has failed.
const LONG: &str = "90s";

fn declare(workspace: &Workspace, timeout: &str, waits: &[&str]) {
    let waits: Vec<_> = waits
        .iter()
        .map(|keys| format!("[[stage.wait]]\n{keys}\ntimeout = \"{timeout}\"\n"))
        .collect();
    workspace.write(
        "stages.toml",
        format!("[[stage]]\nname = \"all\"\n{}", waits.concat()),
    );
}

#[track_caller]
fn times_out(workspace: &Workspace, wait: &str, lacking: &str) {
    declare(workspace, "1s", &[wait]);
    workspace
        .stagectl(UP)
        .exits(1)
        .says("timed out")
        .says(lacking);
}

#[track_caller]
fn fails_early(workspace: &Workspace, wait: &str, reason: &str) {
    declare(workspace, LONG, &[wait]);
    workspace
        .stagectl(UP)
        .exits(1)
        .says("has failed")
        .says(reason)
        .never_says("timed out");
}

#[test]
fn waits_for_an_endpoint_a_port_and_a_command() {
    isolated(|| {
        let status = Arc::new(AtomicU16::new(503));
        let answer = Arc::clone(&status);
        let server = serve(move |_| (answer.load(Ordering::SeqCst), "{}".to_owned()));
        let closed = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let workspace = Workspace::empty();
        workspace.write(
            "main.tf",
            format!(
                "resource \"terraform_data\" \"web\" {{ input = \"{server}\" }}\n\
                 output \"web\" {{ value = terraform_data.web.output }}\n\
                 output \"closed\" {{\n  value = \"{closed}\"\n  sensitive = true\n}}\n"
            ),
        );
        let http = "http = \"http://${output.web}/healthz\"";
        let tcp = "tcp = \"${output.closed}\"";
        let command =
            r#"command = ["sh", "-c", "test -e ready || { echo no file yet >&2; exit 1; }"]"#;

        declare(&workspace, LONG, &["tcp = \"${output.wep}\""]);
        workspace
            .stagectl(UP)
            .exits(3)
            .says("stages.toml:")
            .says("did you mean `web`");
        times_out(&workspace, http, "503");
        // Nothing is left to change, and the wait still decides the run.
        times_out(&workspace, http, "503");
        assert_eq!(workspace.count_calls("apply"), 0);
        times_out(&workspace, tcp, "refused");
        workspace
            .stagectl(UP)
            .exits(1)
            .never_says(&closed.to_string());
        times_out(&workspace, command, "no file yet");
        times_out(
            &workspace,
            r#"command = ["sleep", "600"]"#,
            "did not finish",
        );
        fails_early(
            &workspace,
            r#"command = ["no-such-program"]"#,
            "could not be started",
        );
        workspace.write("bad.tf", "output \"bad\" { value = \"no address\" }");
        fails_early(&workspace, "http = \"http://${output.bad}/\"", "URL");
        fails_early(&workspace, "tcp = \"${output.bad}\"", "PORT");

        declare(&workspace, LONG, &[http, tcp, command]);
        let mut up = workspace.start(UP);
        for lacking in ["503", "refused", "no file yet"] {
            up.wait_for(lacking);
        }
        status.store(200, Ordering::SeqCst);
        let _listener = TcpListener::bind(closed).unwrap();
        workspace.write("ready", "");
        up.finish().exits(0);
    });
}

const PROVIDER: &str = r#"
provider "kubernetes" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
}"#;

const OBJECTS: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
---
apiVersion: v1
kind: Node
metadata: {name: one, labels: {pool: gpu}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
";

#[test]
fn waits_for_objects_and_nodes_with_the_provider_s_credentials() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("provider.tf", PROVIDER);
        let deployment = "object = \"deploy/web\"";
        let nodes = "nodes = 1\nselector = \"pool=gpu\"";
        times_out(workspace, deployment, "does not exist");
        let cluster = cloud.cluster("main");
        let set_status = |object: &str, status: &str| {
            cluster.kubectl(&format!(
                "patch {object} --subresource=status --type=merge -p '{{\"status\": {status}}}'"
            ));
        };
        cluster.apply(OBJECTS);
        times_out(workspace, nodes, "0 of 1");
        set_status(
            "deployment/web",
            r#"{"observedGeneration": 1, "conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]}"#,
        );
        fails_early(workspace, deployment, "eadline");
        fails_early(workspace, "nodes = 1\nselector = \"a b c\"", "selector");

        set_status("deployment/web", r#"{"conditions": []}"#);
        let condition = "object = \"node/one\"\ncondition = \"DiskPressure=False\"";
        declare(
            workspace,
            LONG,
            &[deployment, nodes, condition, "object = \"configmap/plain\""],
        );
        let mut up = workspace.start(UP);
        up.wait_for("0 of 1");
        cloud.expire_tokens();
        set_status(
            "deployment/web",
            r#"{"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}]}"#,
        );
        set_status(
            "node/one",
            r#"{"conditions": [{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "False"}]}"#,
        );
        up.finish().exits(0);
    });
}
