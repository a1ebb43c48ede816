//! Which resources in an AWS region are leftovers, from the cloud's answers.

mod inquiry;
mod shared_tag;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::inquiry::Inquiry;
use self::shared_tag::Suspect;
use super::Sweep;
use crate::model::leftovers::Leftover;
use crate::model::state::State;
use crate::project::catalog::leftovers::{Controller, Kind, kinds};

const CLUSTER_KEY: &str = "kubernetes.io/cluster/";
pub const DISK: &str = "aws_ebs_volume";

type Tags = BTreeMap<String, String>;
type Ids = BTreeSet<String>;

#[derive(Debug, Default)]
pub struct Found {
    /// In the order of their deletion.
    pub leftovers: Vec<Leftover>,
    /// They would be leftovers, if their cluster were proved gone.
    pub unproved: Vec<Leftover>,
    /// They would be leftovers, but a live cluster may be using them. Each has the reason.
    pub spared: Vec<(Leftover, String)>,
    /// The sweep's own clusters that are proved gone.
    pub gone: Ids,
    /// Which of the disks that were asked about exist. None if the cloud did not say.
    pub disks: Option<Ids>,
}

/// What a controller has tagged, before anything is known of its cluster.
struct Candidate {
    leftover: Leftover,
    /// Every cluster that a tag of it names.
    named: Ids,
    /// None for a kind that has no network.
    network: Option<String>,
    /// The tag that names its cluster, if a live cluster may give it the same value.
    shared_tag: Option<&'static str>,
}

impl Candidate {
    fn as_suspect(&self) -> Option<Suspect> {
        Some(Suspect {
            leftover: self.leftover.clone(),
            tag: self.shared_tag?,
            network: self.network.clone().unwrap_or_default(),
        })
    }
}

/// `state` is as the run found it. With `foresees`, the sweep's own clusters are taken as gone.
/// The first round of answers leads to a second round of questions. Two more follow only where a
/// live cluster is in the network of a leftover whose tag it may share.
pub fn find(
    sweep: &Sweep,
    state: &State,
    disks: &Ids,
    foresees: bool,
    inquiry: &mut Inquiry,
) -> Found {
    let held = held_by(state);
    let own = Ids::from_iter(sweep.clusters.iter().map(|it| it.name.clone()));
    let mut living = inquiry.texts("clusters", "aws_eks_clusters", json!({}), "names");
    if foresees {
        living = living.map(|all| &all - &own);
    }
    let mut networks = Ids::from_iter(sweep.clusters.iter().map(|it| it.network.clone()));
    networks.extend(sweep.networks.values().cloned());
    networks.remove("");
    let is_dying =
        |network: &String| sweep.takes_any && sweep.networks.values().any(|it| it == network);
    let may_count = |name: &String| {
        !living.as_ref().is_some_and(|all| all.contains(name))
            && (own.contains(name) || sweep.written.contains(name) || networks.iter().any(is_dying))
    };
    let mut candidates = Vec::new();
    for kind in kinds() {
        let is_wanted =
            |it: &Candidate| !held.contains(&*it.leftover.id) && may_count(&it.leftover.cluster);
        candidates.extend(of_kind(kind, &networks, &is_wanted, inquiry));
    }

    // EKS does not list a cluster that runs on plain machines, but those carry its name.
    let nodes = tagged(
        inquiry,
        "Karpenter's instances",
        "ec2:instance",
        Some("karpenter.sh/nodepool"),
    );
    let nodes = Ids::from_iter(
        nodes
            .iter()
            .filter_map(|(arn, _)| Some(id_in(arn)?.0.to_owned())),
    );
    let names = Ids::from_iter(candidates.iter().flat_map(|it| it.named.iter().cloned()));
    let mut is_gone = |name: &String| match &living {
        Some(all) if all.contains(name) => Some(false),
        _ if own.contains(name) => living.as_ref().map(|_| true),
        _ => {
            let filter = json!({"name": "tag-key", "values": [format!("{CLUSTER_KEY}{name}")]});
            let machines = list(inquiry, "clusters", "aws_instances", vec![filter])?;
            living.as_ref().map(|_| machines.is_subset(&nodes))
        }
    };
    let fates = BTreeMap::from_iter(names.union(&own).map(|name| (name.clone(), is_gone(name))));

    let living = living.unwrap_or_default();
    if candidates.iter().any(|found| found.shared_tag.is_some()) {
        shared_tag::ask_ahead(&living, inquiry);
    }

    candidates.retain(|it| it.network.as_deref() != Some(""));
    let is_placed = |it: &Candidate| {
        it.network.as_ref().is_some_and(|network| {
            let mut clusters = sweep.clusters.iter();
            is_dying(network)
                || clusters.any(|own| own.name == it.leftover.cluster && own.network == *network)
        })
    };
    let mut ours = &own | &sweep.written;
    ours.extend(
        candidates
            .iter()
            .filter(|it| is_placed(it))
            .map(|it| it.leftover.cluster.clone()),
    );
    let mut found = Found::default();
    let mut suspects = Vec::new();
    for it in candidates {
        let fates = Vec::from_iter(it.named.iter().map(|name| fates[name]));
        let is_ours = is_placed(&it) || it.network.is_none() && ours.contains(&it.leftover.cluster);
        if is_ours && fates.iter().all(|is_gone| *is_gone == Some(true)) {
            suspects.extend(it.as_suspect());
        }
        let list = match fates.contains(&None) {
            true => &mut found.unproved,
            false => &mut found.leftovers,
        };
        if is_ours
            && !fates.contains(&Some(false))
            && list.iter().all(|other| other.id != it.leftover.id)
        {
            list.push(it.leftover);
        }
    }
    let mut reasons = shared_tag::to_spare(&suspects, &living, inquiry);
    for leftover in std::mem::take(&mut found.leftovers) {
        match reasons.remove(&leftover.id) {
            Some(reason) => found.spared.push((leftover, reason)),
            None => found.leftovers.push(leftover),
        }
    }
    found.gone = Ids::from_iter(own.into_iter().filter(|name| fates[name] == Some(true)));
    if !disks.is_empty() {
        found.disks = existing(disks, inquiry);
    }
    found
}

