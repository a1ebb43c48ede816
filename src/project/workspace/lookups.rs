//! Traces an error in an expression back to the data sources that the expression reads.

use std::collections::BTreeSet;

use super::Workspace;
use super::conditions::is_file_function;
use super::flow::{Flow, FlowKind, Site};
use super::module::Module;
use super::syntax::{Block, Body, Expression, Place};
use crate::model::address::{Mode, ResourceAddress, ResourceName};
use crate::model::problem::Location;

const META_ARGUMENTS: [&str; 4] = ["count", "depends_on", "for_each", "provider"];

/// An argument or a block's header, either of which an error may point at.
struct ErrorSite<'a> {
    place: &'a Place,
    /// The `for_each` of the blocks around an argument, and then the argument's value. The list is
    /// empty for a header, and for an argument whose errors may come from a server.
    expressions: Vec<&'a Expression>,
    owner: Option<&'a ResourceName>,
}

impl Workspace {
    /// The data sources that the argument at this location reads, and whose results an apply could
    /// change. Returns None unless the location is in a local or in an argument of a resource,
    /// module call, variable or output.
    pub fn lookups_at(&self, at: &Location) -> Option<BTreeSet<ResourceAddress>> {
        let tree = &*self.tree;
        let mut flow = Flow::new(tree, FlowKind::Sources);
        let mut read = BTreeSet::new();
        let mut is_argument = false;
        let scopes = tree.scopes.iter().enumerate();
        for (id, scope) in scopes.filter(|(_, scope)| Some(&*scope.folder) == at.file.parent()) {
            for site in nearest(&scope.module, at) {
                is_argument |= !site.expressions.is_empty();
                for expression in site.expressions {
                    flow.add(Site::of(id), expression, Vec::new());
                }
                // The block itself counts too, because a postcondition reads `self`.
                if let Some(owner) = site.owner {
                    read.insert(scope.address(owner));
                }
            }
        }
        read.extend(flow.resources());
        read.retain(|block| self.is_lookup(block));
        is_argument.then_some(read)
    }

    /// Whether the argument at this location, and each `count` or `for_each` around it, reads no
    /// block and no file, in any call of its module.
    pub fn reads_only_variables_at(&self, at: &Location) -> bool {
        let Some((of_blocks, of_functions)) = self.inputs_at(at).zip(self.inputs_at(at)) else {
            return false;
        };
        // A provider's function may read a file too.
        let reads_outside = |name: &str| is_file_function(name) || name.starts_with("provider::");
        of_blocks.resources().is_empty() && !of_functions.functions().into_iter().any(reads_outside)
    }

    /// Returns None if the location is in no argument, or in one that may read `self`.
    fn inputs_at(&self, at: &Location) -> Option<Flow<'_>> {
        let tree = &*self.tree;
        let mut flow = Flow::new(tree, FlowKind::Whole);
        let mut is_argument = false;
        let scopes = tree.scopes.iter().enumerate();
        for (id, scope) in scopes.filter(|(_, scope)| Some(&*scope.folder) == at.file.parent()) {
            let module = &scope.module;
            self.add_repetitions(&mut flow, tree.call(id));
            // If the argument belongs to a module call, that is the nearest one above it.
            let calls = module.calls.values().filter(|call| {
                let start = call.place.location();
                start.file == at.file && start.line <= at.line
            });
            let call = calls.max_by_key(|call| call.place.location().line);
            for site in nearest(module, at) {
                let owner = site.owner.and_then(|name| module.resources.get(name));
                let mut lifecycle = owner.and_then(|owner| owner.body.lifecycle()).into_iter();
                if lifecycle.any(|body| body.blocks("postcondition").next().is_some()) {
                    return None;
                }
                self.add_repetitions(&mut flow, owner.or(call).map(|block| (id, block)));
                is_argument |= !site.expressions.is_empty();
                for expression in site.expressions {
                    flow.add(Site::of(id), expression, Vec::new());
                }
            }
        }
        is_argument.then_some(flow)
    }

    /// Whether the block is a data source or an ephemeral resource that looks something up. One
    /// without arguments or dependencies, such as `aws_caller_identity`, only describes the caller.
    pub(super) fn is_lookup(&self, address: &ResourceAddress) -> bool {
        let Some((_, Block { body, .. })) = self.resource_block(address) else {
            return false;
        };
        let mut arguments = body.attributes.iter().map(|argument| &*argument.name);
        let has_argument = arguments.any(|name| !META_ARGUMENTS.contains(&name));
        let has_nested_block = body.blocks.iter().any(|block| block.kind != "lifecycle");
        let has_parents = !self.resources[address].parents.is_empty();
        address.resource.mode != Mode::Managed && (has_argument || has_nested_block || has_parents)
    }
}

