//! Which leftovers may belong to a live cluster, because their tag can be shared.
//!
//! The load balancer controller tags what it makes with its `--cluster-name`, and a blue and a
//! green cluster may give theirs the same name on purpose. So while another live cluster is in its
//! network, such a resource is swept only if it is shown to be out of use.
//!
//! The AWS provider cannot read the health of a target. So every registered target counts as healthy.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Ids, Inquiry, tagged};
use crate::model::leftovers::Leftover;

const BALANCER: &str = "aws_lb";
const TARGET_GROUP: &str = "aws_lb_target_group";
const SECURITY_GROUP: &str = "aws_security_group";

/// What a failed question is reported as.
const USE: &str = "the use of load balancers";
const TARGETS: &str = "the targets of load balancers";

/// A leftover whose cluster is known only by a tag that can be shared.
pub struct Suspect {
    pub leftover: Leftover,
    pub tag: &'static str,
    pub network: String,
}

/// What the cloud says of the load balancers that may use a suspect.
#[derive(Default)]
struct Usage {
    /// By their ARNs.
    target_groups: BTreeMap<String, TargetGroup>,
    /// From the ARN of each load balancer that has a suspect's tag, to its security groups.
    security_groups: BTreeMap<String, Ids>,
}

struct TargetGroup {
    balancers: Ids,
    /// False as well where its targets are not known.
    is_empty: bool,
}

/// Puts the first questions while the suspects themselves are still being read, which saves a round.
pub fn ask_ahead(living: &Ids, inquiry: &mut Inquiry) {
    if !living.is_empty() {
        networks_of(living, inquiry);
        all_target_groups(inquiry);
    }
}

/// From the ID of each suspect that must stay, to the reason. `living` are the region's clusters.
pub fn to_spare(
    suspects: &[Suspect],
    living: &Ids,
    inquiry: &mut Inquiry,
) -> BTreeMap<String, String> {
    let mut spared = BTreeMap::new();
    if suspects.is_empty() || living.is_empty() {
        return spared;
    }
    let networks = networks_of(living, inquiry);
    let target_groups = all_target_groups(inquiry);

    let mut contested = Vec::new();
    for suspect in suspects {
        for (cluster, network) in &networks {
            if network.as_ref().is_none_or(|id| *id == suspect.network) {
                contested.push((suspect, cluster));
                break;
            }
        }
    }
    if contested.is_empty() {
        return spared;
    }
    let usage = read_usage(suspects, &target_groups, inquiry);
    // A load balancer's verdict decides that of the groups that it uses.
    contested.sort_by_key(|(suspect, _)| suspect.leftover.r#type != BALANCER);
    let mut swept = Ids::from_iter(suspects.iter().map(|suspect| suspect.leftover.id.clone()));
    for (Suspect { leftover, .. }, cluster) in contested {
        let reason = match &usage {
            Some(usage) => reason_to_spare(leftover, usage, &swept),
            None => Some("the cloud does not say whether it is in use"),
        };
        if let Some(reason) = reason {
            swept.remove(&leftover.id);
            let reason = format!("{reason}, and cluster {cluster} may share its tag");
            spared.insert(leftover.id.clone(), reason);
        }
    }
    spared
}

fn reason_to_spare(leftover: &Leftover, usage: &Usage, swept: &Ids) -> Option<&'static str> {
    const MAY_HAVE_TARGETS: &str = "it may have healthy targets";
    const USED: &str = "a load balancer that stays uses it";
    let id = &leftover.id;
    match leftover.r#type {
        BALANCER => {
            let groups = usage.target_groups.values();
            let groups = Vec::from_iter(groups.filter(|group| group.balancers.contains(id)));
            if groups.is_empty() {
                // It may only redirect, or have a target group without tags, which is not listed.
                return Some("no target group shows that it is out of use");
            }
            let is_idle = groups.iter().all(|group| group.is_empty);
            (!is_idle).then_some(MAY_HAVE_TARGETS)
        }
        TARGET_GROUP => match usage.target_groups.get(id) {
            Some(group) if !group.balancers.is_subset(swept) => Some(USED),
            Some(group) if group.is_empty => None,
            _ => Some(MAY_HAVE_TARGETS),
        },
        // A sweep revokes its rules first, which cuts traffic off even if the delete then fails.
        SECURITY_GROUP => {
            let mut users = usage.security_groups.iter();
            let is_used = users.any(|(user, groups)| groups.contains(id) && !swept.contains(user));
            is_used.then_some(USED)
        }
        _ => Some("stagectl cannot tell whether it is in use"),
    }
}

/// None for a cluster whose network the cloud has not told.
fn networks_of(clusters: &Ids, inquiry: &mut Inquiry) -> BTreeMap<String, Option<String>> {
    let mut networks = BTreeMap::new();
    for name in clusters {
        let about = "the networks of other clusters";
        let cluster = inquiry.one(about, "aws_eks_cluster", json!({"name": name}));
        let cluster = cluster.unwrap_or_default();
        let network = cluster["vpc_config"][0]["vpc_id"].as_str();
        let network = network.filter(|id| !id.is_empty());
        networks.insert(name.clone(), network.map(str::to_owned));
    }
    networks
}

