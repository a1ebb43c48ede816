//! Tells the relay about the providers' tokens, and learns from it what only Terraform can evaluate.

use std::collections::{BTreeMap, BTreeSet};

use super::Access;
use super::connections::Client;
use crate::model::address::{Blocks, Mode, ProviderAddress, Providers, Target};
use crate::model::state::State;
use crate::ports::cluster::{Layer, ProviderArguments, TOKEN_NAMES};
use crate::ports::tokens::{BlockPlace, TokenBlock, Tokens};
use crate::project::catalog::{may_be_leased, takes_token_plugin};
use crate::project::workspace::Wanted;

/// What a run has learnt about its providers' tokens.
#[derive(Default)]
pub(super) struct TokenHistory {
    /// The old tokens in the state, which the relay replaces in a plan without a refresh.
    stored: BTreeMap<ProviderAddress, String>,
    /// The relay could not serve an apply that relied on it, so the state must hold fresh tokens.
    must_store: bool,
    /// The providers whose credentials have met a 401.
    pub refused: Providers,
    reported_errors: BTreeSet<String>,
}

impl Access<'_> {
    /// Describes the tokens for a call that may use these providers or, with None, any.
    pub fn tokens(&self, at_work: Option<&Providers>) -> Tokens {
        let mut providers = Providers::new();
        for provider in self.project.cluster_providers() {
            let sets_token = self.project.workspace.token_inputs(provider).is_some();
            // A renewal cannot read the block of a cluster that is yet to be built.
            if sets_token
                && takes_token_plugin(provider.r#type())
                && self.project.has_server(&self.state, provider)
            {
                providers.insert(provider.clone());
            }
        }
        self.describe_blocks(&providers, at_work)
    }

    fn describe_blocks(&self, providers: &Providers, at_work: Option<&Providers>) -> Tokens {
        let workspace = &self.project.workspace;
        let mut tokens = Tokens::default();
        for provider in providers {
            let place = workspace.provider_reference(provider);
            let cluster = self.connections.cluster(provider);
            let connection = self.connections.known.get(provider);
            tokens.blocks.push(TokenBlock {
                provider: provider.clone(),
                place: place.map(|(folder, reference)| BlockPlace {
                    module: provider.module.0.clone(),
                    folder: folder.to_owned(),
                    reference,
                }),
                can_expire: !self.token_inputs(provider).is_empty(),
                has_work: at_work.is_none_or(|at_work| at_work.contains(provider)),
                connection: cluster.zip(connection.map(|connection| connection.read_at)),
                stored_token: self.token_history.stored.get(provider).cloned(),
            });
        }
        let ends = self.moves.iter().flat_map(|(old, new)| [old, new]);
        tokens.moves = ends.cloned().map(Target::Resource).collect();
        tokens
    }

    fn token_inputs(&self, provider: &ProviderAddress) -> Blocks {
        let inputs = self.project.workspace.token_inputs(provider);
        inputs.unwrap_or_default()
    }

    /// The blocks whose refresh gives these providers new credentials. A managed resource's token
    /// often lasts, so that resource is refreshed only once its token has been refused.
    pub(super) fn credential_sources(&self, providers: &Providers) -> Blocks {
        let mut sources = self.project.data_sources(providers);
        for provider in providers.intersection(&self.token_history.refused) {
            let inputs = self.token_inputs(provider).into_iter();
            sources.extend(inputs.filter(|input| input.is_managed()));
        }
        sources
    }

    /// Whether reading these providers' credentials anew needs no plan.
    pub fn is_renewal_free(&self, providers: &Providers) -> bool {
        let reads_ephemeral = providers.iter().any(|found| self.reads_ephemeral(found));
        !reads_ephemeral && self.credential_sources(providers).is_empty()
    }

    fn reads_ephemeral(&self, provider: &ProviderAddress) -> bool {
        let mut inputs = self.project.inputs(provider);
        inputs.any(|input| input.resource.mode == Mode::Ephemeral)
    }

    /// Whether Terraform itself may know the arguments that `console` has left unknown in `state`.
    /// It does for an ephemeral value or a provider's function, and not for a missing resource.
    pub(super) fn may_terraform_know(&self, provider: &ProviderAddress, state: &State) -> bool {
        let blocks = Blocks::from_iter(state.instances.iter().map(|found| found.address.block()));
        let mut inputs = self.project.inputs(provider);
        let lacks_no_input = inputs.all(|input| blocks.contains(input));
        self.project.has_server(&self.state, provider)
            && (lacks_no_input || self.reads_ephemeral(provider))
    }

    /// Has Terraform configure these providers, and returns a client for each one that has
    /// credentials then.
    pub(super) async fn clients_from_terraform(
        &mut self,
        providers: &Providers,
    ) -> BTreeMap<ProviderAddress, Client> {
        let mut clients = BTreeMap::new();
        if providers.is_empty() {
            return clients;
        }
        let blocks = self.describe_blocks(providers, None);
        let configured = match self.ports.terraform.configurations(&blocks).await {
            Ok(configured) => configured,
            Err(error) => {
                let is_new = self.token_history.reported_errors.insert(error.clone());
                if is_new && self.stop().reason().is_none() {
                    let names = crate::model::some_of(providers);
                    self.warn(format!("provider {names} cannot be evaluated: {error}"));
                }
                return clients;
            }
        };
        for (provider, arguments) in configured {
            let Ok(cluster) = self.ports.network.cluster(provider.r#type(), &arguments) else {
                continue;
            };
            let mut inputs = self.project.inputs(&provider);
            // A lease has ended with the call, and the gate would wait for it in vain.
            let has_ended = inputs.any(|input| may_be_leased(&input.resource))
                && matches!(cluster.probe().await, Err(fault) if fault.layer == Layer::Unauthorized);
            if !has_ended {
                clients.insert(provider, Ok(cluster));
            }
        }
        clients
    }

    /// Whether a plan without a refresh would give these connected providers their present
    /// credentials. It does if the state's differ only in a token that the relay replaces.
    pub(super) async fn do_stored_credentials_serve(&mut self, providers: &Providers) -> bool {
        if self.token_history.must_store {
            return false;
        }
        let wanted = Vec::from_iter(providers.iter().cloned().map(Wanted::Provider));
        let Ok(evaluated) = self.evaluate(&wanted, &self.state).await else {
            return false;
        };
        let mut old_tokens = BTreeMap::new();
        for (provider, stored) in providers.iter().zip(evaluated) {
            let Some(connection) = self.connections.known.get(provider) else {
                return false;
            };
            let stored = ProviderArguments {
                values: stored.values,
                unknown: stored.unknown,
            };
            let mut inputs = self.token_inputs(provider).into_iter();
            let is_token_ephemeral = inputs.all(|input| input.resource.mode == Mode::Ephemeral);
            let mut unknown = stored.unknown.iter();
            let is_comparable =
                unknown.all(|name| is_token_ephemeral && TOKEN_NAMES.contains(&name.as_str()));
            if !is_comparable || stored.without_token() != connection.arguments.without_token() {
                return false;
            }
            if stored == connection.arguments {
                continue;
            }
            let is_replaceable = takes_token_plugin(provider.r#type())
                && self.connections.verified(provider).is_some();
            match stored.token() {
                Some(token) if is_replaceable => {
                    old_tokens.insert(provider.clone(), token.to_owned());
                }
                _ => return false,
            }
        }
        let replaced = Providers::from_iter(old_tokens.keys().cloned());
        let tokens = self.tokens(Some(&replaced));
        if !replaced.is_empty() && !self.ports.terraform.can_replace_tokens(&tokens).await {
            return false;
        }
        self.token_history.stored.extend(old_tokens);
        true
    }

    pub(super) fn forget_stored_tokens(&mut self, providers: &Providers) {
        let stored = &mut self.token_history.stored;
        stored.retain(|provider, _| !providers.contains(provider));
    }

    /// Call this if the relay could not serve an apply that relied on it.
    pub fn store_credentials_from_now_on(&mut self) {
        self.token_history.must_store = true;
        self.token_history.stored.clear();
        self.forget_credentials();
    }
}
