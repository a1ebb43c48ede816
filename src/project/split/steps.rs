//! Cuts a stage into steps. Each resource goes into the earliest step that its cuts allow, which
//! gives the fewest steps.

use std::collections::BTreeMap;

use super::graph::{Graph, Node, Selection};
use super::{Step, idle};
use crate::model::address::Mode;

/// A member of the stage that later ones may have to wait for. The greatest is the one to wait
/// for and to name: the latest, and within a step a cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    step: usize,
    is_cluster: bool,
    node: usize,
}

/// What a node and its ancestors hold, as far as they are in the stage.
#[derive(Clone, Copy, Default)]
struct Lineage {
    step: usize,
    /// Anything that a provider's arguments cannot be known without.
    source: Option<Mark>,
    crd_installer: Option<Mark>,
    slow: Option<Mark>,
    in_cluster: Option<Mark>,
}

impl Lineage {
    fn join(self, other: Self) -> Self {
        Self {
            step: self.step.max(other.step),
            source: self.source.max(other.source),
            crd_installer: self.crd_installer.max(other.crd_installer),
            slow: self.slow.max(other.slow),
            in_cluster: self.in_cluster.max(other.in_cluster),
        }
    }
}

/// Of several causes for one cut, the greatest is given as its reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    CloudFirst,
    AddOn,
    Slow,
    Crd,
    Server,
    Provider,
}

/// `node` must be in a later step than `after`.
#[derive(Clone, Copy)]
struct Cut {
    cause: Cause,
    node: usize,
    after: Mark,
}

struct Cutter<'a> {
    graph: &'a Graph<'a>,
    members: &'a Selection,
    cloud_first: Option<Mark>,
    /// The last of the add-ons that wait for `aws-auth`, once they are all placed.
    add_on: Option<Mark>,
    lineages: Vec<Lineage>,
    /// By the step that each one opens.
    reasons: BTreeMap<usize, Cut>,
}

pub fn cut(graph: &Graph, members: &Selection, single_step: bool) -> Vec<Step> {
    let mut cutter = Cutter {
        graph,
        members,
        cloud_first: cloud_first(graph, members),
        add_on: None,
        lineages: vec![Lineage::default(); graph.nodes.len()],
        reasons: BTreeMap::new(),
    };
    // Like other add-ons, these go before all in-cluster objects that they do not need.
    let add_ons = graph.select(|node| node.awaits_nodes);
    let early = graph.with_ancestors(add_ons.clone());
    let (early, late): (Vec<_>, Vec<_>) = graph.groups.iter().partition(|group| early[group[0]]);
    for group in early {
        cutter.place(group, single_step);
    }
    cutter.add_on = graph
        .numbers(&add_ons)
        .filter(|&node| members[node])
        .map(|node| cutter.mark(node, cutter.lineages[node].step))
        .max();
    for group in late {
        cutter.place(group, single_step);
    }
    cutter.into_steps()
}

/// The most telling of the cloud resources that go before all that has a gate, if any must.
fn cloud_first(graph: &Graph, members: &Selection) -> Option<Mark> {
    let inside = graph.with_descendants(graph.select(|node| node.is_gated()));
    let is_builder = |&node: &usize| graph.nodes[node].builds && !graph.nodes[node].is_inert;
    let builders = || graph.numbers(members).filter(is_builder);
    let affects_access = |node: usize| {
        let Node { address, .. } = graph.nodes[node];
        graph.nodes[node].is_cluster
            || graph.catalog.is_grant(&address.resource)
            || graph.nodes[node].is_slow
    };
    let node = builders()
        .filter(|&node| !inside[node])
        .min_by_key(|&node| !affects_access(node))?;
    // Data sources alone get a step of their own only if they might not be readable before.
    (affects_access(node) || builders().any(|node| inside[node])).then_some(Mark {
        step: 0,
        is_cluster: false,
        node,
    })
}

