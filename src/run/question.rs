//! Shows the whole program at a terminal and asks once. After that, it finds what in a step's plan
//! the answer does not cover.

use std::mem::replace;

use super::journal::Journal;
use super::seen_values::SeenValues;
use super::{Preview, Run, preview, writer};
use crate::decide::approval::Item;
use crate::decide::program::Program;
use crate::decide::{Blocks, check, question, values};
use crate::model::address::InstanceAddress;
use crate::model::change::Change;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, Section};

/// What the person who has answered the question has seen.
#[derive(Default)]
pub struct Answer {
    seen: SeenValues,
    in_old_clusters: Blocks,
}

pub fn is_due(run: &Run<'_>) -> bool {
    let asks_once = writer::prompts(run) && !run.request.asks_each_step;
    asks_once && run.preview.is_none() && run.answer.is_none()
}

/// Does nothing unless the question is due and the program changes something.
pub async fn ask(run: &mut Run<'_>, program: &Program) -> Result<()> {
    if !is_due(run) {
        return Ok(());
    }
    // What `plan` counts must not go into this run's report.
    let scratch = Journal::new(&run.reader.project.split, run.reader.ports.events);
    let journal = replace(&mut run.journal, scratch);
    run.preview = Some(Preview::default());
    let shown = show(run, program).await;
    run.journal = journal;
    let preview = run.preview.take().unwrap_or_default();
    shown?;
    if !preview.is_pending {
        return Ok(());
    }
    let text = question::text(&run.request, program);
    writer::ask(run, &text).await?;
    let mut answer = Answer {
        in_old_clusters: question::deferred_in_old_clusters(run.facts(), program),
        ..Answer::default()
    };
    if let Some(plan) = &preview.plan {
        let mut shown = values::shown_resources(program);
        let named = plan.named();
        shown.retain(|address| named.contains(address));
        answer.seen.remember_resources(plan, shown);
        answer.seen.remember_outputs(plan);
    }
    run.agreement.agreed = preview.proposal;
    run.answer = Some(answer);
    Ok(())
}

async fn show(run: &mut Run<'_>, program: &Program) -> Result<()> {
    preview::look_ahead(run, program).await?;
    if !run.preview.as_ref().is_some_and(|it| it.is_pending) {
        return Ok(());
    }
    let mut open = None;
    for (stage, action) in &program.actions {
        if let Some(index) = stage.filter(|_| action.describe(&run.reader.project).is_some())
            && open.replace(index) != Some(index)
        {
            let stage = run.reader.project.split.stages[index].name.clone();
            run.reader.emit(Event::StagePreviewed { stage });
        }
        preview::show(run, action).await?;
    }
    Ok(())
}

/// Prints what has not been seen of a step's plan, and gives the question to ask about it, if any.
pub async fn review(run: &mut Run<'_>, plan: &Plan) -> Result<Option<String>> {
    let Some(answer) = &run.answer else {
        return Ok(None);
    };
    let mut news = Vec::from_iter(plan.changes.iter().filter(|it| it.address.is_managed()));
    news.retain(|it| !check::is_own(run.facts(), &Item::new(&it.address, it.action)));
    let reason = reason_to_ask(run, answer, plan, &news).await;
    let is_unseen = |address: &InstanceAddress| !answer.seen.has(address);
    let is_wanted = |section: &Section| {
        reason.is_some() || matches!(section, Section::Resource(it) if is_unseen(it))
    };
    if reason.is_some() || news.iter().any(|it| is_unseen(&it.address)) {
        run.reader.ports.terraform.show(plan, &is_wanted).await?;
    }
    let mut seen = Vec::from_iter(plan.changes.iter().map(|change| &change.address));
    seen.retain(|address| reason.is_some() || is_unseen(address));
    if let Some(answer) = &mut run.answer {
        answer.seen.remember_resources(plan, seen);
        if reason.is_some() {
            answer.seen.remember_outputs(plan);
        }
    }
    let place = String::from_iter(run.request.environment.iter().map(|it| format!(" in {it}")));
    Ok(reason.map(|reason| {
        run.reader.note(reason);
        format!("Apply this plan{place}?")
    }))
}

async fn reason_to_ask(
    run: &Run<'_>,
    answer: &Answer,
    plan: &Plan,
    news: &[&Change],
) -> Option<String> {
    let mut beyond = Item::of_plan(plan);
    beyond.retain(|item| !writer::is_agreed(run, std::slice::from_ref(item)));
    if !beyond.is_empty() {
        let items = some_of(beyond);
        return Some(format!("this goes beyond what was shown: {items}"));
    }
    let mut unseen = Vec::from_iter(news.iter().map(|change| &change.address));
    unseen.retain(|it| !answer.seen.has(it));
    unseen.retain(|it| answer.in_old_clusters.contains(&it.block()));
    if !unseen.is_empty() {
        let items = some_of(unseen);
        return Some(format!(
            "this was deferred, and its cluster is not new: {items}"
        ));
    }
    answer
        .seen
        .reason_to_ask(run.facts(), run.reader.ports.terraform, plan)
        .await
}

/// The question for a step's plan in a run that asks before each apply. `is_agreed` says that its
/// changes have been agreed to, as when it replaces a plan that has failed or got old at the prompt.
/// It is then asked for only if it has other values.
pub async fn review_each_step(run: &mut Run<'_>, plan: &Plan, is_agreed: bool) -> Option<String> {
    if is_agreed {
        let terraform = run.reader.ports.terraform;
        let reason = run
            .seen_in_steps
            .reason_to_ask(run.facts(), terraform, plan);
        run.reader.note(reason.await?);
    }
    let addresses = plan.changes.iter().map(|change| &change.address);
    run.seen_in_steps.remember_resources(plan, addresses);
    run.seen_in_steps.remember_outputs(plan);
    Some("Apply this plan?".to_owned())
}
