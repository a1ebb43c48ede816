//! The order of a whole teardown. The test plays the controllers: it looks at the cluster while a
//! finalizer holds the run up, and then lets go.

use serde_json::{Value, json};

use super::*;
use crate::rig::{Running, with_cloud};

pub const CLAIM_PATH: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data";
pub const CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

/// A volume that is bound to a deleted claim, as its driver finds it before it deletes the disk.
const VOLUME: &str = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  persistentVolumeReclaimPolicy: Delete
  csi: {driver: disks.example, volumeHandle: disk}
  claimRef: {namespace: default, name: gone, uid: gone}
";

const CONTROLLERS: &str = r#"
resource "helm_release" "controller" {
  for_each = toset(["argo-cd", "karpenter"])
  name     = each.key
  chart    = "${path.root}/${each.key}"
}

resource "kubernetes_manifest" "shop" {
  manifest = {
    apiVersion = "argoproj.io/v1"
    kind       = "Application"
    metadata   = { name = "shop", namespace = "default", finalizers = ["resources-finalizer.argocd.argoproj.io"] }
    spec       = { syncPolicy = { automated = { selfHeal = true } } }
  }
}
"#;

/// A custom resource named `shop`, in the namespace `default`.
#[derive(Clone, Copy)]
pub struct Custom {
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
}

pub const fn custom(group: &'static str, kind: &'static str, plural: &'static str) -> Custom {
    Custom {
        group,
        kind,
        plural,
    }
}

const APPLICATION: Custom = custom("argoproj.io", "Application", "applications");
const APPLICATION_SET: Custom = custom("argoproj.io", "ApplicationSet", "applicationsets");
pub const KUSTOMIZATION: Custom = custom(
    "kustomize.toolkit.fluxcd.io",
    "Kustomization",
    "kustomizations",
);
const HELM_RELEASE: Custom = custom("helm.toolkit.fluxcd.io", "HelmRelease", "helmreleases");
pub const GATEWAY: Custom = custom("gateway.networking.k8s.io", "Gateway", "gateways");
pub const NODE_POOL: Custom = custom("karpenter.sh", "NodePool", "nodepools");
const NODE_CLASS: Custom = custom("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses");

impl Custom {
    fn is_namespaced(self) -> bool {
        !self.group.starts_with("karpenter")
    }

    pub fn path(self) -> String {
        let scope = if self.is_namespaced() {
            "namespaces/default/"
        } else {
            ""
        };
        format!("/apis/{}/v1/{scope}{}/shop", self.group, self.plural)
    }

    pub fn definition(self) -> Value {
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": anything}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{}.{}", self.plural, self.group),
                "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"},
            },
            "spec": {
                "group": self.group,
                "scope": if self.is_namespaced() { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [
                    {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
                ],
            },
        })
    }

    pub fn object(self, spec: Value) -> Value {
        json!({
            "apiVersion": format!("{}/v1", self.group),
            "kind": self.kind,
            "metadata": {"name": "shop", "finalizers": [format!("{}/termination", self.group)]},
            "spec": spec,
        })
    }
}

fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// Installs the CRDs of these kinds.
pub fn define(cloud: &Cloud, kinds: &[Custom]) {
    let cluster = cloud.cluster("main");
    cluster.apply(&list(&Vec::from_iter(
        kinds.iter().map(|kind| kind.definition()),
    )));
    cluster.kubectl("wait --for=condition=Established crd --all --timeout=10m");
}

/// Plays the controller that has finished with an object.
pub fn let_go(cloud: &Cloud, object: &str) {
    cloud.cluster("main").kubectl(&format!(
        r#"patch {object} --type=merge '--patch={{"metadata":{{"finalizers":null}}}}'"#
    ));
}

