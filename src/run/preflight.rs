//! Asks the clouds, before the first change, whether they can create what the program is to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::apply::Failure;
use super::{Run, step};
use crate::catalog::Class;
use crate::decide::Blocks;
use crate::decide::failure::Attempts;
use crate::decide::preflight::{self, Check, Verdict};
use crate::decide::program::Program;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::event::Event;
use crate::model::planned::Planned;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::cloud::{Answer, Question, Unanswered};
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::reader::{Reader, cloud};
use crate::workspace::Wanted;

pub async fn check(run: &mut Run<'_>, program: &Program) -> Result<()> {
    let project = Rc::clone(&run.reader.project);
    let blocks = preflight::blocks(&project, program);
    let Some(limit) = run.request.preflight.filter(|_| !blocks.is_empty()) else {
        return Ok(());
    };
    let (plan, mut unplanned) = match &run.findings.survey {
        Some(survey) => (survey.plan.clone(), &blocks & &survey.unplanned),
        None => match first_plan(run, &blocks).await? {
            Some(plan) => (plan, blocks.clone()),
            None => return Ok(()),
        },
    };
    let reader = &run.reader;
    let stored = reader.state.blocks();
    let is_planned = |block| plan.changes.iter().any(|it| it.address.block() == block);
    unplanned.retain(|block| !stored.contains(block) && !is_planned(block.clone()));
    if !plan.errors.is_empty() && !unplanned.is_empty() {
        let unplanned = some_of(unplanned);
        reader.note(format!(
            "not checked before the build, for want of a plan: {unplanned}"
        ));
    }
    let created = preflight::created(&plan, &blocks);
    if created.is_empty() {
        return Ok(());
    }
    let planned = match values(reader, &plan, &created).await {
        Ok(planned) => planned,
        Err(problem) => return skip(reader, &problem.title),
    };

    let checks = preflight::checks(&project, &plan, &planned, &created);
    let mut by_provider = BTreeMap::<_, Vec<_>>::new();
    for check in &checks {
        by_provider.entry(check.provider()).or_default().push(check);
    }
    let asking = (by_provider.into_iter()).map(|(it, all)| judge(reader, &plan, it, all, limit));
    let verdicts = join_all(asking).await.into_iter().flatten().collect();
    reader.ports.stop.check()?;
    let conclusion = preflight::conclude(program, verdicts);
    conclusion.note.into_iter().for_each(|it| reader.note(it));
    for message in conclusion.warnings {
        reader.emit(Event::CheckWarned { message });
    }
    conclusion.refusal.map_or(Ok(()), Err)
}

/// A first build has no survey. This plan's errors are left to the steps, which meet or cure them.
async fn first_plan(run: &mut Run<'_>, blocks: &Blocks) -> Result<Option<Plan>> {
    let scope = Scope::Targets(preflight::targets(&run.reader.project, blocks));
    match run.reader.plan(PlanMode::Normal, scope).await {
        // The first step would wait for the lock as long again.
        Ok(plan) if run.reader.project.has_error(&plan.errors, Class::Locked) => {
            let (failure, mut once) = (Failure::of(plan.errors), Attempts::new(1, false));
            step::retry(run, failure, &mut once).await.map(|()| None)
        }
        Ok(plan) => Ok(Some(plan)),
        Err(problem) if run.reader.is_overtaken => Err(problem),
        Err(problem) => skip(&run.reader, &problem.title).map(|()| None),
    }
}

fn skip(reader: &Reader<'_>, why: &str) -> Result<()> {
    reader.ports.stop.check()?;
    reader.note(format!("no checks before the build ran: {why}"));
    Ok(())
}

/// The plan's values, with what the code adds to them.
async fn values(reader: &Reader<'_>, plan: &Plan, created: &[&InstanceAddress]) -> Result<Planned> {
    let mut planned = reader.ports.terraform.planned(plan).await?;
    preflight::name_subnets(&mut planned);
    let open = preflight::open_arguments(&planned, created);
    let wanted = (open.iter().cloned()).map(|(address, name)| Wanted::Argument(address, name));
    let wanted = Vec::from_iter(wanted);
    let evaluated = reader.evaluate(&wanted, &planned.after).await;
    let found = (open.into_iter().zip(evaluated.unwrap_or_default()))
        .filter_map(|(argument, mut it)| Some((argument, it.values.remove("value")?)));
    preflight::fill_in(&mut planned, &Vec::from_iter(found));
    Ok(planned)
}

async fn judge<'c>(
    reader: &Reader<'_>,
    plan: &Plan,
    provider: &ProviderAddress,
    checks: Vec<&'c Check<'c>>,
    limit: Duration,
) -> Vec<(&'c Check<'c>, Verdict)> {
    let mut questions = Vec::new();
    for question in checks.iter().flat_map(|check| check.questions()) {
        questions.extend((!questions.contains(&question)).then_some(question));
    }
    let answers = match questions.is_empty() {
        true => Ok(Vec::new()),
        false => ask(reader, plan, provider, &questions, limit).await,
    };
    let verdict = |check: &Check<'_>| match &answers {
        // Such a reason is no answer, whatever words it has.
        Err(why) if !check.questions().is_empty() => Verdict::Skipped(why.to_string()),
        _ => check.verdict(&mut |question| {
            let mut all = questions.iter().zip(answers.iter().flatten());
            let found = all.find(|(asked, _)| **asked == question);
            found.map_or_else(|| Err("it was not asked".to_owned()), |(_, it)| it.clone())
        }),
    };
    checks.into_iter().map(|it| (it, verdict(it))).collect()
}

async fn ask(
    reader: &Reader<'_>,
    plan: &Plan,
    provider: &ProviderAddress,
    questions: &[Question],
    limit: Duration,
) -> Result<Vec<Answer>, Unanswered> {
    let terraform = reader.ports.terraform;
    // It has the data sources that the provider reads, which a first build's state lacks.
    let state = terraform.refreshed(plan).await;
    let state = state.map_err(|problem| Unanswered::CannotAsk(problem.title))?;
    let provider = cloud::provider(reader, provider, &state).await?;
    terraform.ask(&provider, questions, limit).await
}
