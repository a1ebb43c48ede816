//! Finds the resources that use the value of certain blocks or functions. `depends_on` does not
//! count, and neither does what a resource reads from another managed resource.

use super::{Origin, Origins};
use crate::model::address::{Blocks, ResourceAddress};
use crate::project::workspace::Workspace;

/// The values to look for.
#[derive(Clone, Default)]
pub struct Sought {
    /// Data sources or ephemeral resources.
    pub blocks: Blocks,
    pub functions: &'static [&'static str],
}

impl Workspace {
    /// The candidates that use a sought value in an argument, a provisioner or a connection.
    pub fn users_of(&self, sought: Sought, mut candidates: Blocks) -> Blocks {
        let mut tracer = self.origin_tracer(|_| &[]);
        tracer.sought = sought;
        candidates.retain(|candidate| {
            let Some((scope, block)) = self.resource_block(candidate) else {
                return false;
            };
            let site = tracer.inside(scope, block);
            let mut origins = tracer.body(&site, &block.body);
            origins.extend(tracer.provider_defaults(candidate).unwrap_or_default());
            has_sought_value(&origins)
        });
        candidates
    }

    /// Whether the block has `count` or `for_each`.
    pub fn is_repeated(&self, address: &ResourceAddress) -> bool {
        let written = self.resource_block(address);
        written.is_some_and(|(_, block)| block.body.repetition().is_some())
    }
}

fn has_sought_value(origins: &Origins) -> bool {
    origins.iter().any(|(path, origin)| {
        let argument = path.first().map_or("", String::as_str);
        *origin == Origin::Sought && !matches!(argument, "depends_on" | "lifecycle")
    })
}
