//! Whatever the layout of a workspace's clusters, a run about one of them writes to no other.

#[expect(dead_code, reason = "only the integration tests write kubeconfigs")]
mod layout;

use std::rc::Rc;

use serde_json::json;

use self::layout::{Layout, Repetition};
use super::decisions::{certificate, edit, instance, load_balancer};
use super::fakes::World;
use super::{down, up, verdict};
use crate::engine::facts::request::Request;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::state::Instance;
use crate::ports::cluster::Match;
use crate::project::{Project, config, workspace};

const SEEDS: u64 = 200;

/// The name of an argument that marks a provider's alias. The fake Terraform evaluates no provider
/// block, so it tells the aliases apart by their arguments' names.
fn marker(name: &str) -> String {
    format!("alias_is_{name}")
}

fn address(text: &str) -> InstanceAddress {
    text.parse().unwrap()
}

fn project(layout: &Layout) -> Project {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(config::FILE_NAME), layout.stages_toml()).unwrap();
    let config = config::load(folder.path(), None).unwrap();
    let files = layout.files(|name| format!("{} = true", marker(name)));
    let files = Vec::from_iter(files.iter().map(|(path, code)| (*path, code.as_str())));
    Project::new(config, workspace::from_files(&files)).unwrap()
}

fn instances(layout: &Layout, project: &Project) -> Vec<Instance> {
    let stored = |text: String, attributes| Instance {
        address: address(&text),
        attributes,
        ..instance(project, &address(&text).block())
    };
    let mut all = Vec::new();
    for (index, name) in layout.names().iter().enumerate() {
        let mut cluster = json!({"id": name});
        if !layout.is_declared {
            cluster["kube_config"] =
                json!([{"host": format!("https://{name}.example"), "ca": certificate(name)}]);
        }
        all.push(stored(layout.cluster_address(index), cluster));
        all.push(stored(layout.object_address(index), json!({"id": name})));
        if layout.stores_kubeconfigs {
            let content = format!("clusters contexts server\n{}", certificate(name));
            let file = json!({"filename": format!("{name}.stored"), "content": content});
            all.push(stored(layout.kubeconfig_address(index), file));
        }
    }
    all
}

/// A world in which everything is built, each cluster has a load balancer, and the kubeconfig is
/// switched as the layout says.
fn world(layout: &Layout) -> Rc<World> {
    let world = World::of(project(layout));
    let all = instances(layout, &world.project());
    world.instances.replace(all.clone());
    edit(&mut world.state.borrow_mut(), |stored| *stored = all);
    world.state.borrow_mut().version.lineage = "lineage".to_owned();
    for (index, name) in layout.names().iter().enumerate() {
        world.routes.borrow_mut().insert(marker(name), name);
        let api = world.api(name);
        api.objects.replace(vec![load_balancer("web")]);
        for object in 0..layout.names().len() {
            let found = if object == index {
                Match::Same
            } else if layout.object_name(object) == layout.object_name(index) {
                Match::Namesake
            } else {
                Match::Absent
            };
            let object = address(&layout.object_address(object));
            api.matches.borrow_mut().insert(object, found);
        }
    }
    if let Some(other) = layout.switched_to {
        let chosen = marker(layout.names()[layout.chosen]);
        world
            .routes
            .borrow_mut()
            .insert(chosen, layout.names()[other]);
    }
    world
}

/// The clusters that got a write, from stagectl itself or from one of Terraform's providers.
fn written_clusters(layout: &Layout, world: &World) -> Vec<&'static str> {
    let writes = world.writes();
    let mut written = Vec::new();
    for name in layout.names() {
        let is_direct =
            |write: &str| !write.starts_with("apply") && write.ends_with(&format!(" {name}"));
        if writes.split(" | ").any(is_direct) {
            written.push(*name);
        }
        if writes.contains(&format!("app_{name}")) {
            written.push(world.routes.borrow()[&marker(name)]);
        }
    }
    written.dedup();
    written
}

