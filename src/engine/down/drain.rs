//! Removes the in-cluster objects that hold cloud resources outside Terraform's state.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::teardown::{Phase, Teardown, Wave};
use crate::engine::approval::Item;
use crate::engine::{Run, some_of};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Fault, Layer, Object, ObjectClass};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// While every controller still runs.
    First,
    /// While only the held-back ones do.
    Second,
}

impl Round {
    /// Whether this phase must be over before the round begins.
    pub fn follows(self, phase: &Phase) -> bool {
        match self {
            Self::First => phase.wave == Wave::Settings,
            Self::Second => phase.wave <= Wave::Objects,
        }
    }
}

/// One cluster that this run will destroy.
pub struct Drain {
    cluster: InstanceAddress,
    provider: ProviderAddress,
    /// What it held when the run began.
    pub objects: Vec<Object>,
    /// Ingresses that Terraform will delete: its provider fails on one that is already gone.
    spared: Vec<Instance>,
    /// The classes that the provider's identity may not list.
    forbidden: BTreeSet<ObjectClass>,
    consented: RefCell<BTreeSet<Item>>,
}

/// What has become of one class's objects in one round.
#[derive(Default)]
struct Tally {
    deleted: BTreeSet<String>,
    came_back: BTreeSet<String>,
}

impl Drain {
    fn spares(&self, object: &Object) -> bool {
        self.spared.iter().any(|instance| manages(instance, object))
    }

    /// Node claims come and go by themselves, and consent to their pool covers them.
    pub fn items(&self, objects: &[Object]) -> Vec<Item> {
        let lasting = objects
            .iter()
            .filter(|object| !matches!(object.kind.as_str(), "NodeClaim" | "Machine"));
        lasting
            .map(|object| Item::new(&format!("{object} in {}", self.cluster), action(object)))
            .collect()
    }

    pub fn title(&self) -> String {
        format!(
            "to be drained from {}, outside Terraform's plans",
            self.cluster
        )
    }

    pub fn lines(objects: &[Object]) -> Vec<String> {
        let verb = |object| {
            if action(object) == Action::Update {
                "pause"
            } else {
                "delete"
            }
        };
        objects
            .iter()
            .map(|object| format!("{} {object}", verb(object)))
            .collect()
    }
}

fn action(object: &Object) -> Action {
    if object.class == Some(ObjectClass::Reconciler) {
        Action::Update
    } else {
        Action::Delete
    }
}

/// Whether this resource of the kubernetes provider is that Ingress or volume claim.
fn manages(instance: &Instance, object: &Object) -> bool {
    let kind = match instance.address.resource.r#type.trim_end_matches("_v1") {
        "kubernetes_ingress" => "Ingress",
        "kubernetes_persistent_volume_claim" => "PersistentVolumeClaim",
        _ => return false,
    };
    let metadata = &instance.attributes["metadata"][0];
    object.kind == kind
        && metadata["name"] == *object.name
        && metadata["namespace"].as_str() == object.namespace.as_deref()
}

pub fn held_by(object: &Object) -> String {
    if object.class == Some(ObjectClass::Reconciler) {
        return format!("{object} is not paused");
    }
    match object.finalizers.is_empty() {
        true => format!("{object} is still there"),
        false => format!(
            "{object} is held by the finalizer {}",
            object.finalizers.join(", ")
        ),
    }
}

