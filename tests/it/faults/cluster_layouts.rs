//! A sample of the engine's random layouts of clusters, against real API servers.

#[path = "../../../src/engine/tests/layouts/layout.rs"]
mod layout;

use serde_json::{Value, json};

use self::layout::{Layout, Wiring};
use super::*;
use crate::rig::with_cloud;

/// A kubeconfig with a context for each cluster.
fn kubeconfig_of_all(cloud: &Cloud, layout: &Layout, current: &str) -> String {
    let mut clusters = Vec::new();
    let mut users = Vec::new();
    let mut contexts = Vec::new();
    for name in layout.names() {
        let own: Value = serde_json::from_str(&cloud.cluster(name).kubeconfig()).unwrap();
        clusters.push(json!({"name": name, "cluster": own["clusters"][0]["cluster"]}));
        users.push(json!({"name": name, "user": own["users"][0]["user"]}));
        contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    let all = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current,
        "clusters": clusters,
        "users": users,
        "contexts": contexts,
    });
    all.to_string()
}

fn build(workspace: &Workspace, cloud: &Cloud, layout: &Layout) {
    for (file, code) in layout.files(|_| String::new()) {
        workspace.write(file, code);
    }
    workspace.write("stages.toml", layout.stages_toml());
    if layout.is_declared {
        for name in layout.names() {
            cloud.create(&format!("azurerm_kubernetes_cluster.{name}"));
            workspace.write(&format!("{name}.issued"), cloud.cluster(name).kubeconfig());
        }
    } else {
        workspace
            .stagectl(&format!("{UP} --through cluster"))
            .exits(0);
    }
    for name in layout.names() {
        workspace.write(
            &format!("{name}.json"),
            kubeconfig_of_all(cloud, layout, name),
        );
        cloud
            .cluster(name)
            .kubectl(&format!("create service loadbalancer {name} --tcp=80"));
        let balancer = format!("balancer.default/{name}");
        crate::rig::wait_until("the balancer exists", || {
            cloud.resources().contains(&balancer)
        });
    }
    workspace.stagectl(UP).exits(0);
}

/// The other clusters' objects, with the versions that any write would raise.
fn contents_of_others(cloud: &Cloud, layout: &Layout) -> Vec<Value> {
    let mut contents = Vec::new();
    for (index, name) in layout.names().iter().enumerate() {
        if index != layout.chosen {
            let cluster = cloud.cluster(name);
            let path = format!(
                "/api/v1/namespaces/default/configmaps/{}",
                layout.object_name(index)
            );
            contents.push(json!([cluster.objects(), cluster.get(&path)]));
        }
    }
    contents
}

fn try_layout(workspace: &Workspace, cloud: &Cloud, seed: u64) {
    let layout = Layout::of_seed(seed);
    println!("{layout:?}");
    build(workspace, cloud, &layout);
    let name = layout.names()[layout.chosen];
    let before = contents_of_others(cloud, &layout);
    let run = |command: String| {
        if let Some(other) = layout.switched_to {
            let switched = kubeconfig_of_all(cloud, &layout, layout.names()[other]);
            workspace.write(&layout.kubeconfig_path(layout.chosen), switched);
        }
        let finished = workspace.stagectl(&command);
        assert_eq!(
            contents_of_others(cloud, &layout),
            before,
            "after `{command}`"
        );
        finished
    };
    // Terraform restores a kubeconfig that is in the state, so only the user's own file stays
    // switched.
    let stays_switched =
        layout.switched_to.is_some() && layout.wirings[layout.chosen] != Wiring::StoredFile;
    let code = i32::from(stays_switched);

    run(format!("{UP} --var {name}=second")).exits(code);
    run(format!(
        "{DOWN} --target {}",
        layout.object_address(layout.chosen)
    ))
    .exits(code);
    let cluster = layout.cluster_address(layout.chosen);
    let mut replace = format!(
        "{UP} --target '{cluster}' --replace '{cluster}' '--allow-cluster-destroy={cluster}'"
    );
    if layout.stores_kubeconfigs {
        replace += &format!(" --target '{}'", layout.kubeconfig_address(layout.chosen));
    }
    let replacement = run(replace);
    if layout.has_computed_address() && !stays_switched {
        replacement.exits(0);
        assert!(
            !cloud
                .resources()
                .contains(&format!("balancer.default/{name}"))
        );
    }
}

macro_rules! samples {
    ($($name:ident: $seed:expr,)*) => {$(
        #[test]
        #[ignore = "slow: two or three API servers, and five runs"]
        fn $name() {
            with_cloud("gate-certificate", |workspace, cloud| try_layout(workspace, cloud, $seed));
        }
    )*};
}

samples! {
    no_other_cluster_gets_a_write_in_the_first_layout: 0,
    no_other_cluster_gets_a_write_in_the_second_layout: 1,
    no_other_cluster_gets_a_write_in_the_third_layout: 2,
    no_other_cluster_gets_a_write_in_the_fourth_layout: 3,
}
