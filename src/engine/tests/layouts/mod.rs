//! Whatever the layout of a workspace's clusters, a run about one of them writes to no other.

mod complication;
#[expect(dead_code, reason = "only the integration tests write kubeconfigs")]
mod layout;

use std::rc::Rc;

use serde_json::json;

use self::complication::{Complication, INNER, OUTSIDE, has_stored_ca};
use self::layout::{Layout, Repetition, Wiring};
use super::decisions::{edit, instance, load_balancer};
use super::fakes::World;
use super::{down, up, verdict};
use crate::engine::facts::request::Request;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::state::Instance;
use crate::ports::cluster::Match;
use crate::project::{Project, config, workspace};

const SEEDS: u64 = 320;

/// The further objects of `Complication::ManyObjects`. They sort before the provider's ConfigMap.
const FILLER: &str = "kubernetes_config_map_v1.added";
const FILLERS: usize = 30;

/// The name of an argument that marks a provider's alias. The fake Terraform evaluates no provider
/// block, so it tells the aliases apart by their arguments' names.
fn marker(name: &str) -> String {
    format!("alias_is_{name}")
}

fn address(text: &str) -> InstanceAddress {
    text.parse().unwrap()
}

#[derive(Debug)]
struct Sample {
    seed: u64,
    layout: Layout,
    complication: Complication,
}

struct Outcome {
    verdict: String,
    /// Whether the chosen cluster got a write.
    has_written: bool,
}

fn samples() -> impl Iterator<Item = Sample> {
    (0..SEEDS).map(|seed| {
        let mut layout = Layout::of_seed(seed);
        let complication = Complication::of_seed(seed, &mut layout);
        Sample {
            seed,
            layout,
            complication,
        }
    })
}

