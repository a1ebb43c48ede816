//! Upgrades that delete a claim, or hold a secret, in ways that their rendering alone does not show.

use super::release_changes::{CLAIM, PROVIDER, RELEASE};
use crate::faults::volume_claims::bind;
use crate::rig::{tool, with_cloud};

/// Once `stores` is on, one upgrade adds the claim and the namespace, and the next deletes them.
const LOOKING_UP: &str = r#"
{{ if and .Values.stores (not (lookup "v1" "PersistentVolumeClaim" "default" "data")) }}
CLAIM
{{ end }}
---
{{ if and .Values.stores (not (lookup "v1" "Namespace" "" "store")) }}
apiVersion: v1
kind: Namespace
metadata: {name: store}
{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data:
  url: {{ dig "data" "url" "" (lookup "v1" "Secret" "default" "outside") | b64dec | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: hook, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
stringData: {login: {{ .Values.login | quote }}}
---
apiVersion: v1
kind: Secret
metadata: {name: queue}
stringData: {url: "amqp://me:{{ .Values.queue }}@host"}
"#;

const ADOPTED: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {pin: {{ required "a pin is needed" .Values.pin | quote }}, note: {{ .Values.note | default "none" }}}
---
{{ if .Values.stores }}
CLAIM
{{ end }}
"#;

const ADOPTIONS: &str = r#"
import {
  to = helm_release.imported
  id = "default/imported"
}
resource "helm_release" "imported" {
  name   = "imported"
  chart  = "./adopted"
  values = ["pin: a"]
  wait   = false
}
resource "helm_release" "taken" {
  name            = "taken"
  chart           = "./adopted"
  upgrade_install = true
  set_wo          = [{ name = "pin", value = "a" }]
  set_wo_revision = 1
  wait            = false
}
"#;

#[test]
fn adopted_releases_and_charts_that_look_things_up_lose_no_claim_and_show_no_secret() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let own_claim = CLAIM.replace("name: data", "name: {{ .Release.Name }}");
        for (chart, template) in [
            ("chart", LOOKING_UP.replace("CLAIM", CLAIM)),
            ("adopted", ADOPTED.replace("CLAIM", &own_claim)),
        ] {
            let about = format!("{{apiVersion: v2, name: {chart}, version: 1.0.0}}");
            workspace.write(&format!("{chart}/Chart.yaml"), about);
            workspace.write(&format!("{chart}/templates/all.yaml"), template);
        }
        workspace.write("app.tf", [PROVIDER, RELEASE].concat());
        workspace.write("values.yaml", "login: hidden-1\nqueue: hidden-2\n");
        workspace.stagectl("up --auto-approve").exits(0);

        let cluster = cloud.cluster("main");
        cluster.kubectl("create secret generic outside --from-literal=url=hidden-3");
        workspace.write("kubeconfig", cluster.kubeconfig());
        workspace.install("helm", &format!("exec {:?} \"$@\"", tool("helm")));
        for arguments in [
            "upgrade app chart --reuse-values",
            "install imported adopted --set pin=a,note=hidden-4",
            "install taken adopted --set pin=a",
        ] {
            let helm = format!("helm {arguments} --set stores=true --kubeconfig kubeconfig");
            workspace.run(&helm).exits(0);
        }
        cluster.apply(&CLAIM.replace("name: data", "name: inside, namespace: store"));
        bind(cloud, "store", "inside");
        for name in ["data", "imported", "taken"] {
            bind(cloud, "default", name);
        }

        workspace.write("adoptions.tf", ADOPTIONS);
        workspace.write(
            "values.yaml",
            "login: hidden-5\nqueue: hidden-6\nstores: true\nusers: [{name: b, password: hidden-7}]",
        );
        workspace
            .stagectl("plan --markdown plan.md")
            .exits(0)
            .says("delete possibly PersistentVolumeClaim default/data")
            .says("delete possibly PersistentVolumeClaim store/inside")
            .says("perhaps delete Namespace store")
            .says(r#"data.note: changed to "none""#)
            .says("+ users[b]")
            .never_says("cannot be rendered")
            .never_says("hidden-");
        let markdown = workspace.read("plan.md");
        assert!(!markdown.contains("hidden-"), "{markdown}");

        workspace
            .stagectl("up --auto-approve")
            .exits(4)
            .says("would delete")
            .says("default/imported (1Gi), in the upgrade of helm_release.imported")
            .says("default/taken (1Gi), in the upgrade of helm_release.taken");
        let claims = cluster.list("/api/v1/persistentvolumeclaims");
        assert_eq!(claims.len(), 4);
    });
}