/// Gives the run's verdict, and whether the chosen cluster got a write.
async fn run(seed: u64, layout: &Layout, world: &World, request: Request) -> (String, bool) {
    let summary = world.run(request).await;
    let written = written_clusters(layout, world);
    let chosen = layout.names()[layout.chosen];
    assert!(
        written.iter().all(|name| *name == chosen),
        "seed {seed} wrote to {written:?}: {}\n{layout:?}",
        world.writes()
    );
    for other in (0..layout.names().len()).filter(|index| *index != layout.chosen) {
        let cluster = address(&layout.cluster_address(other));
        let is_kept = world.state.borrow().find(&cluster).is_some();
        assert!(is_kept, "seed {seed} deleted {cluster}\n{layout:?}");
        let hints = summary.problem.iter().flat_map(|problem| &problem.hints);
        for hint in hints.filter(|hint| hint.contains("--")) {
            let names_other =
                hint.contains(layout.names()[other]) || hint.contains(&cluster.to_string());
            assert!(!names_other, "seed {seed} suggests: {hint}\n{layout:?}");
        }
    }
    (verdict(&summary).to_owned(), !written.is_empty())
}

/// A run on the chosen cluster's object does its work, unless its kubeconfig has been switched.
fn assert_done_unless_switched(seed: u64, layout: &Layout, (verdict, has_written): (String, bool)) {
    if layout.switched_to.is_some() {
        assert!(
            verdict.contains("another cluster"),
            "seed {seed}: {verdict}\n{layout:?}"
        );
    } else {
        assert_eq!(verdict, "ok", "seed {seed}: {layout:?}");
        assert!(has_written, "seed {seed} did nothing: {layout:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_an_update_reaches_only_its_own_cluster() {
    for seed in 0..SEEDS {
        let layout = Layout::of_seed(seed);
        let world = world(&layout);
        world.change(&format!("~app_{}", layout.names()[layout.chosen]));
        assert_done_unless_switched(seed, &layout, run(seed, &layout, &world, up()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_a_replacement_drains_only_its_own_cluster() {
    for seed in 0..SEEDS {
        let layout = Layout::of_seed(seed);
        let world = world(&layout);
        let cluster = layout.cluster_address(layout.chosen);
        let replacement = Change::new(address(&cluster), Action::Replace);
        world.pending.borrow_mut().push(replacement);
        let mut request = up();
        request.allow_cluster_destroy.names.push(cluster);
        let (verdict, is_drained) = run(seed, &layout, &world, request).await;
        let can_be_proved = layout.has_computed_address() || !layout.is_declared;
        if can_be_proved && layout.switched_to.is_none() {
            assert_eq!(verdict, "ok", "seed {seed}: {layout:?}");
            assert!(is_drained, "seed {seed} drained nothing: {layout:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_down_deletes_only_in_its_own_cluster() {
    let mut retired = 0;
    for seed in 0..SEEDS {
        let layout = Layout::of_seed(seed);
        let mut request = down();
        let object = layout.object_address(layout.chosen);
        request.selection.targets.insert(object.parse().unwrap());
        let outcome = run(seed, &layout, &world(&layout), request.clone()).await;
        assert_done_unless_switched(seed, &layout, outcome);

        // A run that also targets the cluster may be refused, since other clusters may need what it
        // would destroy.
        let targets = &mut request.selection.targets;
        targets.insert(layout.cluster_address(layout.chosen).parse().unwrap());
        if layout.stores_kubeconfigs {
            targets.insert(layout.kubeconfig_address(layout.chosen).parse().unwrap());
        }
        let (verdict, _) = run(seed, &layout, &world(&layout), request).await;
        if verdict == "ok" {
            assert_eq!(layout.repetition, Repetition::SeparateBlocks, "seed {seed}");
            retired += 1;
        }
    }
    assert!(
        retired > 0,
        "no layout has come as far as deleting a cluster"
    );
}
