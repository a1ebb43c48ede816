//! The words in `STAGECTL_ALLOW_LOSS`, with which someone gives a CI job `--delete-volumes` or
//! `--no-drain`.
//!
//! A word such as `no-drain:prod@17-3fa9c2d1` names one version of one state. So it allows nothing
//! when an old job runs again, when it is saved as a project's variable, or when it reaches the jobs
//! of another environment. `plan` writes no state, so one word serves a plan and its deployment.

use super::confirmation::value_for;
use crate::engine::facts::request::Request;
use crate::model::problem::{Loss, Problem, Result};
use crate::model::state::Version;

pub fn is_any_given(request: &Request) -> bool {
    !own_words(request).is_empty()
}

/// Sets the flag of each loss that was typed for this version of the state.
pub fn accept(request: &mut Request, state: &Version) {
    let typed = own_words(request);
    let deletes_volumes = typed.contains(&word_for(Loss::Volumes, request, state));
    let skips_drain = typed.contains(&word_for(Loss::Undrained, request, state));
    request.delete_volumes |= deletes_volumes;
    request.no_drain |= skips_drain;
    if deletes_volumes || skips_drain {
        request.typed_losses.accepted_for = Some(value_for(name(request), state));
    }
}

/// Refuses the run if someone has written the state since `accept`. Returns a warning for each word
/// that allows nothing. The run goes on without that flag, and so stops where it would need it.
pub fn check(request: &Request, state: &Version) -> Result<Vec<String>> {
    if let Some(accepted) = &request.typed_losses.accepted_for
        && *accepted != value_for(name(request), state)
    {
        let title = "the state has just changed, so STAGECTL_ALLOW_LOSS no longer holds";
        return Err(Problem::refused(title).hint("run the job again; it prints the new value"));
    }
    let current = [Loss::Volumes, Loss::Undrained].map(|loss| word_for(loss, request, state));
    let mut warnings = Vec::new();
    for word in own_words(request) {
        if !current.contains(&word) {
            warnings.push(format!(
                "`{word}` in STAGECTL_ALLOW_LOSS is ignored, since it is not a value for the \
                 current state of {}",
                name(request)
            ));
        }
    }
    Ok(warnings)
}

/// If a CI job has stopped to avoid a loss, this adds what to type in order to allow it.
pub fn offer(problem: Problem, request: &Request, state: &Version) -> Problem {
    let Some(avoided) = problem.avoided_loss else {
        return problem;
    };
    if !request.typed_losses.is_offered {
        return problem;
    }
    // The next job also needs what this one was allowed, and the state may have changed since.
    let mut words = Vec::new();
    for (loss, is_allowed) in [
        (Loss::Volumes, request.delete_volumes),
        (Loss::Undrained, request.no_drain),
    ] {
        if is_allowed || loss == avoided {
            words.push(word_for(loss, request, state));
        }
    }
    problem
        .hint(format!(
            "to give a pipeline's jobs that flag once, type {}",
            words.join(",")
        ))
        .hint("it goes into STAGECTL_ALLOW_LOSS on GitLab, or `allow_loss` on GitHub")
}

fn name(request: &Request) -> &str {
    request.environment.as_deref().unwrap_or("default")
}

fn word_for(loss: Loss, request: &Request, state: &Version) -> String {
    let flag = match loss {
        Loss::Volumes => "delete-volumes",
        Loss::Undrained => "no-drain",
    };
    format!("{flag}:{}", value_for(name(request), state))
}

/// The typed words, without those that name another environment.
fn own_words(request: &Request) -> Vec<String> {
    let mut words = Vec::new();
    let text = &request.typed_losses.text;
    for word in text.replace(',', " ").split_whitespace() {
        let value = word.split_once(':').map(|(_, value)| value);
        let named = value.and_then(|value| value.split_once('@'));
        if named.is_none_or(|(environment, _)| environment == name(request)) {
            words.push(word.to_owned());
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::facts::request::TypedLosses;

    fn version(serial: u64) -> Version {
        Version {
            lineage: "3fa9c2d1-0000".to_owned(),
            serial,
        }
    }

    fn job_with(text: &str) -> Request {
        let mut request = Request {
            environment: Some("prod".to_owned()),
            typed_losses: TypedLosses {
                text: text.to_owned(),
                is_offered: true,
                accepted_for: None,
            },
            ..Request::default()
        };
        accept(&mut request, &version(17));
        request
    }

    #[test]
    fn a_word_allows_one_loss_for_one_version_of_one_state() {
        let both = " no-drain:prod@17-3fa9c2d1, delete-volumes:prod@17-3fa9c2d1\n";
        for (text, delete_volumes, no_drain, warnings) in [
            ("", false, false, 0),
            ("delete-volumes:prod@17-3fa9c2d1", true, false, 0),
            ("no-drain:prod@17-3fa9c2d1", false, true, 0),
            (both, true, true, 0),
            ("no-drain:test@17-3fa9c2d1", false, false, 0),
            ("no-drain:prod@16-3fa9c2d1", false, false, 1),
            ("no-drain:prod@17-00000000", false, false, 1),
            ("no-drain true prod@17-3fa9c2d1", false, false, 3),
        ] {
            let request = job_with(text);
            let warned = check(&request, &version(17)).unwrap().len();
            assert_eq!(
                (request.delete_volumes, request.no_drain, warned),
                (delete_volumes, no_drain, warnings),
                "{text}"
            );
            let is_refused_later = check(&request, &version(18)).is_err();
            assert_eq!(is_refused_later, delete_volumes || no_drain, "{text}");
        }
    }

    #[test]
    fn only_a_job_that_has_avoided_a_loss_is_told_what_to_type() {
        let stop = Problem::failed("stop").avoiding(Loss::Undrained);
        let job = job_with("delete-volumes:prod@17-3fa9c2d1");
        let hints = offer(stop.clone(), &job, &version(18)).hints;
        assert!(hints[0].ends_with(" delete-volumes:prod@18-3fa9c2d1,no-drain:prod@18-3fa9c2d1"));

        for (problem, request) in [(stop, Request::default()), (Problem::failed("other"), job)] {
            assert!(offer(problem, &request, &version(18)).hints.is_empty());
        }
    }
}
