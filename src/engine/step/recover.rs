//! Carries out each `Recovery`. The program plans some of the same writes ahead, as actions.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::recovery::{Recovery, StepHistory};
use super::{apply, destroy};
use crate::engine::access::{Access, evidence, gate};
use crate::engine::approval::Item;
use crate::engine::drain;
use crate::engine::drain::rules::{Drain, kind_of};
use crate::engine::facts::moves;
use crate::engine::facts::step::Step;
use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::engine::writer::{ClusterChange, ClusterWrite, StateEdit, Writer};
use crate::model::address::{InstanceAddress, ProviderAddress, Target};
use crate::model::change::Action;
use crate::model::problem::Result;
use crate::model::program_summary::Fate;
use crate::model::some_of;
use crate::ports::cluster::{Object, ObjectClass};
use crate::ports::terraform::PlanMode;

/// Tries the recoveries in order, and returns whether the step should now be planned again.
pub(super) async fn try_all(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drains: &[Drain],
    step: &Step,
    history: &mut StepHistory,
    recoveries: Vec<Recovery>,
) -> Result<bool> {
    // Dead webhooks and missing CRDs often come together, so both are dealt with before a new plan.
    let is_obstacle = |recovery: &Recovery| {
        matches!(
            recovery,
            Recovery::DeleteWebhooks | Recovery::ForgetCustomResources
        )
    };
    let mut has_helped = false;
    for recovery in recoveries {
        if has_helped && !is_obstacle(&recovery) {
            break;
        }
        has_helped |= perform(access, writer, drains, step, history, recovery).await?;
    }
    history.has_failed = true;
    history.has_replanned_after_gates = false;
    Ok(has_helped)
}

/// Returns whether another plan may now succeed.
pub(super) async fn perform(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drains: &[Drain],
    step: &Step,
    history: &mut StepHistory,
    recovery: Recovery,
) -> Result<bool> {
    match recovery {
        Recovery::RecordMoves(ends) => {
            history.has_recorded_moves = true;
            Box::pin(record_moves(access, writer, ends)).await?;
            Ok(true)
        }
        Recovery::ClearIdentities(addresses) => {
            clear_identities(access, writer, &addresses).await?;
            Ok(true)
        }
        Recovery::DeleteWebhooks => {
            delete_webhooks(access, writer, drains, &mut history.deleted_webhooks).await
        }
        Recovery::ForgetCustomResources => forget_custom_resources(access, writer, step).await,
        Recovery::RefreshDeleted => {
            let has_helped =
                Box::pin(destroy::refresh_deleted(access, writer, step, history)).await?;
            if has_helped {
                access
                    .note("something was deleted outside Terraform, so this step is planned again");
            }
            Ok(has_helped)
        }
        Recovery::AwaitAddresses(objects) => {
            history.has_awaited_addresses = true;
            let has_helped = gate::late::await_addresses(access, objects).await?;
            if has_helped {
                access.note("a load balancer's address came late, so this step is planned again");
            }
            Ok(has_helped)
        }
    }
}

/// Stores the outputs with a refresh, which changes no resource.
pub async fn store_outputs(access: &mut Access<'_>, writer: &mut Writer<'_>) -> Result<()> {
    let plan = access.plan_outputs().await?;
    if !plan.errors.is_empty() {
        return Err(access.failure("the outputs cannot be stored", &plan.errors));
    }
    if !plan.has_changes {
        return Ok(());
    }
    super::answers::check(access, writer, &plan).await?;
    apply::refresh(access, writer, plan, apply::RefreshPurpose::StoreOutputs).await
}

/// Records pending moves in the state, and changes no resource.
pub async fn record_moves(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    mut ends: Vec<Target>,
) -> Result<()> {
    // An earlier action may have forgotten all the objects that were to move. If a module has gained
    // or lost `count`, OpenTofu may name only the new end, which differs from the old in its keys.
    let is_stored = |end: &Target| {
        let stored = access.state().managed().map(|instance| &instance.address);
        stored
            .chain(access.pending_moves().keys())
            .any(|address| match end {
                Target::Resource(end) => end.block() == address.block(),
                Target::Module(_) => end.covers(address),
            })
    };
    if !ends.iter().any(is_stored) {
        return Ok(());
    }
    ends.extend(
        access
            .pending_moves()
            .values()
            .cloned()
            .map(Target::Resource),
    );
    let plan = access.plan_with_moves(PlanMode::RefreshOnly, ends).await?;
    let moves = plan.refreshed_moves.clone();
    let problem = if plan.errors.is_empty() {
        match apply::refresh(access, writer, plan, apply::RefreshPurpose::RecordMoves).await {
            Ok(()) => {
                access.note("recorded the pending moves in the state");
                return Ok(());
            }
            Err(problem) => problem,
        }
    } else {
        access.failure("the pending moves cannot be recorded", &plan.errors)
    };
    if !moves::may_edit_state(access.project(), &moves, &problem.diagnostics) {
        return Err(problem);
    }
    let listed = moves.iter().map(|(old, new)| format!("{old} to {new}"));
    access.list(
        "a refresh cannot store these moves, so the state is edited",
        listed,
    );
    let question = "Record these moves in the state?";
    writer.agree(access, &[], Some(question)).await?;
    let backup = writer.perform(access, StateEdit::Move(&moves), &[]).await?;
    access.note(format!("the state from before is in {}", backup.display()));
    if moves.iter().any(|(old, new)| old.module != new.module) {
        access.note("Terraform may warn that a module could not move, since its data sources are still at the old address");
    }
    access.read_state().await
}

