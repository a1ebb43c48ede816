//! Puts back the drifted objects of a Helm release, once `--repair` has consent for them.

use std::rc::Rc;

use super::releases::{self, check_cluster};
use super::rules::{self, Repair};
use crate::engine::access::Access;
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::drift::NotChecked;
use crate::model::problem::{Problem, Result};

pub async fn repair(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    repair: &Repair,
) -> Result<()> {
    let items = repair.items();
    let address = &repair.release;
    writer
        .agree_to_list(access, &items, repair.list(), "Repair these objects?")
        .await?;
    let failure = |subject: String, reason: String| {
        Problem::failed(format!("cannot repair {subject}"))
            .note(reason)
            .hint("once the cause is mended, run this command again")
    };
    // An earlier action or the prompt may have taken long, so the release is read again.
    let state = Rc::clone(access.state());
    let Some(release) = state.find(address) else {
        return Err(failure(address.to_string(), "it has left the state".into()));
    };
    let found = releases::deployed(access, release).await;
    let (revision, cluster) = found.map_err(|reason| failure(address.to_string(), reason))?;
    let provider = access.project().provider_of(release).clone();
    check_cluster(access, &provider).await?;
    if revision != repair.revision {
        let reason = format!("it has gone on to revision {revision} since it was compared");
        return Err(failure(address.to_string(), reason));
    }
    for (drifted, object) in &repair.objects {
        let change = ClusterChange::Repair {
            release: address,
            drifted,
            repair: object,
        };
        let write = ClusterWrite {
            cluster: &*cluster,
            change,
        };
        match writer.perform(access, write, &items).await? {
            Ok(has_changed) => {
                if has_changed {
                    access.note(format!("repaired {}", drifted.subject()));
                }
                if let Some(lost) = object.lost_data() {
                    let subject = drifted.subject();
                    access.warn(format!("{subject} exists again, but the data is not back: restore {lost} from a backup"));
                }
            }
            Err(fault) => {
                let reason = rules::describe_fault(&fault, repair.is_secret);
                return Err(failure(drifted.subject(), reason));
            }
        }
    }
    Ok(())
}

/// Fails a run whose `--repair` could not compare everything. This comes last, since a repair or a
/// step may be what mends the cause, such as a webhook that is down.
pub fn check_all_compared(gaps: &[NotChecked]) -> Result<()> {
    if gaps.is_empty() {
        return Ok(());
    }
    let mut problem =
        Problem::failed("--repair could not compare everything, so drift may be left");
    for gap in gaps {
        problem = problem.note(format!("{}: {}", gap.subject, gap.reason));
    }
    Err(problem.hint(
        "mend the cause and run this command again, or list the object in `ignore` under [drift]",
    ))
}