/// What is in these networks, whoever made it, and in no resource of the state.
pub fn holders(
    networks: &Ids,
    state: &State,
    inquiry: &mut Inquiry,
) -> Vec<(&'static str, String)> {
    let held = held_by(state);
    let mut found = Vec::new();
    for network in networks {
        let within = || vec![filter("vpc-id", network)];
        let defaults = [within(), vec![filter("group-name", "default")]].concat();
        let defaults = list(inquiry, "security groups", "aws_security_groups", defaults);
        for (r#type, data_source) in [
            ("aws_instance", "aws_instances"),
            ("aws_network_interface", "aws_network_interfaces"),
            ("aws_security_group", "aws_security_groups"),
        ] {
            let mut ids = list(inquiry, data_source, data_source, within()).unwrap_or_default();
            ids.retain(|id| !held.contains(&**id) && !defaults.iter().any(|it| it.contains(id)));
            found.extend(ids.into_iter().map(|id| (r#type, id)));
        }
    }
    found
}

/// A data source is left out: to look up a controller's load balancer is not to own it.
pub fn held_by(state: &State) -> BTreeSet<&str> {
    let ids = state
        .managed()
        .flat_map(|it| [it.text("id"), it.text("arn")]);
    ids.flatten().collect()
}

fn existing(disks: &Ids, inquiry: &mut Inquiry) -> Option<Ids> {
    // A filter takes 200 values.
    let disks = Vec::from_iter(disks);
    let answers = disks.chunks(200).map(|some| {
        let filter = json!({"name": "volume-id", "values": some});
        list(inquiry, "volumes", "aws_ebs_volumes", vec![filter])
    });
    let answers: Option<Vec<_>> = Vec::from_iter(answers).into_iter().collect();
    Some(answers?.into_iter().flatten().collect())
}

/// Their network is empty where it is none of these, or not known.
fn of_kind(
    kind: &'static Kind,
    networks: &Ids,
    is_wanted: &dyn Fn(&Candidate) -> bool,
    inquiry: &mut Inquiry,
) -> Vec<Candidate> {
    // From each ID that tells a network to that network.
    let mut places = BTreeMap::new();
    for network in networks {
        let mut filters = vec![filter("vpc-id", network)];
        let data_source = kind
            .list
            .as_ref()
            .map_or("aws_subnets", |it| &it.data_source);
        let own = kind.list.iter().flat_map(|it| &it.filter);
        filters.extend(own.map(|(name, value)| filter(name, value)));
        let ids = list(inquiry, &kind.plural, data_source, filters).unwrap_or_default();
        places.extend(
            ids.into_iter()
                .chain([network.clone()])
                .map(|id| (id, network.clone())),
        );
    }
    let place = |id: &str| places.get(id).cloned().unwrap_or_default();
    let mut found = Vec::new();
    for controller in kind.controllers() {
        let key = controller.cluster_tag.as_ref().or(controller.marks.first());
        for (arn, tags) in tagged(inquiry, &kind.plural, &kind.tagged, key.map(|it| &**it)) {
            let Some(mut candidate) = candidate(kind, controller, &arn, &tags).filter(is_wanted)
            else {
                continue;
            };
            let id = &candidate.leftover.id;
            candidate.network = match &kind.read {
                None => Some(place(id)),
                Some(read) => {
                    match inquiry.one(&kind.plural, &read.data_source, json!({&read.argument: id}))
                    {
                        Some(it) => read.network.as_ref().map(|at| {
                            place(it.pointer(at).and_then(Value::as_str).unwrap_or_default())
                        }),
                        None => Some(String::new()),
                    }
                }
            };
            // What is still being read stays, so that its cluster is asked about in the same round.
            if kind.read.is_some() || candidate.network.as_deref() != Some("") {
                found.push(candidate);
            }
        }
    }
    found
}

fn candidate(
    kind: &'static Kind,
    controller: &'static Controller,
    arn: &str,
    tags: &Tags,
) -> Option<Candidate> {
    let (id, is_arn) = id_in(arn)?;
    let marks = &controller.marks;
    let claims = tags
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(CLUSTER_KEY)?, value)));
    let is_marked = marks.is_empty() || marks.iter().any(|mark| tags.contains_key(mark));
    if is_arn != kind.id_is_arn || !is_marked || claims.clone().any(|(_, value)| value != "owned") {
        return None;
    }
    let mut named = Ids::from_iter(claims.map(|(name, _)| name.to_owned()));
    let cluster = match &controller.cluster_tag {
        Some(key) => tags.get(key)?.clone(),
        None => named.first()?.clone(),
    };
    let all = kinds().iter().flat_map(Kind::controllers);
    named.extend(all.filter_map(|it| tags.get(it.cluster_tag.as_ref()?).cloned()));
    let leftover = Leftover {
        r#type: &kind.r#type,
        id: id.to_owned(),
        cluster,
    };
    let network = None;
    let tag = controller.cluster_tag.as_deref();
    Some(Candidate {
        leftover,
        named,
        network,
        shared_tag: tag.filter(|_| controller.tag_may_be_shared),
    })
}

