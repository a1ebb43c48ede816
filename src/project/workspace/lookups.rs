//! Traces an error in an expression back to the data sources that the expression reads.

use std::collections::BTreeSet;

use super::Workspace;
use super::flow::{Flow, Reach, Site};
use super::module::Module;
use super::syntax::{Block, Body, Expression, Place};
use crate::model::address::{Mode, ResourceAddress, ResourceName};
use crate::model::problem::Location;

const META_ARGUMENTS: [&str; 4] = ["count", "depends_on", "for_each", "provider"];

/// An argument or a block's header.
struct Start<'a> {
    place: &'a Place,
    /// An argument's value, after what the blocks around it repeat over. Empty for a header, and for
    /// an argument whose errors may come from a server.
    expressions: Vec<&'a Expression>,
    owner: Option<&'a ResourceName>,
}

impl Workspace {
    /// The data sources behind the argument at this place whose answers an apply could change. None
    /// if that is no argument of a resource, module call, variable, output or local.
    pub fn lookups_at(&self, at: &Location) -> Option<BTreeSet<ResourceAddress>> {
        let tree = &*self.tree;
        let mut flow = Flow::new(tree, Reach::Sources);
        let mut read = BTreeSet::new();
        let mut is_argument = false;
        let scopes = tree.scopes.iter().enumerate();
        for (id, scope) in scopes.filter(|(_, scope)| Some(&*scope.folder) == at.file.parent()) {
            for start in nearest(&scope.module, at) {
                is_argument |= !start.expressions.is_empty();
                for expression in start.expressions {
                    flow.add(Site::of(id), expression, Vec::new());
                }
                // A postcondition reads `self`.
                read.extend(start.owner.map(|name| scope.address(name)));
            }
        }
        read.extend(flow.resources());
        read.retain(|block| self.is_lookup(block));
        is_argument.then_some(read)
    }

    /// One that is given nothing, such as `aws_caller_identity`, only describes the caller.
    fn is_lookup(&self, address: &ResourceAddress) -> bool {
        let scope = self.tree.descend(super::tree::ROOT, &address.module);
        let resources = scope.map(|scope| &self.tree.scopes[scope].module.resources);
        let Some(Block { body, .. }) = resources.and_then(|all| all.get(&address.resource)) else {
            return false;
        };
        let mut arguments = body.attributes.iter().map(|argument| &*argument.name);
        address.resource.mode != Mode::Managed
            && (arguments.any(|name| !META_ARGUMENTS.contains(&name))
                || body.blocks.iter().any(|block| block.kind != "lifecycle")
                || !self.resources[address].parents.is_empty())
    }
}

/// What starts on the line of `at`, or else on the last line before it on which anything does.
fn nearest<'a>(module: &'a Module, at: &Location) -> Vec<Start<'a>> {
    let mut starts = Vec::new();
    for (name, block) in &module.resources {
        collect(block, Some(Vec::new()), Some(name), &mut starts);
    }
    let evaluated = [&module.calls, &module.variables, &module.outputs];
    for block in evaluated.into_iter().flat_map(|blocks| blocks.values()) {
        collect(block, Some(Vec::new()), None, &mut starts);
    }
    let others = [
        &module.checks,
        &module.imports,
        &module.moved,
        &module.removed,
    ];
    let named = module.providers.values().chain(module.actions.values());
    for block in others.into_iter().flatten().chain(named) {
        collect(block, None, None, &mut starts);
    }
    starts.extend(module.locals.values().map(|local| Start {
        place: &local.place,
        expressions: vec![&local.value],
        owner: None,
    }));

    let line = |start: &Start<'_>| {
        let Location { file, line } = start.place.location();
        (file == at.file && line <= at.line).then_some(line)
    };
    let last = starts.iter().filter_map(line).max();
    starts.retain(|start| last.is_some() && line(start) == last);
    starts
}

/// With `around` as None, the block's arguments are recorded like headers.
fn collect<'a>(
    block: &'a Block,
    mut around: Option<Vec<&'a Expression>>,
    owner: Option<&'a ResourceName>,
    starts: &mut Vec<Start<'a>>,
) {
    let Body { attributes, blocks } = &block.body;
    let start = |place, expressions| Start {
        place,
        expressions,
        owner,
    };
    starts.push(start(&block.place, Vec::new()));
    if let Some(around) = &mut around {
        around.extend(block.body.get("for_each"));
    }
    for attribute in attributes {
        let with_value = |around: &Vec<_>| [around, &[&attribute.value][..]].concat();
        let expressions = around.as_ref().map(with_value).unwrap_or_default();
        starts.push(start(&attribute.place, expressions));
    }
    for inner in blocks {
        collect(inner, around.clone(), owner, starts);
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
                    Some(found) => found.into_iter().map(|it| it.resource.name).collect(),
                };
                assert_eq!(found, expected, "{text}");
            }
        }
    }
}
