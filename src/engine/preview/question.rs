//! Shows the whole program at a terminal, and asks once.

use super::Preview;
use crate::engine::access::Access;
use crate::engine::facts::step::shown_resources;
use crate::engine::program::{Findings, Program, question};
use crate::engine::sweep::LeftoverLedger;
use crate::engine::writer::Writer;
use crate::engine::writer::journal::Journal;
use crate::model::event::Event;
use crate::model::problem::Result;

/// Prints the program and asks for a yes. It does neither if the program changes nothing.
pub async fn ask(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &Findings,
    leftovers: &mut LeftoverLedger,
    program: &Program,
) -> Result<()> {
    let request = writer.request();
    let mut preview = Preview::new(access, request, findings, program).await?;
    if !preview.is_pending {
        return Ok(());
    }
    // The preview gets its own journal, so that its counts stay out of the run's report.
    let project = access.project();
    let mut journal = Journal::new(&project.split, access.ports().events);
    journal.expect(project, &program.positions, Vec::new());
    let mut open_stage = None;
    for (stage, action) in &program.actions {
        if let Some(index) = *stage
            && *stage != open_stage
            && action.describe(project).is_some()
        {
            open_stage = *stage;
            let stage = project.split.stages[index].name.clone();
            access.emit(Event::StagePreviewed { stage });
        }
        preview
            .show(access, request, &mut journal, leftovers, action)
            .await?;
    }

    preview.sum_up(access, request, leftovers, program);
    writer.ask(access, question::text(request)).await?;
    let in_old_clusters = question::deferred_in_old_clusters(writer.facts(access), program);
    let shown = preview.plan.as_ref().map(|plan| {
        let named = plan.named();
        let mut resources = shown_resources(program.steps());
        resources.retain(|address| named.contains(address));
        (plan, resources)
    });
    writer.take_answer(preview.proposal, shown, in_old_clusters);
    Ok(())
}