impl Run<'_> {
    fn classes_to_drain(&self, round: Round) -> Vec<ObjectClass> {
        use ObjectClass::*;
        match round {
            // Budgets go now, since Terraform may delete a NodePool of its own before the next round.
            Round::First => vec![Reconciler, LoadBalancer, DisruptionBudget],
            Round::Second => {
                let claims = self.options.delete_volumes.then_some(VolumeClaim);
                // Disks go before nodes, on which their driver may run.
                [Reconciler, LoadBalancer]
                    .into_iter()
                    .chain(claims)
                    .chain([ReleasedVolume, DisruptionBudget, NodePool, NodeClass])
                    .collect()
            }
        }
    }

    /// Looks only into clusters that are in the state and that this run will destroy.
    pub(super) async fn list_drains(
        &self,
        teardown: &Teardown,
        open: &BTreeSet<ProviderAddress>,
    ) -> Result<Vec<Drain>, Problem> {
        let state = self.state();
        let mut drains = Vec::new();
        for cluster in self
            .clusters_in(&state)
            .into_iter()
            .filter(|cluster| teardown.covers(&cluster.address.block()))
        {
            let belongs = |provider: &ProviderAddress| {
                self.known_access(provider)
                    .is_some_and(|access| access.verified().is_ok())
                    && self
                        .clusters_of(provider, &state)
                        .iter()
                        .any(|other| other.address == cluster.address)
            };
            let spared = teardown.instances(&state).filter(|instance| {
                instance
                    .address
                    .resource
                    .r#type
                    .starts_with("kubernetes_ingress")
                    && belongs(self.project.provider_of(instance))
            });
            let candidates = open.iter().filter(|provider| belongs(provider));
            // One that is configured from the cluster's objects may lose its access before round two.
            let project = self.project;
            match candidates
                .min_by_key(|provider| project.rests_on_objects(project.inputs(provider)))
            {
                Some(provider) => {
                    let drain =
                        self.list_drain(&cluster.address, provider, spared.cloned().collect());
                    drains.push(drain.await?);
                }
                None if self.project.cluster_providers().next().is_none() => {}
                None => self.warn(format!(
                    "{} is not drained, since no provider is known to reach it; load balancers \
                     made from within it may stay behind",
                    cluster.address
                )),
            }
        }
        Ok(drains)
    }

    async fn list_drain(
        &self,
        cluster: &InstanceAddress,
        provider: &ProviderAddress,
        spared: Vec<Instance>,
    ) -> Result<Drain, Problem> {
        use ObjectClass::*;
        let mut drain = Drain {
            cluster: cluster.clone(),
            provider: provider.clone(),
            objects: Vec::new(),
            spared,
            forbidden: BTreeSet::new(),
            consented: RefCell::default(),
        };
        let api = self.verified_cluster(provider).await?;
        for class in [
            Reconciler,
            LoadBalancer,
            VolumeClaim,
            ReleasedVolume,
            DisruptionBudget,
            NodePool,
            NodeClass,
        ] {
            match self.ports.stop.unless_stopped(api.list(class)).await? {
                Ok(_) if class == ReleasedVolume => {}
                Ok(claims) if class == VolumeClaim && !self.options.delete_volumes => {
                    self.warn_of_claims(cluster, claims)
                }
                Ok(mut objects) => {
                    objects.retain(|object| !drain.spares(object));
                    drain.objects.extend(objects);
                }
                Err(fault) if fault.layer == Layer::Forbidden => {
                    self.warn(format!("{cluster} cannot be drained in full: {fault}"));
                    drain.forbidden.insert(class);
                }
                Err(fault) => {
                    return Err(Problem::failed(format!(
                        "cannot list what {cluster} holds, so nothing was destroyed"
                    ))
                    .note(fault.to_string())
                    .hint("run this command again once the cluster answers"));
                }
            }
        }
        Ok(drain)
    }

    fn warn_of_claims(&self, cluster: &InstanceAddress, mut claims: Vec<Object>) {
        let state = self.state();
        claims.retain(|claim| !state.managed().any(|instance| manages(instance, claim)));
        if !claims.is_empty() {
            self.emit(Event::ObjectsListed {
                title: format!(
                    "volume claims in {cluster} whose disks may outlive it (--delete-volumes \
                     deletes them)"
                ),
                objects: claims.iter().map(Object::to_string).collect(),
            });
        }
    }

    pub(super) async fn get_consent_to_drain(
        &self,
        drain: &Drain,
        objects: &[Object],
    ) -> Result<(), Problem> {
        let items = drain.items(objects);
        if !items
            .iter()
            .all(|item| drain.consented.borrow().contains(item))
        {
            self.get_consent_for_list(drain.title(), Drain::lines(objects), &items)
                .await?;
            drain.consented.borrow_mut().extend(items);
        }
        Ok(())
    }

    pub(super) async fn drain(&self, drain: &Drain, round: Round) -> Result<(), Problem> {
        for class in self
            .classes_to_drain(round)
            .into_iter()
            .filter(|class| !drain.forbidden.contains(class))
        {
            let came_back = self.drain_class(drain, class).await?;
            // After the first round, what makes them may yet be destroyed.
            if round == Round::Second
                && class != ObjectClass::DisruptionBudget
                && !came_back.is_empty()
            {
                self.warn(format!(
                    "something in {} re-creates {}, whose cloud resources may stay behind",
                    drain.cluster,
                    some_of(came_back)
                ));
            }
        }
        Ok(())
    }

    /// Gives the objects that were deleted and have been made again.
    async fn drain_class(
        &self,
        drain: &Drain,
        class: ObjectClass,
    ) -> Result<BTreeSet<String>, Problem> {
        let (name, started) = (format!("drain of {}", drain.cluster), Instant::now());
        let timeout = self.project.config.drain_timeout;
        let (mut waited, mut tally) = (false, Tally::default());
        loop {
            let api = self.verified_cluster(&drain.provider).await?;
            let remaining = self.remove_all(drain, class, &*api, &mut tally).await?;
            let seconds = started.elapsed().as_secs();
            let lacking = match remaining {
                Ok(objects) if objects.is_empty() => {
                    if waited {
                        self.emit(Event::WaitPassed { name, seconds });
                    }
                    return Ok(tally.came_back);
                }
                Ok(objects) => objects.iter().map(held_by).collect(),
                Err(fault) => {
                    self.renew_after(&fault, &drain.provider, timeout).await?;
                    vec![fault.to_string()]
                }
            };
            if waited && started.elapsed() >= timeout {
                // Nothing in the teardown waits for these: a volume may have been left long ago,
                // and whatever undoes a pause may be gone by the second round.
                let risk = match class {
                    ObjectClass::ReleasedVolume => Some("disks may stay behind"),
                    ObjectClass::Reconciler => Some("drained objects may come back"),
                    _ => None,
                };
                if let Some(risk) = risk {
                    self.warn(format!("{risk}: {}", some_of(lacking)));
                    return Ok(tally.came_back);
                }
                return Err(Problem::failed(format!(
                    "the {name} did not finish within {seconds} s"
                ))
                .notes(lacking)
                .note("stagectl never strips a finalizer: the cloud resource behind it would stay")
                .hint(
                    "see why the finalizer's controller does not act: stagectl exec -- kubectl \
                     get events -A",
                )
                .hint("then run this command again; `drain_timeout` under [down] sets this wait"));
            }
            waited = true;
            self.emit(Event::WaitProgressed {
                name: name.clone(),
                lacking: some_of(lacking),
                seconds,
            });
            self.ports.stop.sleep(PAUSE).await?;
        }
    }

    /// Gives what was there before the removal.
    async fn remove_all(
        &self,
        drain: &Drain,
        class: ObjectClass,
        api: &dyn Cluster,
        tally: &mut Tally,
    ) -> Result<Result<Vec<Object>, Fault>, Problem> {
        let mut objects = match self.ports.stop.unless_stopped(api.list(class)).await? {
            // Deleting a volume's object would leave its disk.
            Ok(objects) if class != ObjectClass::ReleasedVolume => objects,
            other => return Ok(other),
        };
        objects.retain(|object| !drain.spares(object));
        // To delete such an object again and again would only churn its cloud resources.
        objects.retain(|object| {
            let came_back = !object.terminating && tally.deleted.contains(&object.to_string());
            tally
                .came_back
                .extend(came_back.then(|| object.to_string()));
            !came_back
        });
        self.get_consent_to_drain(drain, &objects).await?;
        for object in objects.iter().filter(|object| !object.terminating) {
            self.acted.set(true);
            if let Err(fault) = self.ports.stop.unless_stopped(api.remove(object)).await? {
                return Ok(Err(fault));
            }
            if action(object) == Action::Delete {
                tally.deleted.insert(object.to_string());
            }
        }
        Ok(Ok(objects))
    }
}
