//! The survey: before anything has changed, it collects the findings that the program is made from.

pub mod after_hook;
mod answers;
pub mod applied;
mod contents;
mod down;
pub mod later_steps;
pub mod reachability;
pub mod up;
mod write_only;

use std::collections::BTreeSet;
use std::rc::Rc;

use super::access::Access;
use super::drain;
use super::program::{self, Findings};
use super::writer::Writer;
use crate::model::address::Target;
use crate::model::problem::Result;

pub async fn take(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
) -> Result<()> {
    let request = writer.request();
    if request.destroys {
        start_afresh(access, writer, findings);
        down::take(access, writer, findings).await?;
    } else {
        up::take(access, writer, findings).await?;
        later_steps::check_charts(access, writer, findings)?;
        Box::pin(answers::observe(access, writer, findings)).await?;
    }

    let program = program::make(writer.facts(access), findings)?;
    let changes = Vec::from_iter(program.changes().cloned());
    let (mut loss, deleted) = Box::pin(contents::take(access, writer, findings, &changes)).await?;
    for drain in &findings.drains {
        let lost = loss.names_in(&drain.cluster);
        drain::list_outliving_claims(access, request, drain, &lost);
        if request.destroys {
            loss.note_kept_in(&drain.cluster, &drain.kept_claims);
        }
    }
    // Under `down --delete-volumes` the drain lists every claim of its cluster already.
    let drained = BTreeSet::from_iter(
        findings
            .drains
            .iter()
            .flat_map(|drain| drain.items(&drain.objects)),
    );
    loss.claims.retain(|lost| !drained.contains(&lost.item()));
    findings.lost_claims = loss;
    findings.deleted = deleted;
    Ok(())
}

fn start_afresh(access: &Access<'_>, writer: &mut Writer<'_>, findings: &mut Findings) {
    writer.forget_steps();
    let moves = access.pending_moves().keys().cloned().map(Target::Resource);
    findings.start_afresh(Rc::clone(access.state()), moves.collect());
}
