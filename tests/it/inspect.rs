//! `status` and `exec` use fresh credentials, and write no state.

use std::path::Path;

use serde_json::{Value, json};

use crate::rig::Action::Create;
use crate::rig::{Access, with_cloud};

#[test]
fn status_and_exec_work_after_the_stored_token_has_expired_and_leave_the_state_alone() {
    with_cloud("eks", |workspace, cloud| {
        workspace
            .stagectl("status")
            .exits(0)
            .says("network: nothing in the state")
            .says("gate helm: closed");
        workspace
            .stagectl("exec -- kubectl version")
            .exits(1)
            .says("stagectl up");
        cloud
            .on(Create, "aws_eks_addon.storage")
            .times(1)
            .fail_afterwards("no room");
        workspace.stagectl("up --auto-approve").exits(1);
        cloud.expire_tokens();
        let state = workspace.read("terraform.tfstate");

        let status = workspace.stagectl("status").exits(0);
        status
            .says("cluster: 5 resources")
            .says("tainted: aws_eks_addon.storage")
            .says("gate kubernetes: open");
        workspace
            .stagectl("exec -- kubectl get namespaces")
            .exits(0)
            .says("kube-system");
        let script = r#"echo "$KUBECONFIG"; ls -ld "$KUBECONFIG" "${KUBECONFIG%/*}"; exit 9"#;
        let look = workspace
            .stagectl(&format!("exec -- sh -c '{script}'"))
            .exits(9);
        assert!(!Path::new(look.stdout.lines().next().unwrap()).exists());
        look.says("-rw-------").says("drwx------");
        workspace
            .stagectl("exec --provider helm.blue -- kubectl version")
            .exits(3)
            .says("kubernetes, helm");

        cloud.set_access(Access::Revoked);
        let status = workspace.stagectl("status --format json").exits(0);
        assert_eq!(cloud.secrets_in(&status.output()), [""; 0]);
        let apps = &serde_json::from_str::<Value>(&status.stdout).unwrap()["stages"][2];
        assert_eq!(apps["tainted"], json!(["aws_eks_addon.storage"]));
        assert_eq!(apps["gates"][0]["state"], "closed");
        assert!(
            apps["gates"][0]["reason"]
                .as_str()
                .unwrap()
                .starts_with("401")
        );
        assert_eq!(workspace.read("terraform.tfstate"), state);
    });
}