/// The arguments and headers that start on the line of `at`. If there are none, those on the
/// nearest line above it that has any.
fn nearest<'a>(module: &'a Module, at: &Location) -> Vec<ErrorSite<'a>> {
    let mut sites = Vec::new();
    for (name, block) in &module.resources {
        collect(block, Some(Vec::new()), Some(name), &mut sites);
    }
    let evaluated = [&module.calls, &module.variables, &module.outputs];
    for block in evaluated.into_iter().flat_map(|blocks| blocks.values()) {
        collect(block, Some(Vec::new()), None, &mut sites);
    }
    let others = [
        &module.checks,
        &module.imports,
        &module.moved,
        &module.removed,
    ];
    let named = module.providers.values().chain(module.actions.values());
    for block in others.into_iter().flatten().chain(named) {
        collect(block, None, None, &mut sites);
    }
    sites.extend(module.locals.values().map(|local| ErrorSite {
        place: &local.place,
        expressions: vec![&local.value],
        owner: None,
    }));

    let line = |site: &ErrorSite<'_>| {
        let Location { file, line } = site.place.location();
        (file == at.file && line <= at.line).then_some(line)
    };
    let last = sites.iter().filter_map(line).max();
    sites.retain(|site| last.is_some() && line(site) == last);
    sites
}

/// Records the block's header and all its arguments. `around` holds the `for_each` of the enclosing
/// blocks. If it is None, the arguments are recorded without expressions, as headers are.
fn collect<'a>(
    block: &'a Block,
    mut around: Option<Vec<&'a Expression>>,
    owner: Option<&'a ResourceName>,
    sites: &mut Vec<ErrorSite<'a>>,
) {
    let Body { attributes, blocks } = &block.body;
    let site = |place, expressions| ErrorSite {
        place,
        expressions,
        owner,
    };
    sites.push(site(&block.place, Vec::new()));
    if let Some(around) = &mut around
        && let Some(for_each) = block.body.get("for_each")
    {
        around.push(for_each);
    }
    for attribute in attributes {
        let mut expressions = Vec::new();
        if let Some(around) = &around {
            expressions.extend(around);
            expressions.push(&attribute.value);
        }
        sites.push(site(&attribute.place, expressions));
    }
    for inner in blocks {
        collect(inner, around.clone(), owner, sites);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    const MAIN: &str = r#"
data "a" "caller" {}
data "a" "subnets" {
  tag = "private"
  lifecycle {
    postcondition { condition = length(self.ids) > 0 } # subnets
  }
}
provider "a" {
  region = var.region # unknown
}
locals { first = data.a.subnets.ids[0] } # subnets
resource "a" "b" { # unknown
  subnet = local.first # subnets
  range = cidrsubnet( # none
    var.range, 4, 1) # none
  account = data.a.caller.id # none
  dynamic "rule" {
    for_each = data.a.subnets.ids
    content {
      id = rule.value # subnets
    }
  }
}
module "m" {
  source = "./m"
  subnet = local.first
}"#;

    const CHILD: &str = r#"
variable "subnet" {
  validation { condition = var.subnet != "" } # subnets
}
output "o" { value = [][0] } # none
"#;

    #[test]
    fn each_line_leads_to_the_lookups_that_its_comment_names() {
        let files = [("main.tf", MAIN), ("m/main.tf", CHILD)];
        let workspace = from_files(&files);
        for (file, text) in files {
            for (line, text) in (1..).zip(text.lines()) {
                let Some((_, expected)) = text.split_once("# ") else {
                    continue;
                };
                let file = file.into();
                let found = match workspace.lookups_at(&Location { file, line }) {
                    None => "unknown".to_owned(),
                    Some(found) if found.is_empty() => "none".to_owned(),
                    Some(found) => found.into_iter().map(|block| block.resource.name).collect(),
                };
                assert_eq!(found, expected, "{text}");
            }
        }
    }
}
