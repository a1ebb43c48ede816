//! Finds the provider configuration that a resource uses.

use super::flow::{Flow, FlowKind, Site};
use super::module::ProviderName;
use super::syntax::{Block, Expression, Step};
use super::trace::{Follow, keys_of};
use super::tree::{ScopeId, Tree};
use super::{Provider, Workspace};
use crate::model::address::{InstanceAddress, Key, ProviderAddress};
use crate::model::problem::Location;

/// The arguments of a provider block that Terraform handles itself.
pub const META_ARGUMENTS: [&str; 3] = ["alias", "version", "for_each"];

fn provider_name(expression: &Expression) -> Option<ProviderName> {
    let mut words = expression.leading_names()?.into_iter();
    Some((words.next()?, words.next()))
}

impl Workspace {
    /// What is known of a provider's block. The address may be that of one of its instances.
    pub fn provider(&self, address: &ProviderAddress) -> Option<&Provider> {
        self.providers.get(&address.block())
    }

    pub fn has_for_each(&self, provider: &ProviderAddress) -> bool {
        let found = self.provider_block(provider);
        found.is_some_and(|(_, block)| block.body.get("for_each").is_some())
    }

    /// The key with which a resource instance, or a module call around it, chooses its provider's
    /// instance. None if there is no such key, or if only OpenTofu can compute it.
    pub fn provider_key(&self, address: &InstanceAddress) -> Option<Key> {
        let (scope, block) = self.resource_block(&address.block())?;
        let (_, reference) = self.tree.find_provider(scope, block);
        let (written_in, reference) = reference?;
        let Expression::Name(_, steps) = reference.unquoted() else {
            return None;
        };
        let Step::Index(index) = steps.last()? else {
            return None;
        };
        let keys = keys_of(address);
        let site = Site::of_instance(scope, &keys).repeating(block.body.get("for_each"));
        let flow = Flow::new(&self.tree, FlowKind::Instances(Follow::Nothing));
        let key = flow.key_around(site, written_in, index)?;
        Some(Key::Name(key.to_owned()))
    }

    /// The provider whose block holds this line. If the block's module is called twice, this
    /// returns the provider of the first call.
    pub fn provider_at(&self, location: &Location) -> Option<&ProviderAddress> {
        self.providers.keys().find(|address| {
            let found = self.provider_block(address);
            found.is_some_and(|(_, block)| covers(block, location))
        })
    }
}

/// An argument may come from an override file, and so lie outside its block.
fn covers(block: &Block, location: &Location) -> bool {
    let first = block.place.location();
    let last = block.end.as_ref().unwrap_or(&block.place).location();
    let mut attributes = block.body.attributes.iter();
    let is_between_braces =
        first.file == location.file && (first.line..=last.line).contains(&location.line);
    let is_at_argument = attributes.any(|attribute| attribute.place.location() == *location);
    let mut nested = block.body.blocks.iter();
    is_between_braces || is_at_argument || nested.any(|inner| covers(inner, location))
}

impl Tree {
    pub fn provider_address(&self, scope: ScopeId, name: &ProviderName) -> ProviderAddress {
        let scope = &self.scopes[scope];
        ProviderAddress {
            module: scope.path.clone(),
            source: scope.module.provider_source(&name.0),
            alias: name.1.clone(),
            key: None,
        }
    }

    /// The provider configuration that a resource or an action uses. The block's first label is its
    /// type.
    pub fn provider_of(&self, scope: ScopeId, user: &Block) -> ProviderAddress {
        self.find_provider(scope, user).0
    }

    /// Like `provider_of`, and also gives the outermost reference that leads to the provider, with
    /// the module in which it is written.
    fn find_provider<'a>(
        &'a self,
        mut scope: ScopeId,
        user: &'a Block,
    ) -> (ProviderAddress, Option<(ScopeId, &'a Expression)>) {
        let mut reference = user.body.get("provider").map(|written| (scope, written));
        let written = user.body.get("provider").and_then(provider_name);
        let name = written.unwrap_or_else(|| {
            let prefix = user.labels.first().and_then(|kind| kind.split('_').next());
            (prefix.unwrap_or_default().to_owned(), None)
        });
        let mut address = self.provider_address(scope, &name);
        while let Some((parent, call)) = self.call(scope) {
            if self.provider_block(scope, &address).is_some()
                && !self.is_placeholder(scope, &address)
            {
                break;
            }
            match self.passed_as(scope, call, &address) {
                Some((name, outer)) => {
                    address = self.provider_address(parent, &name);
                    reference = Some((parent, outer));
                }
                None => address.module = self.scopes[parent].path.clone(),
            }
            scope = parent;
        }
        (address, reference)
    }

    pub fn provider_block(&self, scope: ScopeId, address: &ProviderAddress) -> Option<&Block> {
        let mut blocks = self.scopes.get(scope)?.module.providers.iter();
        let found = blocks.find(|(name, _)| self.names_provider(scope, name, address));
        found.map(|(_, block)| block)
    }

    /// Whether the provider's block is empty, and only stands for a configuration that the module
    /// call passes in.
    pub fn is_placeholder(&self, scope: ScopeId, address: &ProviderAddress) -> bool {
        let call = self.call(scope);
        self.provider_block(scope, address).is_some_and(is_empty)
            && call.is_some_and(|(_, call)| self.passed_as(scope, call, address).is_some())
    }

    fn names_provider(
        &self,
        scope: ScopeId,
        name: &ProviderName,
        address: &ProviderAddress,
    ) -> bool {
        name.1 == address.alias
            && self.scopes[scope].module.provider_source(&name.0) == address.source
    }

    /// The caller's name for what its `providers` map passes as `address`, and the whole reference.
    fn passed_as<'a>(
        &self,
        scope: ScopeId,
        call: &'a Block,
        address: &ProviderAddress,
    ) -> Option<(ProviderName, &'a Expression)> {
        let Expression::Object(pairs) = call.body.get("providers")? else {
            return None;
        };
        let (_, outer) = pairs.iter().find(|(inner, _)| {
            provider_name(inner).is_some_and(|name| self.names_provider(scope, &name, address))
        })?;
        Some((provider_name(outer)?, outer))
    }
}

fn is_empty(block: &Block) -> bool {
    let mut attributes = block.body.attributes.iter();
    block.body.blocks.is_empty() && attributes.all(|attribute| attribute.name == "alias")
}