fn build(workspace: &Workspace, cloud: &Cloud) {
    for chart in ["argo-cd", "karpenter"] {
        workspace.copy_in("tests/fixtures/eks/chart", chart);
        workspace.edit(
            &format!("{chart}/Chart.yaml"),
            "name: app",
            &format!("name: {chart}"),
        );
    }
    workspace.write("controllers.tf", CONTROLLERS);
    workspace
        .stagectl("up --auto-approve --through cluster")
        .exits(0);
    let cluster = cloud.cluster("main");
    let kinds = [
        APPLICATION,
        APPLICATION_SET,
        KUSTOMIZATION,
        HELM_RELEASE,
        GATEWAY,
        NODE_POOL,
        NODE_CLASS,
    ];
    define(cloud, &kinds);
    workspace.stagectl(UP).exits(0);
    cluster.apply(&list(&[
        APPLICATION_SET.object(json!({"template": {"spec": {"syncPolicy": {"automated": {}}}}})),
        KUSTOMIZATION.object(json!({"prune": true})),
        HELM_RELEASE.object(json!({"driftDetection": {"mode": "enabled"}})),
        GATEWAY.object(json!({})),
        NODE_POOL.object(json!({})),
        NODE_CLASS.object(json!({})),
    ]));
    cluster.apply(CLAIM);
    cluster.apply(VOLUME);
    cluster.kubectl("create poddisruptionbudget shop --selector=a=b --min-available=1");
    cluster.kubectl("create ingress shop --rule=/=web:80");
    cluster.kubectl("create deployment argocd-application-controller --image=argoproj/argocd");
    add_balancer(cloud, "main", "web");
}

#[test]
fn gitops_is_paused_first_and_controllers_outlive_both_drains() {
    with_cloud("eks", |workspace, cloud| {
        build(workspace, cloud);
        let cluster = cloud.cluster("main");
        let spec = |custom: Custom| cluster.get(&custom.path()).unwrap()["spec"].clone();
        let is_going =
            |path: &str| !cluster.get(path).unwrap()["metadata"]["deletionTimestamp"].is_null();
        let is_installed = |name| {
            cluster
                .objects()
                .contains(&format!("release/default/{name}"))
        };
        let wait_for_delete = |down: &mut Running, path: &str| {
            down.wait_until(&format!("it deletes {path}"), |_| is_going(path));
        };
        let let_go = |object| let_go(cloud, object);

        cluster.stall_balancers(true);
        let mut down = workspace.start("down --auto-approve --delete-volumes");
        wait_for_delete(&mut down, "/api/v1/namespaces/default/services/web");
        assert_eq!(spec(APPLICATION)["syncPolicy"], json!({}));
        assert_eq!(
            spec(APPLICATION_SET)["template"]["spec"]["syncPolicy"],
            json!({})
        );
        assert_eq!(spec(KUSTOMIZATION)["suspend"], true);
        assert_eq!(
            spec(HELM_RELEASE),
            json!({"driftDetection": {"mode": "disabled"}})
        );
        assert!(is_installed("app") && is_going(&GATEWAY.path()));
        assert_eq!(
            cluster.get("/apis/networking.k8s.io/v1/namespaces/default/ingresses/shop"),
            None
        );
        let_go("gateway/shop");
        cluster.stall_balancers(false);

        // Terraform waits for the Application's finalizer, which only a running Argo CD clears.
        wait_for_delete(&mut down, &APPLICATION.path());
        let argo = "/apis/apps/v1/namespaces/default/deployments/argocd-application-controller";
        assert_eq!(cluster.get(argo).unwrap()["spec"]["replicas"], 1);
        assert!(is_installed("argo-cd"));
        assert!(!is_going(CLAIM_PATH));
        let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/shop";
        assert_eq!(cluster.get(budget), None);
        add_balancer(cloud, "main", "late");
        let_go("application/shop");

        wait_for_delete(&mut down, CLAIM_PATH);
        assert!(!has_balancer(cloud, "late") && !is_installed("app"));
        assert!(!is_going(&NODE_POOL.path()));
        let_go("persistentvolumeclaim/data");

        down.wait_for("PersistentVolume disk");
        assert!(!is_going("/api/v1/persistentvolumes/disk") && !is_going(&NODE_POOL.path()));
        let_go("persistentvolume/disk");
        cluster.kubectl("delete persistentvolume disk");

        wait_for_delete(&mut down, &NODE_POOL.path());
        assert!(!is_going(&NODE_CLASS.path()));
        let_go("nodepool/shop");

        wait_for_delete(&mut down, &NODE_CLASS.path());
        assert!(is_installed("karpenter"));
        let_go("ec2nodeclass/shop");

        down.finish()
            .exits(0)
            .says("pause Application default/shop")
            .says("delete NodePool shop");
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}