/// Takes empty identities out of the state, and leaves their objects in it.
pub async fn clear_identities(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    addresses: &BTreeSet<InstanceAddress>,
) -> Result<()> {
    let names = some_of(addresses);
    // If this run has tried to create these resources, the consent to that covers the repair.
    if !addresses.is_subset(&writer.done().created) {
        let question = format!("Clear the empty identity of {names} in the state?");
        writer.agree(access, &[], Some(&question)).await?;
    }
    let backup = writer
        .perform(access, StateEdit::ClearIdentities(addresses), &[])
        .await?;
    access.note(format!(
        "cleared the empty identity of {names}; the state from before is in {}",
        backup.display()
    ));
    access.read_state().await
}

pub fn list_unreachable(access: &Access<'_>, addresses: &BTreeSet<InstanceAddress>) {
    access.list_as(
        Fate::Forgotten,
        "their cluster is out of reach, so these leave the state without being deleted",
        addresses,
    );
}

pub async fn forget_unreachable(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    addresses: &BTreeSet<InstanceAddress>,
) -> Result<()> {
    list_unreachable(access, addresses);
    let items = Item::for_each(addresses, Action::Forget);
    writer
        .agree(access, &items, Some("Go ahead with this list?"))
        .await?;
    forget(access, writer, addresses, &items).await
}

async fn forget(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    addresses: &BTreeSet<InstanceAddress>,
    items: &[Item],
) -> Result<()> {
    let backup = writer
        .perform(access, StateEdit::Forget(addresses), items)
        .await?;
    access.note(format!("the state from before is in {}", backup.display()));
    access.read_state().await
}

/// Deletes the webhooks whose Services are gone, but only in the clusters that this run drains.
async fn delete_webhooks(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drains: &[Drain],
    deleted_before: &mut BTreeSet<Object>,
) -> Result<bool> {
    let mut has_deleted = false;
    for drain in drains {
        let Some(cluster) = access.connections().verified(&drain.provider) else {
            continue;
        };
        let listed = access
            .stop()
            .unless_stopped(cluster.list(ObjectClass::DeadWebhook))
            .await?;
        let mut dead = listed.unwrap_or_default();
        dead.retain(|webhook| deleted_before.insert(webhook.clone()));
        drain::confirm(access, writer, drain, &dead).await?;
        for webhook in &dead {
            let write = ClusterWrite {
                cluster: &*cluster,
                change: ClusterChange::DeleteWebhook(webhook),
            };
            let items = drain.items(std::slice::from_ref(webhook));
            if writer.perform(access, write, &items).await?.is_ok() {
                access.note(format!("deleted {webhook}, which has outlived its Service"));
                has_deleted = true;
            }
        }
    }
    Ok(has_deleted)
}

/// Deleting a CRD deletes its custom resources, and a provider can then neither read nor delete
/// them. This removes them from the state, and returns whether there were any.
async fn forget_custom_resources(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    step: &Step,
) -> Result<bool> {
    let gone = gone_with_their_crd(access, step).await?;
    if gone.is_empty() {
        return Ok(false);
    }
    access.list(
        "these have gone with their CRD, and so leave the state",
        &gone,
    );
    // Forgetting them has the same result as their planned delete, so it needs the same consent.
    let items = Item::for_each(&gone, Action::Delete);
    let question = (!writer.is_agreed(&items)).then_some("Go ahead with this list?");
    writer.agree(access, &items, question).await?;
    forget(access, writer, &gone, &items).await?;
    Ok(true)
}

async fn gone_with_their_crd(
    access: &mut Access<'_>,
    step: &Step,
) -> Result<BTreeSet<InstanceAddress>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let mut by_provider = BTreeMap::<ProviderAddress, BTreeMap<_, Vec<_>>>::new();
    for manifest in state
        .in_blocks(&step.blocks)
        .filter(|instance| project.is_in_cluster(instance))
    {
        if let Some(kind) = kind_of(manifest) {
            let by_kind = by_provider
                .entry(project.provider_of(manifest).clone())
                .or_default();
            by_kind
                .entry(kind)
                .or_default()
                .push(manifest.address.clone());
        }
    }
    let providers = by_provider.keys().cloned().collect();
    let mut gone = BTreeSet::new();
    for (provider, evidence) in evidence::gather(access, &providers).await? {
        // The wrong cluster would lack the kind too, so the cluster's identity must be proved.
        if ExpectedCluster::of(&project, &state, &provider).identity(&evidence) != Identity::Same {
            continue;
        }
        let Some(cluster) = access.connections().verified(&provider) else {
            continue;
        };
        for ((version, kind), addresses) in &by_provider[&provider] {
            let lacks_kind = access
                .stop()
                .unless_stopped(cluster.lacks_kind(version, kind))
                .await?;
            if lacks_kind == Ok(true) {
                gone.extend(addresses.iter().cloned());
            }
        }
    }
    Ok(gone)
}