impl Cutter<'_> {
    fn place(&mut self, group: &[usize], single_step: bool) {
        let mut lineage = self.joined(self.graph.parents_of(group));
        // Other nodes only pass on what their ancestors hold.
        let members = self.members;
        let members = || group.iter().copied().filter(|&node| members[node]);
        if !single_step {
            let cuts: Vec<Cut> = members()
                .flat_map(|node| self.cuts(node, lineage))
                .collect();
            for cut in cuts {
                let step = cut.after.step + 1;
                lineage.step = lineage.step.max(step);
                let reason = self.reasons.entry(step).or_insert(cut);
                if cut.cause > reason.cause {
                    *reason = cut;
                }
            }
        }
        for node in members() {
            lineage = lineage.join(self.own_marks(node, lineage.step));
        }
        for &node in group {
            self.lineages[node] = lineage;
        }
    }

    fn joined(&self, nodes: impl Iterator<Item = usize>) -> Lineage {
        let lineages = nodes.map(|node| self.lineages[node]);
        lineages.fold(Lineage::default(), Lineage::join)
    }

    /// A provider without a gate waits only if it is configured from within a cluster. Plain
    /// Terraform copes with the others.
    fn provider_source(&self, node: &Node) -> Option<Mark> {
        let parents = self.graph.provider_parents.get(node.provider)?;
        let lineage = self.joined(parents.iter().copied());
        let is_planned = !node.disabled && node.address.resource.mode != Mode::Ephemeral;
        let waits = node.is_gated() || is_planned && lineage.in_cluster.is_some();
        lineage.source.filter(|_| waits)
    }

    /// The last of what must be applied before the node's server can answer.
    fn server_source(&self, node: &Node) -> Option<Mark> {
        let found = self
            .graph
            .servers
            .get(node.provider)
            .filter(|_| node.in_server)?;
        let needed = self.joined(found.needs.iter().copied()).source;
        // With no host to go by, any in-cluster object before it may be the server.
        let object = || self.joined(node.parents.iter().copied()).in_cluster;
        needed.max(found.server.hosts.is_empty().then(object).flatten())
    }

    fn cuts(&self, index: usize, ancestors: Lineage) -> Vec<Cut> {
        let node = &self.graph.nodes[index];
        [
            (Cause::Provider, true, self.provider_source(node)),
            (Cause::Server, true, self.server_source(node)),
            (
                Cause::Crd,
                node.in_cluster && node.needs_crd,
                ancestors.crd_installer,
            ),
            (Cause::Slow, node.in_cluster, ancestors.slow),
            (Cause::AddOn, node.in_cluster, self.add_on),
            (Cause::CloudFirst, node.is_gated(), self.cloud_first),
        ]
        .into_iter()
        .filter_map(|(cause, applies, after)| {
            Some(Cut {
                cause,
                node: index,
                after: after.filter(|_| applies)?,
            })
        })
        .collect()
    }

    fn mark(&self, node: usize, step: usize) -> Mark {
        Mark {
            step,
            is_cluster: self.graph.nodes[node].is_cluster,
            node,
        }
    }

    fn own_marks(&self, index: usize, step: usize) -> Lineage {
        let node = &self.graph.nodes[index];
        let mark = |applies: bool| applies.then(|| self.mark(index, step));
        Lineage {
            step,
            // A data source with a gate counts: it can be read only behind that. An ephemeral
            // resource does not, since no plan can be aimed at it alone.
            source: mark(node.is_active() && node.address.resource.mode != Mode::Ephemeral),
            crd_installer: mark(node.installs_crd),
            slow: mark(node.is_slow),
            in_cluster: mark(node.in_cluster),
        }
    }

    fn into_steps(self) -> Vec<Step> {
        let mut numbers: Vec<_> = self.lineages.iter().map(|lineage| lineage.step).collect();
        idle::delay(self.graph, self.members, &mut numbers);

        let mut steps: BTreeMap<usize, Step> = BTreeMap::new();
        for (index, node) in self.graph.nodes.iter().enumerate() {
            if !self.members[index] {
                continue;
            }
            let number = numbers[index];
            let step = steps.entry(number).or_insert_with(|| Step {
                reason: self.reasons.get(&number).map(|cut| self.explain(*cut)),
                ..Step::default()
            });
            step.resources.insert(node.address.clone());
            let source = self.provider_source(node).max(self.server_source(node));
            if node.is_gated() && source.is_none_or(|source| source.step < number) {
                step.gates.insert(node.provider.clone());
            }
        }
        steps.into_values().collect()
    }

    fn explain(&self, cut: Cut) -> String {
        let Node {
            address,
            provider,
            in_server,
            ..
        } = self.graph.nodes[cut.node];
        let earlier = self.graph.nodes[cut.after.node].address;
        match cut.cause {
            Cause::Provider => format!(
                "{address} uses the provider {provider}, which cannot be configured before \
                 {earlier} is applied."
            ),
            Cause::Server => format!(
                "{address} uses the provider {provider}, whose server may not answer before \
                 {earlier} is applied."
            ),
            Cause::AddOn => format!(
                "{address} is in a cluster, so it follows add-ons such as {earlier}, whose nodes \
                 can join only once aws-auth exists."
            ),
            Cause::CloudFirst if in_server => format!(
                "{address} needs the server of {provider}, so it follows cloud resources such as \
                 {earlier}, which may open the way to it."
            ),
            Cause::Crd => format!(
                "{address} cannot be planned before its CRD exists, and it depends on {earlier}, \
                 which may install one; if it does not, drop that dependency to save a step."
            ),
            Cause::Slow => format!(
                "{address} depends on {earlier}, which can take longer than a token lives; if \
                 the provider renews its token, `single_step = true` on the stage joins the steps."
            ),
            Cause::CloudFirst => format!(
                "{address} is in a cluster, so it follows cloud resources such as {earlier}; if \
                 they must come up together, set `single_step = true` on the stage."
            ),
        }
    }
}
