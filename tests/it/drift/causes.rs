//! stagectl names the workloads that an apply waits for, while it waits and again when it fails.

use super::add_provider;
use crate::rig::with_cloud;

const IMAGE: &str = "images.test/busybox:1";

fn deployment(name: &str, pod: &str, container: &str) -> String {
    format!(
        "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec:\n  \
         selector: {{matchLabels: {{app: {name}}} }}\n  template:\n    \
         metadata: {{labels: {{app: {name}}} }}\n    \
         spec: {{{pod} containers: [{{name: main, {container}}}]}}\n"
    )
}

#[test]
#[ignore = "slow: real pods"]
fn pods_that_cannot_run_are_named_while_the_apply_waits() {
    with_cloud("drift", |workspace, cloud| {
        cloud.run_pods();
        workspace.edit(
            "main.tf",
            "wait                       = false",
            "timeout = 900",
        );
        workspace.remove("chart/templates/rest.yaml");
        let crash = format!(
            "image: '{IMAGE}', envFrom: [{{secretRef: {{name: login}} }}], \
             readinessProbe: {{exec: {{command: ['false']}} }}, \
             command: [sh, -c, 'printf \"\\033[31mno database for $WORD\\nword-of-terraform\\n\"; exit 7']"
        );
        // This registry closes every connection at once.
        let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let missing = format!("{}/missing:1", registry.local_addr().unwrap());
        std::thread::spawn(move || {
            for connection in registry.incoming() {
                drop(connection);
            }
        });
        let templates = [
            deployment(
                "far",
                "nodeSelector: {disk: fast},",
                &format!("image: '{IMAGE}'"),
            ),
            deployment("typo", "", &format!("image: '{missing}'")),
            deployment("crash", "", &crash),
            "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, \
             stringData: {WORD: word-of-the-pod} }\n"
                .to_owned(),
        ];
        workspace.write("chart/templates/web.yaml", templates.concat());
        let variable =
            "variable \"word\" {\n sensitive = true\n default = \"word-of-terraform\"\n}";
        workspace.write("word.tf", variable);

        workspace
            .stagectl("up --auto-approve --through cluster")
            .exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("wait node/node --for=create --timeout=300s");
        cluster.kubectl("wait node/node --for=condition=Ready --timeout=300s");
        // The API server fetches logs from the node's address, and kubelet gives none on loopback.
        let address =
            r#"{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}"#;
        cluster.kubectl(&format!(
            "patch node/node --subresource=status --type=merge -p '{address}'"
        ));

        let mut up = workspace.start("up --auto-approve");
        up.wait_for("creating helm_release.app");
        for cause in [
            "cannot be scheduled: 0/1 nodes are available",
            &format!("cannot pull image {missing}: "),
            "exit code 7 (Error), after logging: no database for (masked) | (masked)",
        ] {
            up.wait_for(cause);
        }
        // Helm's wait ends once the workloads need no pods.
        cluster.kubectl("scale deployment --all --replicas=0");
        up.finish()
            .exits(0)
            .says("waiting for Deployment default/crash of release app")
            .never_says("word-of")
            .never_says("\x1b");
    });
}

#[test]
#[ignore = "slow: waits for time-outs"]
fn a_workload_without_a_pod_is_named_while_it_is_awaited_and_when_it_fails() {
    with_cloud("drift", |workspace, _| {
        add_provider(workspace, "kubernetes", "");
        workspace.edit(
            "main.tf",
            "wait                       = false",
            "timeout = 12",
        );
        let hook = "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: migrate\n  \
                    annotations: {helm.sh/hook: pre-install}\nspec:\n  template:\n    \
                    spec: {restartPolicy: Never, containers: [{name: job, image: job}]}\n";
        workspace.write("chart/templates/hook.yaml", hook);
        let code = r#"
            resource "kubernetes_deployment_v1" "own" {
              metadata { name = lower("OWN") }
              spec {
                selector { match_labels = { app = "own" } }
                template {
                  metadata { labels = { app = "own" } }
                  spec {
                    container {
                      name  = "own"
                      image = "own"
                    }
                  }
                }
              }
              timeouts { create = "12s" }
            }
        "#;
        workspace.write("own.tf", code);
        workspace
            .stagectl("up --auto-approve")
            .exits(1)
            .says("waiting for Job default/migrate, a hook of release app")
            .says("waiting for Deployment default/own (")
            .says("Job default/migrate, a hook of release app is not ready: not complete")
            .says("Deployment default/own is not ready: ");
    });
}
