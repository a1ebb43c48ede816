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
    has_in_cluster_block: bool,
}

impl Lineage {
    fn join(self, other: Self) -> Self {
        Self {
            step: self.step.max(other.step),
            source: self.source.max(other.source),
            crd_installer: self.crd_installer.max(other.crd_installer),
            slow: self.slow.max(other.slow),
            has_in_cluster_block: self.has_in_cluster_block || other.has_in_cluster_block,
        }
    }
}

/// Of several causes for one cut, the greatest is given as its reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    CloudFirst,
    Slow,
    Crd,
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
    lineages: Vec<Lineage>,
    /// By the step that each one opens.
    reasons: BTreeMap<usize, Cut>,
}

pub fn cut(graph: &Graph, members: &Selection, single_step: bool) -> Vec<Step> {
    let mut cutter = Cutter {
        graph,
        members,
        cloud_first: cloud_first(graph, members),
        lineages: vec![Lineage::default(); graph.nodes.len()],
        reasons: BTreeMap::new(),
    };
    for group in &graph.groups {
        cutter.place(group, single_step);
    }
    cutter.into_steps()
}

/// The most telling of the cloud resources that go before all in-cluster objects, if any must.
fn cloud_first(graph: &Graph, members: &Selection) -> Option<Mark> {
    let inside = graph.with_descendants(graph.select(|node| node.in_cluster));
    let builders = || (0..members.len()).filter(|&node| members[node] && graph.nodes[node].builds);
    let affects_access = |node: usize| {
        let Node { address, .. } = graph.nodes[node];
        graph.nodes[node].is_cluster
            || graph.catalog.is_grant(&address.resource)
            || graph.catalog.is_slow(&address.resource)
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

    /// Of the providers that are no cluster's, only one that is configured from within a cluster
    /// waits, as Argo CD's is. Plain Terraform copes with the others.
    fn provider_source(&self, node: &Node) -> Option<Mark> {
        let parents = self.graph.provider_parents.get(node.provider)?;
        let lineage = self.joined(parents.iter().copied());
        let is_planned = !node.disabled && node.address.resource.mode != Mode::Ephemeral;
        let waits = node.in_cluster || is_planned && lineage.has_in_cluster_block;
        lineage.source.filter(|_| waits)
    }

    fn cuts(&self, index: usize, ancestors: Lineage) -> Vec<Cut> {
        let node = &self.graph.nodes[index];
        let needs_crd = self.graph.catalog.needs_crd(&node.address.resource);
        [
            (Cause::Provider, self.provider_source(node)),
            (Cause::Crd, ancestors.crd_installer.filter(|_| needs_crd)),
            (Cause::Slow, ancestors.slow),
            (Cause::CloudFirst, self.cloud_first),
        ]
        .into_iter()
        .filter(|(cause, _)| node.in_cluster || *cause == Cause::Provider)
        .filter_map(|(cause, after)| {
            Some(Cut {
                cause,
                node: index,
                after: after?,
            })
        })
        .collect()
    }

    fn own_marks(&self, index: usize, step: usize) -> Lineage {
        let (node, catalog) = (&self.graph.nodes[index], self.graph.catalog);
        let mark = |applies: bool| {
            applies.then_some(Mark {
                step,
                is_cluster: node.is_cluster,
                node: index,
            })
        };
        Lineage {
            step,
            // An in-cluster data source counts: it can be read only behind its own gate. An
            // ephemeral resource does not, since no plan can be aimed at it alone.
            source: mark(node.is_active() && node.address.resource.mode != Mode::Ephemeral),
            crd_installer: mark(node.builds && catalog.can_install_crd(&node.address.resource)),
            slow: mark(node.builds && catalog.is_slow(&node.address.resource)),
            has_in_cluster_block: node.in_cluster,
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
            if node.in_cluster
                && (self.provider_source(node)).is_none_or(|source| source.step < number)
            {
                step.gates.insert(node.provider.clone());
            }
        }
        steps.into_values().collect()
    }

    fn explain(&self, cut: Cut) -> String {
        let Node {
            address, provider, ..
        } = self.graph.nodes[cut.node];
        let earlier = self.graph.nodes[cut.after.node].address;
        match cut.cause {
            Cause::Provider => format!(
                "{address} uses the provider {provider}, which cannot be configured before \
                 {earlier} is applied."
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
