//! Finds what `--repair` is to put back inside Helm releases, and does so once that is agreed.

use std::rc::Rc;

use super::{Run, writer};
use crate::decide::drift::Repair;
use crate::decide::identity::{Claim, Identity};
use crate::decide::plans;
use crate::model::address::ProviderAddress;
use crate::model::change::Counts;
use crate::model::drift::Drift;
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::model::state::{Instance, State};
use crate::reader::{Reader, contents, sighting};

/// The releases in the run's stages, each with whether the survey is sure to leave it alone.
fn releases<'s>(run: &Run<'_>, state: &'s State) -> Vec<(&'s Instance, bool)> {
    let (project, Some(survey)) = (&run.reader.project, &run.findings.survey) else {
        return Vec::new();
    };
    let (positions, named) = (project.positions(state), survey.plan.named());
    let all = state.managed().filter(|it| {
        let (block, request) = (it.address.block(), &run.request);
        plans::is_release(&it.address)
            && request.covers_block(project.stage_of(&positions, &block), &block)
            && request.choice.has_instance(&it.address)
    });
    Vec::from_iter(all.map(|it| {
        let is_open = survey.unplanned.contains(&it.address.block())
            || survey.plan.vanished.contains(&it.address);
        (it, !is_open && !named.contains(&it.address))
    }))
}

pub async fn warn_of_charts(run: &mut Run<'_>) {
    let state = Rc::clone(&run.reader.state);
    let idle = releases(run, &state).into_iter();
    let idle = Vec::from_iter(idle.filter_map(|(release, is_idle)| is_idle.then_some(release)));
    let survey = run.findings.survey.as_ref();
    if let Some(survey) = survey.filter(|it| it.plan.errors.is_empty()) {
        contents::warn_of_charts(&mut run.reader, &survey.plan, &idle).await;
    }
}

pub async fn find(run: &mut Run<'_>) -> Result<()> {
    let state = Rc::clone(&run.reader.state);
    let (all, reader) = (releases(run, &state), &mut run.reader);
    let Some(survey) = run.findings.survey.as_ref().filter(|_| run.request.repairs) else {
        return Ok(());
    };
    let mut drift = Drift::default();
    for (release, is_idle) in all {
        let address = &release.address;
        if !is_idle {
            reader.note(format!("{address} is left to Terraform, and not repaired"));
            continue;
        }
        let provider = reader.project.provider_of(release).clone();
        (reader.connect_from(&[provider.clone()].into(), &survey.plan)).await?;
        let repair = contents::compare(reader, &survey.plan, release, &mut drift).await?;
        if let Some(repair) = repair.filter(|it| !it.objects.is_empty()) {
            check_cluster(reader, &provider).await?;
            run.findings.repairs.push(repair);
        }
    }
    for gap in &drift.not_checked {
        reader.warn(format!("{} is not checked: {}", gap.subject, gap.reason));
    }
    for drifted in &drift.drifted {
        if let Some(reason) = &drifted.left {
            let subject = drifted.subject();
            reader.warn(format!(
                "{subject} has drifted, and is not repaired: {reason}"
            ));
        }
    }
    Ok(())
}

/// A release of the same name may be in any cluster, so a repair needs proof.
async fn check_cluster(reader: &mut Reader<'_>, provider: &ProviderAddress) -> Result<()> {
    let seen = sighting::check(reader, &[provider.clone()].into()).await?;
    let claim = Claim::of(&reader.project, &reader.state, provider);
    if claim.identity(&seen[provider]) == Identity::Same {
        return Ok(());
    }
    let title = format!("nothing shows that provider {provider} leads to the state's cluster");
    Err(Problem::failed(title)
        .note("so its releases are not repaired")
        .hint("point its kubeconfig at the state's cluster, or leave --repair out"))
}

fn list(run: &Run<'_>, repair: &Repair) {
    let (title, objects) = repair.list();
    run.reader.emit(Event::ObjectsListed { title, objects });
}

pub fn show(run: &mut Run<'_>, repair: &Repair) {
    list(run, repair);
    let counts = Counts::of(repair.items().iter().map(|item| item.action));
    run.journal.count(run.stage_of(&repair.release), counts);
}

pub async fn take(run: &mut Run<'_>, repair: &Repair) -> Result<()> {
    let (items, address) = (repair.items(), &repair.release);
    let is_news = !writer::is_agreed(run, &items);
    if is_news {
        list(run, repair);
    }
    let writer = writer::consent(run, &items, is_news.then_some("Repair these objects?")).await?;
    let failure = |subject: String, reason: String| {
        (Problem::failed(format!("cannot repair {subject}")).note(reason))
            .hint("once the cause is mended, run this command again")
    };
    // An earlier action, or the question, may have taken long.
    let state = Rc::clone(&run.reader.state);
    let Some(release) = state.find(address) else {
        return Err(failure(address.to_string(), "it has left the state".into()));
    };
    let found = contents::deployed(&mut run.reader, release).await;
    let (revision, cluster) = found.map_err(|reason| failure(address.to_string(), reason))?;
    let provider = run.reader.project.provider_of(release).clone();
    check_cluster(&mut run.reader, &provider).await?;
    if revision != repair.revision {
        let reason = format!("it has gone on to revision {revision} since it was compared");
        return Err(failure(address.to_string(), reason));
    }
    for (drifted, manifest) in &repair.objects {
        run.reader.ports.stop.check()?;
        run.done.has_acted = true;
        match writer.repair(&*cluster, manifest, drifted.deleted).await {
            Ok(false) => {}
            Ok(true) => {
                (run.journal).count(run.stage_of(address), Counts::of([drifted.remedy()]));
                run.reader.note(format!("repaired {}", drifted.subject()));
            }
            Err(fault) => {
                let reason = contents::told(&fault, repair.is_secret);
                return Err(failure(drifted.subject(), reason));
            }
        }
    }
    Ok(())
}