/// Not only the controller's, since an Ingress can route to a target group that someone else made.
fn all_target_groups(inquiry: &mut Inquiry) -> Ids {
    let groups = tagged(inquiry, USE, "elasticloadbalancing:targetgroup", None);
    groups.into_iter().map(|(arn, _)| arn).collect()
}

/// None while an answer is lacking, since any target group could belong to any load balancer.
fn read_usage(suspects: &[Suspect], target_groups: &Ids, inquiry: &mut Inquiry) -> Option<Usage> {
    if inquiry.has_open_questions() {
        return None;
    }
    let mut usage = Usage::default();
    for arn in balancers_with_the_same_tag(suspects, inquiry) {
        if let Some(balancer) = inquiry.one(USE, BALANCER, json!({"arn": arn})) {
            let groups = texts(&balancer["security_groups"]).unwrap_or_default();
            usage.security_groups.insert(arn, groups);
        }
    }
    let suspected = Ids::from_iter(suspects.iter().map(|suspect| suspect.leftover.id.clone()));
    for arn in target_groups {
        let Some(group) = inquiry.one(USE, TARGET_GROUP, json!({"arn": arn})) else {
            continue;
        };
        // Older releases of the provider lack this attribute.
        let balancers = texts(&group["load_balancer_arns"])?;
        if suspected.contains(arn) || !balancers.is_disjoint(&suspected) {
            let group = TargetGroup {
                balancers,
                is_empty: has_no_targets(arn, inquiry),
            };
            usage.target_groups.insert(arn.clone(), group);
        }
    }
    let is_complete = !inquiry.has_open_questions() && !inquiry.failures.contains_key(USE);
    is_complete.then_some(usage)
}

/// Also those that are no leftovers, as when the state holds them.
fn balancers_with_the_same_tag(suspects: &[Suspect], inquiry: &mut Inquiry) -> Ids {
    let mut names = BTreeMap::<&str, Ids>::new();
    for Suspect { leftover, tag, .. } in suspects {
        let of_tag = names.entry(tag).or_default();
        of_tag.insert(leftover.cluster.clone());
    }
    let mut found = Ids::new();
    for (tag, names) in names {
        for (arn, tags) in tagged(inquiry, USE, "elasticloadbalancing:loadbalancer", Some(tag)) {
            if tags.get(tag).is_some_and(|name| names.contains(name)) {
                found.insert(arn);
            }
        }
    }
    found
}

/// The provider's only data source that lists a group's targets is that of the Cloud Control API.
fn has_no_targets(arn: &str, inquiry: &mut Inquiry) -> bool {
    let arguments = json!({
        "type_name": "AWS::ElasticLoadBalancingV2::TargetGroup",
        "identifier": arn,
    });
    let answer = inquiry.all(TARGETS, "aws_cloudcontrolapi_resource", arguments);
    let answer = answer.unwrap_or_default();
    let properties = answer["properties"].as_str().unwrap_or_default();
    let properties: Value = serde_json::from_str(properties).unwrap_or_default();
    properties["Targets"].as_array().is_some_and(Vec::is_empty)
}

fn texts(list: &Value) -> Option<Ids> {
    serde_json::from_value(list.clone()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(text: &str) -> Ids {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn only_what_is_shown_to_be_out_of_use_is_swept() {
        let mut usage = Usage::default();
        for (arn, balancers, is_empty) in [
            ("of-idle", "idle", true),
            ("empty-of-busy", "busy", true),
            ("full-of-busy", "busy", false),
            ("empty-and-loose", "", true),
            ("full-and-loose", "", false),
        ] {
            let group = TargetGroup {
                balancers: ids(balancers),
                is_empty,
            };
            usage.target_groups.insert(arn.to_owned(), group);
        }
        for (balancer, groups) in [("idle", "sg-idle sg-both"), ("busy", "sg-both")] {
            let balancer = balancer.to_owned();
            usage.security_groups.insert(balancer, ids(groups));
        }
        for (r#type, id, is_swept) in [
            (BALANCER, "idle", true),
            (BALANCER, "busy", false),
            (BALANCER, "without-groups", false),
            (TARGET_GROUP, "of-idle", true),
            (TARGET_GROUP, "empty-of-busy", false),
            (TARGET_GROUP, "empty-and-loose", true),
            (TARGET_GROUP, "full-and-loose", false),
            (TARGET_GROUP, "unread", false),
            (SECURITY_GROUP, "sg-idle", true),
            (SECURITY_GROUP, "sg-both", false),
            ("aws_instance", "i-1", false),
        ] {
            let leftover = Leftover {
                r#type,
                id: id.to_owned(),
                cluster: "blue".to_owned(),
            };
            let reason = reason_to_spare(&leftover, &usage, &ids("idle"));
            assert_eq!(reason.is_none(), is_swept, "{id}");
        }
    }
}
