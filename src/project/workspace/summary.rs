//! Condenses the parsed modules and their graph into a [`Workspace`].

use std::collections::BTreeSet;
use std::sync::Arc;

use super::arguments::Arguments;
use super::constant::Constants;
use super::graph::{Graph, Node};
use super::reference::{self, Referent};
use super::requirements::Requirements;
use super::syntax::{Block, Expression};
use super::tree::{ROOT, Scope, Tree};
use super::{ModuleCall, Moved, Removed, Resource, Variable, Workspace, WorkspaceError};
use crate::model::address::{ResourceAddress, Target};

pub fn summarize(tree: Arc<Tree>, opentofu: bool) -> Result<Workspace, WorkspaceError> {
    let graph = Graph::build(&tree)?;
    let root = &tree.scopes[ROOT].module;
    let mut workspace = Workspace {
        backend: root.backend.clone(),
        encrypts_state: root
            .settings
            .iter()
            .flat_map(|settings| settings.blocks("encryption"))
            .any(|encryption| encryption.body.blocks("state").next().is_some()),
        digest: tree.digest(),
        requirements: Requirements::of(&tree),
        tree: Arc::clone(&tree),
        ..Workspace::default()
    };
    for (name, block) in &root.variables {
        workspace.variables.insert(name.clone(), variable(block));
    }
    for name in root.outputs.keys() {
        let parents = graph.parents(ROOT, Node::Output(name));
        workspace.outputs.insert(name.clone(), parents);
    }
    add_resources(&mut workspace, &tree, &graph);
    add_providers(&mut workspace, &tree, &graph);
    for scope in &tree.scopes {
        add_refactorings(&mut workspace, scope, opentofu)?;
    }
    Ok(workspace)
}

fn variable(block: &Block) -> Variable {
    Variable {
        ephemeral: block.body.flag("ephemeral") == Some(true),
    }
}

fn add_resources(workspace: &mut Workspace, tree: &Tree, graph: &Graph<'_>) {
    let mut constants = Constants::new(tree);
    let mut disabled = vec![false; tree.scopes.len()];
    for (id, scope) in tree.scopes.iter().enumerate() {
        if let Some((parent, call)) = tree.call(id) {
            disabled[id] = disabled[parent] || constants.is_disabled(parent, &call.body);
            let call = ModuleCall {
                location: call.place.location(),
                keyed: tree.is_keyed(id),
            };
            workspace.modules.insert(scope.path.clone(), call);
        }
        for (name, block) in &scope.module.resources {
            let mut flag = |name, default| constants.lifecycle_flag(id, &block.body, name, default);
            let prevent_destroy = flag("prevent_destroy", false);
            let resource = Resource {
                provider: tree.provider_of(id, block),
                location: block.place.location(),
                parents: graph.parents(id, Node::Resource(name.clone())),
                keyed: block.body.repetition().is_some(),
                expansion_parents: graph.parents(id, Node::Repetition(name.clone())),
                replace_triggered_by: replace_triggers(scope, block),
                ignored_arguments: ignored_arguments(block),
                ignore_changes: ignore_changes(block).unwrap_or_default(),
                create_before_destroy: flag("create_before_destroy", false) == Some(true),
                prevent_destroy: prevent_destroy == Some(true),
                may_prevent_destroy: prevent_destroy.is_none(),
                may_survive: flag("destroy", true) != Some(true),
                disabled: disabled[id] || constants.is_disabled(id, &block.body),
            };
            workspace.resources.insert(scope.address(name), resource);
        }
    }
}

fn replace_triggers(scope: &Scope, block: &Block) -> BTreeSet<ResourceAddress> {
    let mut triggers = BTreeSet::new();
    let lifecycle = block.body.lifecycle();
    if let Some(list) = lifecycle.and_then(|body| body.get("replace_triggered_by")) {
        list.unquoted().names(&mut |root, steps| {
            if let Some((Referent::Resource(name), _)) = reference::resolve(root, steps)
                && scope.module.resources.contains_key(&name)
            {
                triggers.insert(scope.address(&name));
            }
        });
    }
    triggers
}

fn ignored_arguments(block: &Block) -> BTreeSet<String> {
    let attributes = block.body.attributes.iter();
    let mut arguments = BTreeSet::from_iter(attributes.map(|attribute| attribute.name.clone()));
    if let Some(listed) = ignore_changes(block) {
        arguments.retain(|name| listed.contains(name));
    }
    arguments
}

/// The first name of each path in `ignore_changes`. Returns None for the keyword `all`.
fn ignore_changes(block: &Block) -> Option<BTreeSet<String>> {
    let lifecycle = block.body.lifecycle();
    match lifecycle.and_then(|body| body.get("ignore_changes")) {
        None => Some(BTreeSet::new()),
        Some(Expression::Tuple(paths)) => {
            let paths = paths.iter().filter_map(Expression::leading_names);
            Some(paths.filter_map(|path| path.first().cloned()).collect())
        }
        Some(_) => None,
    }
}

fn add_providers(workspace: &mut Workspace, tree: &Tree, graph: &Graph<'_>) {
    for resource in workspace.resources.values() {
        let address = resource.provider.clone();
        workspace.providers.entry(address).or_default();
    }
    for (id, scope) in tree.scopes.iter().enumerate() {
        for (name, block) in &scope.module.providers {
            let address = tree.provider_address(id, name);
            if !tree.is_placeholder(id, &address) {
                let parents = graph.parents(ROOT, Node::Provider(address.clone()));
                let provider = Arguments::of(tree, id, block).describe(parents);
                workspace.providers.insert(address, provider);
            }
        }
    }
}

fn add_refactorings(
    workspace: &mut Workspace,
    scope: &Scope,
    opentofu: bool,
) -> Result<(), WorkspaceError> {
    for block in &scope.module.moved {
        workspace.moved.push(Moved {
            from: endpoint(scope, block, "from")?,
            to: endpoint(scope, block, "to")?,
        });
    }
    for block in &scope.module.removed {
        let destroy = block.body.lifecycle().and_then(|body| body.flag("destroy"));
        workspace.removed.push(Removed {
            from: endpoint(scope, block, "from")?,
            // By default, Terraform destroys the object and OpenTofu forgets it.
            destroy: destroy.unwrap_or(!opentofu),
            has_provisioner: block.body.blocks("provisioner").next().is_some(),
            location: block.place.location(),
        });
    }
    Ok(())
}

fn endpoint(scope: &Scope, block: &Block, name: &str) -> Result<Target, WorkspaceError> {
    let Some(mut target) = block.body.get(name).and_then(reference::target) else {
        return Err(block.place.invalid(
            format!("a `{}` block needs an address in `{name}`", block.kind),
            "write `TYPE.NAME` or `module.NAME`",
        ));
    };
    let module = match &mut target {
        Target::Module(module) => module,
        Target::Resource(instance) => &mut instance.module,
    };
    module.0.splice(..0, scope.path.unkeyed().0);
    Ok(target)
}
