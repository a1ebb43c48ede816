//! What `stagectl kubeconfig` writes, and what it does to the file that it merges into.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::UP;
use crate::rig::{STAGECTL, Workspace, with_cloud};
use crate::samples::CONFIG_MAP;

const MERGE: &str = "kubeconfig --merge --context ours";
const MINE: &str = "current-context: mine\ncontexts:\n- name: mine\n  context: {namespace: kept}\n";

fn with_a_built_cluster(test: impl FnOnce(&mut Workspace)) {
    with_cloud("gate-token", |workspace, _| {
        workspace.write("app.tf", CONFIG_MAP);
        workspace.stagectl(UP).exits(0);
        workspace.set_env("KUBECONFIG", workspace.path("kube/config"));
        test(workspace);
    });
}

/// The current context, and each other context that kubectl finds, with its namespace.
fn contexts_for_kubectl(workspace: &Workspace) -> String {
    let template = "{.current-context}:{range .contexts[*]} {.name}/{.context.namespace}{end}";
    let view = format!("kubectl config view -o 'jsonpath={template}'");
    workspace.run(&view).exits(0).stdout
}

#[test]
fn a_merge_takes_each_file_that_kubectl_reads() {
    with_a_built_cluster(|workspace| {
        let aliases = ["*on"; 200].join(", ");
        let extension = format!("{{name: many, extension: {{first: &on yes, rest: [{aliases}]}}}}");
        let files = [
            format!("{MINE}---\n"),
            format!("current-context: overridden\n{MINE}"),
            format!("{MINE}extensions: [{extension}]\n"),
            format!("{MINE}---\ncurrent-context: ignored\n"),
        ];
        for file in files {
            workspace.write("kube/config", &file);
            assert_eq!(contexts_for_kubectl(workspace), "mine: mine/kept", "{file}");
            let merged = workspace.stagectl(MERGE).exits(0);
            assert_eq!(
                contexts_for_kubectl(workspace),
                "mine: mine/kept ours/",
                "{file}"
            );
            if file.contains("overridden") || file.contains("ignored") {
                let copy = merged.stderr.trim().rsplit(' ').next().unwrap();
                assert_eq!(fs::read_to_string(copy).unwrap(), file);
            }
        }
        for namespace in ["12e4567", "tRue"] {
            workspace.write("kube/config", MINE.replace("kept", namespace));
            workspace.stagectl(MERGE).exits(0);
            assert_eq!(
                contexts_for_kubectl(workspace),
                format!("mine: mine/{namespace} ours/")
            );
        }
        workspace.write("kube/config", "# Nothing yet.\n");
        workspace.stagectl(MERGE).exits(0);
        assert_eq!(contexts_for_kubectl(workspace), "ours: ours/");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_merge_leaves_its_target_the_same_kind_of_file_with_the_same_owner() {
    with_a_built_cluster(|workspace| {
        let target = workspace.path("kube/config");
        let merge_with_mounted = |source: &str| {
            let script = format!("mount --bind {source} kube/config && {STAGECTL} {MERGE}");
            workspace.write("merge.sh", script);
            workspace.run("unshare --map-root-user --mount sh merge.sh")
        };

        workspace.write("kube/config", "");
        workspace.write("elsewhere", MINE);
        merge_with_mounted("elsewhere").exits(0);
        assert!(workspace.read("elsewhere").contains("stagectl-ours"));

        // A socket stands for a device, which only root could make.
        workspace.remove("kube/config");
        std::os::unix::net::UnixListener::bind(&target).unwrap();
        workspace
            .stagectl(MERGE)
            .exits(3)
            .says("is not a regular file");
        assert!(fs::metadata(&target).unwrap().file_type().is_socket());

        workspace.remove("kube/config");
        workspace.write("kube/config", MINE);
        if nix::unistd::geteuid().is_root() {
            std::os::unix::fs::chown(&target, Some(4321), Some(4321)).unwrap();
        }
        let identity = |file: fs::Metadata| (file.uid(), file.gid(), file.mode());
        let before = identity(fs::metadata(&target).unwrap());
        workspace.stagectl(MERGE).exits(0);
        assert_eq!(identity(fs::metadata(&target).unwrap()), before);
        assert_eq!(workspace.path("kube").read_dir().unwrap().count(), 1);
    });
}

#[test]
fn a_context_renews_with_its_variables_and_backend_settings_but_holds_none() {
    with_cloud("gate-token", |workspace, _| {
        workspace.write("app.tf", CONFIG_MAP);
        let needs_flags = "variable \"password\" {}\nterraform {\n  backend \"local\" {}\n}";
        workspace.write("flags.tf", needs_flags);
        let flags = "--var password=correct-horse --backend-config path=battery-staple.tfstate";
        workspace.stagectl(&format!("{UP} {flags}")).exits(0);

        let printed = workspace.stagectl(&format!("kubeconfig {flags}")).exits(0);
        workspace.stagectl(&format!("{MERGE} {flags}")).exits(0);
        let merged = workspace.run("kubectl config view --raw").exits(0);
        let lent = workspace.stagectl(&format!("exec {flags} -- kubectl config view --raw"));
        for shown in [printed, merged, lent.exits(0)] {
            shown
                .says("stagectl-")
                .never_says("correct-horse")
                .never_says("battery-staple");
        }
        workspace
            .run("kubectl --context ours get configmap app")
            .exits(0);

        let stored = workspace.beside("home/.kube/stagectl");
        for file in stored.read_dir().unwrap() {
            assert_eq!(file.unwrap().metadata().unwrap().mode() & 0o777, 0o600);
        }
        fs::remove_dir_all(stored).unwrap();
        let without = workspace.run("kubectl --context ours get configmap app");
        without.exits(1).says("run `stagectl kubeconfig` again");
    });
}

#[test]
fn a_context_holds_no_proxy_s_password() {
    with_a_built_cluster(|workspace| {
        let proxy = "http://me:correct-horse@127.0.0.1:9";
        workspace.set_env("KUBE_PROXY_URL", proxy);
        let printed = workspace.stagectl("kubeconfig").exits(0);
        printed.says("needs a password").never_says("correct-horse");
        workspace.stagectl(MERGE).exits(0);
        assert!(!workspace.read("kube/config").contains("proxy-url"));
    });
}
