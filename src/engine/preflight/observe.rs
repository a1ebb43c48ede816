//! Asks the clouds, before the first change, whether they can create what the program is to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::rules::{self, Check, Verdict};
use crate::engine::access::{Access, cloud};
use crate::engine::facts::step::PlannedWork;
use crate::engine::facts::survey::Survey;
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress};
use crate::model::event::Event;
use crate::model::planned::Planned;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::cloud::{Answer, Question, Unanswered};
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::project::catalog::Class;
use crate::project::workspace::Wanted;

/// `limit` is how long a cloud has to answer.
pub async fn check(
    access: &mut Access<'_>,
    survey: Option<&Survey>,
    work: &PlannedWork<'_>,
    limit: Duration,
) -> Result<()> {
    let project = Rc::clone(access.project());
    let blocks = rules::blocks(&project, work);
    if blocks.is_empty() {
        return Ok(());
    }
    let (plan, mut unplanned) = match survey {
        Some(survey) => (survey.plan.clone(), &blocks & &survey.unplanned),
        None => match first_plan(access, &blocks).await? {
            Some(plan) => (plan, blocks.clone()),
            None => return Ok(()),
        },
    };
    let access = &*access;
    let stored = access.state().blocks();
    let is_planned = |block| plan.changes.iter().any(|it| it.address.block() == block);
    unplanned.retain(|block| !stored.contains(block) && !is_planned(block.clone()));
    if !plan.errors.is_empty() && !unplanned.is_empty() {
        let unplanned = some_of(unplanned);
        access.note(format!(
            "not checked before the build, for want of a plan: {unplanned}"
        ));
    }
    let created = rules::created(&plan, &blocks);
    if created.is_empty() {
        return Ok(());
    }
    let planned = match values(access, &plan, &created).await {
        Ok(planned) => planned,
        Err(problem) => return skip(access, &problem.title),
    };

    let checks = rules::checks(&project, &plan, &planned, &created);
    let mut by_provider = BTreeMap::<_, Vec<_>>::new();
    for check in &checks {
        by_provider.entry(check.provider()).or_default().push(check);
    }
    let asking = by_provider
        .into_iter()
        .map(|(it, all)| judge(access, &plan, it, all, limit));
    let verdicts = join_all(asking).await.into_iter().flatten().collect();
    access.stop().check()?;
    let conclusion = rules::conclude(work, verdicts);
    conclusion.note.into_iter().for_each(|it| access.note(it));
    for message in conclusion.warnings {
        access.emit(Event::CheckWarned { message });
    }
    conclusion.refusal.map_or(Ok(()), Err)
}

/// A first build has no survey. This plan's errors are left to the steps, which meet or cure them.
async fn first_plan(access: &mut Access<'_>, blocks: &Blocks) -> Result<Option<Plan>> {
    let scope = Scope::Targets(rules::targets(access.project(), blocks));
    match access.plan(PlanMode::Normal, scope).await {
        // The first step would wait for the lock as long again.
        Ok(plan) if access.project().has_error(&plan.errors, Class::Locked) => {
            Err(access.failure("Terraform could not plan", &plan.errors))
        }
        Ok(plan) => Ok(Some(plan)),
        Err(problem) if access.state_changed_elsewhere() => Err(problem),
        Err(problem) => skip(access, &problem.title).map(|()| None),
    }
}

fn skip(access: &Access<'_>, why: &str) -> Result<()> {
    access.stop().check()?;
    access.note(format!("no checks before the build ran: {why}"));
    Ok(())
}

/// The plan's values, with what the code adds to them.
async fn values(access: &Access<'_>, plan: &Plan, created: &[&InstanceAddress]) -> Result<Planned> {
    let mut planned = access.terraform().planned(plan).await?;
    rules::name_subnets(&mut planned);
    let open = rules::open_arguments(&planned, created);
    let wanted = open
        .iter()
        .cloned()
        .map(|(address, name)| Wanted::Argument(address, name));
    let wanted = Vec::from_iter(wanted);
    let evaluated = access.evaluate(&wanted, &planned.after).await;
    let found = open
        .into_iter()
        .zip(evaluated.unwrap_or_default())
        .filter_map(|(argument, mut it)| Some((argument, it.values.remove("value")?)));
    rules::fill_in(&mut planned, &Vec::from_iter(found));
    Ok(planned)
}

async fn judge<'c>(
    access: &Access<'_>,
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
        false => ask(access, plan, provider, &questions, limit).await,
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
    access: &Access<'_>,
    plan: &Plan,
    provider: &ProviderAddress,
    questions: &[Question],
    limit: Duration,
) -> Result<Vec<Answer>, Unanswered> {
    let terraform = access.terraform();
    // It has the data sources that the provider reads, which a first build's state lacks.
    let state = terraform.refreshed(plan).await;
    let state = state.map_err(|problem| Unanswered::CannotAsk(problem.title))?;
    let provider = cloud::provider(access, provider, &state).await?;
    terraform.ask(&provider, questions, limit).await
}
