//! Finds the resources that use the value of certain blocks or functions. `depends_on` does not
//! count, and neither does what a resource reads from another managed resource.

use std::collections::BTreeMap;

use super::{META_ARGUMENTS, Origin, Origins};
use crate::model::address::{Blocks, ResourceAddress};
use crate::project::workspace::Workspace;
use crate::project::workspace::syntax::{Body, Expression};
use crate::project::workspace::tree::ScopeId;

/// The values to look for.
#[derive(Clone, Default)]
pub struct Sought<'a> {
    /// Data sources or ephemeral resources.
    pub blocks: Blocks,
    /// Managed resources. Only the attributes that their providers compute count.
    pub computed_by: Blocks,
    /// Data sources of which only these members count, each by its path. Nothing else that is
    /// sought passes through one of them.
    pub members: BTreeMap<ResourceAddress, Vec<Vec<String>>>,
    /// A resource that has a sought value only in these arguments is no user of it.
    pub except_arguments: &'static [&'static str],
    pub functions: &'static [&'static str],
    /// Single calls in the workspace's own tree, each with the module call in which it counts.
    pub calls: Vec<(ScopeId, &'a Expression)>,
    /// The root module's variables.
    pub variables: bool,
    /// What any function reads from a file.
    pub files: bool,
}

impl Sought<'_> {
    pub(super) fn has_call(&self, scope: ScopeId, expression: &Expression) -> bool {
        let mut calls = self.calls.iter();
        calls.any(|(own, call)| *own == scope && std::ptr::eq(*call, expression))
    }
}

impl Workspace {
    /// The candidates that use a sought value in an argument, a provisioner or a connection.
    pub fn users_of(&self, sought: Sought<'_>, mut candidates: Blocks) -> Blocks {
        let mut tracer = self.origin_tracer(|_| &[]);
        tracer.sought = sought;
        candidates.retain(|candidate| {
            let Some((scope, block)) = self.resource_block(candidate) else {
                return false;
            };
            let site = tracer.inside(scope, block);
            let mut origins = tracer.body(&site, &block.body);
            origins.extend(tracer.provider_defaults(candidate).unwrap_or_default());
            let excepted = tracer.sought.except_arguments;
            origins.retain(|(path, _)| {
                path.first()
                    .is_none_or(|name| !excepted.contains(&name.as_str()))
            });
            has_sought_value(&origins)
        });
        candidates
    }

    /// Whether a single value among the block's arguments is computed from both.
    pub fn combines(&self, block: &ResourceAddress, both: [Sought<'_>; 2]) -> bool {
        let Some((scope, block)) = self.resource_block(block) else {
            return false;
        };
        let values = single_values(&block.body);
        let [one, other] = both.map(|sought| {
            let mut tracer = self.origin_tracer(|_| &[]);
            tracer.sought = sought;
            let site = tracer.inside(scope, block);
            let mut paths = Vec::new();
            for (index, value) in values.iter().enumerate() {
                for (path, origin) in tracer.expression(&site, value) {
                    if origin == Origin::Sought {
                        paths.push((index, path));
                    }
                }
            }
            paths
        });
        one.iter().any(|(index, path)| {
            other.iter().any(|(same, inner)| {
                index == same && (path.starts_with(inner) || inner.starts_with(path))
            })
        })
    }

    /// Whether the block uses a sought value in an argument, and not only in a provisioner.
    pub fn has_in_argument(&self, block: &ResourceAddress, sought: Sought<'_>) -> bool {
        let mut tracer = self.origin_tracer(|_| &[]);
        tracer.sought = sought;
        has_sought_value(&tracer.of_resource(block))
    }

    /// The parts of the block's arguments that use a sought value, by the names that lead to them.
    pub fn parts_using(&self, block: &ResourceAddress, sought: Sought<'_>) -> Vec<Vec<String>> {
        let mut tracer = self.origin_tracer(|_| &[]);
        tracer.sought = sought;
        let mut origins = tracer.of_resource(block);
        origins.retain(|(_, origin)| *origin == Origin::Sought);
        origins.into_iter().map(|(path, _)| path).collect()
    }

    /// Whether an output of the root module uses a sought value.
    pub fn is_in_output(&self, sought: Sought<'_>) -> bool {
        !self.outputs_using(sought).is_empty()
    }

    /// The outputs of the root module that use a sought value.
    pub fn outputs_using(&self, sought: Sought<'_>) -> Vec<String> {
        let mut tracer = self.origin_tracer(|_| &[]);
        tracer.sought = sought;
        let mut names = Vec::from_iter(self.outputs.keys().cloned());
        names.retain(|name| has_sought_value(&tracer.of_output(name)));
        names
    }

    /// Whether the block has `count` or `for_each`.
    pub fn is_repeated(&self, address: &ResourceAddress) -> bool {
        let written = self.resource_block(address);
        written.is_some_and(|(_, block)| block.body.repetition().is_some())
    }
}

/// The arguments of a body and of its nested blocks. A plan shows each item of a list on its own.
fn single_values(body: &Body) -> Vec<&Expression> {
    let mut values = Vec::new();
    for attribute in &body.attributes {
        match &attribute.value {
            Expression::Tuple(items) => values.extend(items),
            value => values.push(value),
        }
    }
    for block in &body.blocks {
        if !META_ARGUMENTS.contains(&block.kind.as_str()) {
            values.extend(single_values(&block.body));
        }
    }
    values
}

fn has_sought_value(origins: &Origins) -> bool {
    origins.iter().any(|(path, origin)| {
        let argument = path.first().map_or("", String::as_str);
        *origin == Origin::Sought && !matches!(argument, "depends_on" | "lifecycle")
    })
}