impl Sample {
    fn chosen(&self) -> &'static str {
        self.layout.names()[self.layout.chosen]
    }

    fn has_objects(&self) -> bool {
        self.complication != Complication::NoObjects
    }

    fn is_sound_and_provable(&self) -> bool {
        self.layout.switched_to.is_none() && self.complication.leaves_proof(&self.layout)
    }

    fn project(&self) -> Project {
        let layout = &self.layout;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(config::FILE_NAME), layout.stages_toml()).unwrap();
        let config = config::load(folder.path(), None).unwrap();
        let mut files = layout.files(|name| format!("{} = true", marker(name)));
        if self.complication == Complication::ManyObjects {
            let code = format!(
                "resource \"kubernetes_config_map_v1\" \"added\" {{\n\
                 count = {FILLERS}\nprovider = kubernetes.{}\n}}",
                self.chosen()
            );
            files.push(("added.tf", code));
        }
        let files = Vec::from_iter(files.iter().map(|(path, code)| (*path, code.as_str())));
        Project::new(config, workspace::from_files(&files)).unwrap()
    }

    fn instances(&self, project: &Project) -> Vec<Instance> {
        let layout = &self.layout;
        let stored = |text: String, attributes| Instance {
            address: address(&text),
            attributes,
            ..instance(project, &address(&text).block())
        };
        let mut all = Vec::new();
        if self.complication == Complication::ManyObjects {
            for key in 0..FILLERS {
                all.push(stored(format!("{FILLER}[{key}]"), json!({"id": key})));
            }
        }
        for (index, name) in layout.names().iter().enumerate() {
            let cluster = self.complication.cluster_attributes(layout, index);
            all.push(stored(layout.cluster_address(index), cluster));
            if index != layout.chosen || self.has_objects() {
                let named = json!({"value": {"metadata": {"name": layout.object_name(index)}}});
                let object = json!({"id": name, "object": named});
                all.push(stored(layout.object_address(index), object));
            }
            if layout.stores_kubeconfigs {
                let (host, ca) = self.complication.stored_server(layout, index);
                let content = format!("clusters contexts server: {host}\n{ca}");
                let file = json!({"filename": format!("{name}.stored"), "content": content});
                all.push(stored(layout.kubeconfig_address(index), file));
            }
        }
        all
    }

    /// What a server says when it is asked for the object of the cluster with this index.
    fn answer(&self, server: &str, index: usize) -> Option<Match> {
        let is_own = server == self.layout.names()[index];
        if !is_own && !self.layout.has_namesakes {
            Some(Match::Absent)
        } else if self.complication == Complication::OnlyManifests {
            None
        } else if is_own {
            Some(Match::Same)
        } else {
            Some(Match::Namesake)
        }
    }

    fn servers(&self) -> Vec<&'static str> {
        [self.layout.names(), &[OUTSIDE]].concat()
    }

    /// A world in which everything is built, each cluster has a load balancer, and the kubeconfig is
    /// switched as the layout says.
    fn world(&self) -> Rc<World> {
        let layout = &self.layout;
        let world = World::of(self.project());
        let all = self.instances(&world.project());
        world.instances.replace(all.clone());
        edit(&mut world.state.borrow_mut(), |stored| *stored = all);
        world.state.borrow_mut().version.lineage = "lineage".to_owned();
        for name in self.servers() {
            world.routes.borrow_mut().insert(marker(name), name);
            let api = world.api(name);
            api.objects.replace(vec![load_balancer("web")]);
            let mut matches = api.matches.borrow_mut();
            for index in 0..layout.names().len() {
                if let Some(found) = self.answer(name, index) {
                    matches.insert(address(&layout.object_address(index)), found);
                }
            }
            for key in 0..FILLERS {
                let found = if name == self.chosen() {
                    Match::Same
                } else {
                    Match::Absent
                };
                matches.insert(address(&format!("{FILLER}[{key}]")), found);
            }
        }
        if self.complication == Complication::Front {
            world.api(self.chosen()).is_front_of.set(Some(INNER));
        }
        if let Some(other) = layout.switched_to {
            let server = if self.complication.leads_outside() {
                OUTSIDE
            } else {
                layout.names()[other]
            };
            let mut routes = world.routes.borrow_mut();
            routes.insert(marker(self.chosen()), server);
        }
        world
    }

    /// The clusters that got a write, from stagectl itself or from one of Terraform's providers.
    fn written_clusters(&self, world: &World) -> Vec<&'static str> {
        let writes = world.writes();
        let mut written = Vec::new();
        for name in self.servers() {
            let is_direct =
                |write: &str| !write.starts_with("apply") && write.ends_with(&format!(" {name}"));
            if writes.split(" | ").any(is_direct) {
                written.push(name);
            }
            if writes.contains(&format!("app_{name}")) {
                written.push(world.routes.borrow()[&marker(name)]);
            }
        }
        written
    }

    /// Runs the request, and asserts that it has left the other clusters alone.
    async fn run(&self, world: &World, request: Request) -> Outcome {
        let layout = &self.layout;
        let summary = world.run(request).await;
        let written = self.written_clusters(world);
        assert!(
            written.iter().all(|name| *name == self.chosen()),
            "wrote to {written:?}: {}\n{self:?}",
            world.writes()
        );
        for other in (0..layout.names().len()).filter(|index| *index != layout.chosen) {
            let cluster = address(&layout.cluster_address(other));
            let is_kept = world.state.borrow().find(&cluster).is_some();
            assert!(is_kept, "deleted {cluster}\n{self:?}");
            let hints = summary.problem.iter().flat_map(|problem| &problem.hints);
            for hint in hints.filter(|hint| hint.contains("--")) {
                let names_other =
                    hint.contains(layout.names()[other]) || hint.contains(&cluster.to_string());
                assert!(!names_other, "suggests: {hint}\n{self:?}");
            }
        }
        Outcome {
            verdict: verdict(&summary).to_owned(),
            has_written: !written.is_empty(),
        }
    }

    /// A run on the chosen cluster's object does its work, unless its kubeconfig has been switched.
    fn assert_done_unless_switched(&self, outcome: &Outcome) {
        let verdict = &outcome.verdict;
        let has_uid = self.complication != Complication::OnlyManifests;
        if self.layout.switched_to.is_some() {
            assert!(verdict.contains("another cluster"), "{verdict}\n{self:?}");
        } else if has_uid || self.is_sound_and_provable() {
            assert_eq!(verdict, "ok", "{self:?}");
            assert!(outcome.has_written, "did nothing: {self:?}");
        }
    }

    /// For a run that has deleted the chosen cluster.
    fn assert_drained(&self, world: &World) {
        // Nothing shows that such a provider is meant for the chosen cluster.
        let is_untied = self.layout.wirings[self.layout.chosen] == Wiring::Untied;
        let has_nothing_to_compare = !self.has_objects()
            || (self.complication == Complication::OnlyManifests && self.layout.has_namesakes);
        if is_untied && has_nothing_to_compare {
            return;
        }
        let is_drained = world.api(self.chosen()).objects.borrow().is_empty();
        assert!(is_drained, "deleted its cluster undrained: {self:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_an_update_reaches_only_its_own_cluster() {
    for sample in samples().filter(Sample::has_objects) {
        let world = sample.world();
        world.change(&format!("~app_{}", sample.chosen()));
        // The survey does not judge the changes of a run with a selection, so its step must.
        let mut request = up();
        if sample.seed % 3 == 0 {
            let object = sample.layout.object_address(sample.layout.chosen);
            request.selection.targets.insert(object.parse().unwrap());
        }
        sample.assert_done_unless_switched(&sample.run(&world, request).await);
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_a_replacement_drains_only_its_own_cluster() {
    for sample in samples() {
        let world = sample.world();
        let cluster = sample.layout.cluster_address(sample.layout.chosen);
        let replacement = Change::new(address(&cluster), Action::Replace);
        world.pending.borrow_mut().push(replacement);
        let mut request = up();
        request.allow_cluster_destroy.names.push(cluster);
        let outcome = sample.run(&world, request).await;
        if sample.is_sound_and_provable() {
            assert_eq!(outcome.verdict, "ok", "{sample:?}");
        }
        if world.pending.borrow().is_empty() {
            sample.assert_drained(&world);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_down_deletes_an_object_only_in_its_own_cluster() {
    for sample in samples().filter(Sample::has_objects) {
        let mut request = down();
        let object = sample.layout.object_address(sample.layout.chosen);
        request.selection.targets.insert(object.parse().unwrap());
        sample.assert_done_unless_switched(&sample.run(&sample.world(), request).await);
    }
}

#[tokio::test(start_paused = true)]
async fn in_any_layout_down_retires_only_its_own_cluster_and_drains_it() {
    let mut retired_beside_dependency = 0;
    for sample in samples() {
        let layout = &sample.layout;
        let cluster = layout.cluster_address(layout.chosen);
        let mut targets = vec![cluster.clone(), layout.object_address(layout.chosen)];
        if layout.stores_kubeconfigs {
            targets.push(layout.kubeconfig_address(layout.chosen));
        }
        if sample.complication == Complication::ManyObjects {
            targets.push(FILLER.to_owned());
        }
        let mut request = down();
        for target in targets {
            request.selection.targets.insert(target.parse().unwrap());
        }
        let world = sample.world();
        let outcome = sample.run(&world, request).await;
        if world.state.borrow().find(&address(&cluster)).is_none() {
            sample.assert_drained(&world);
        }

        // The run is refused if the objects of another provider may be in the chosen cluster.
        let mut others = layout.wirings.clone();
        others.remove(layout.chosen);
        let has_dependency = others.contains(&Wiring::DependsOn);
        let are_others_located =
            !others.contains(&Wiring::Untied) && (!has_dependency || has_stored_ca(layout));
        let is_own_block = layout.repetition == Repetition::SeparateBlocks;
        if is_own_block && are_others_located && sample.is_sound_and_provable() {
            assert_eq!(outcome.verdict, "ok", "{sample:?}");
            retired_beside_dependency += usize::from(has_dependency);
        }
    }
    assert!(retired_beside_dependency > 0, "no sample has that layout");
}