/// The provider's ID, and whether that is the ARN itself, as it is where a name alone would not do.
fn id_in(arn: &str) -> Option<(&str, bool)> {
    let (_, name) = arn.split_once('/')?;
    Some(if name.contains('/') {
        (arn, true)
    } else {
        (name, false)
    })
}

fn filter(name: &str, value: &str) -> Value {
    json!({"name": name, "values": [value]})
}

fn list(inquiry: &mut Inquiry, about: &str, data_source: &str, filters: Vec<Value>) -> Option<Ids> {
    let mut arguments = json!({"filter": filters});
    // It would list only those that run.
    if data_source == "aws_instances" {
        arguments["instance_state_names"] = json!(["pending", "running", "stopping", "stopped"]);
    }
    inquiry.texts(about, data_source, arguments, "ids")
}

/// The ARN and the tags of each resource of this type that has this tag.
fn tagged(
    inquiry: &mut Inquiry,
    about: &str,
    r#type: &str,
    key: Option<&str>,
) -> Vec<(String, Tags)> {
    let filters = Vec::from_iter(key.map(|key| json!({"key": key})));
    let arguments = json!({"resource_type_filters": [r#type], "tag_filter": filters});
    let answer = inquiry.all(about, "aws_resourcegroupstaggingapi_resources", arguments);
    let all = answer
        .as_ref()
        .and_then(|it| it["resource_tag_mapping_list"].as_array());
    let read = |it: &Value| {
        let tags = serde_json::from_value(it["tags"].clone()).ok()?;
        Some((it["resource_arn"].as_str()?.to_owned(), tags))
    };
    all.into_iter().flatten().filter_map(read).collect()
}
