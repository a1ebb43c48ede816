//! The words in `STAGECTL_ALLOW_LOSS`, with which someone gives a CI job a flag such as
//! `--no-drain`.
//!
//! A word such as `no-drain:prod@17-3fa9c2d1` names one version of one state. So it allows nothing
//! when an old job runs again, when it is saved as a project's variable, or when it reaches the jobs
//! of another environment. `plan` writes no state, so one word serves a plan and its deployment.
//!
//! A repair writes no state either, so its word also names the very repairs that were shown.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::confirmation::value_for;
use crate::engine::facts::request::Request;
use crate::model::problem::{Loss, Problem, Result};
use crate::model::state::Version;

/// What an instance's key may hold and a word may not: the separators, and the `$` that GitLab
/// expands in a variable.
const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b',').add(b'+').add(b'%').add(b'$');

pub fn is_any_given(request: &Request) -> bool {
    !own_words(request).is_empty()
}

/// Sets the flag of each loss that was typed for this version of the state.
pub fn accept(request: &mut Request, state: &Version) {
    for word in own_words(request) {
        let Ok(loss) = read(&word, request, state) else {
            continue;
        };
        match &loss {
            Loss::Volumes => request.delete_volumes = true,
            Loss::Undrained => request.no_drain = true,
            Loss::Recreated => request.allow_recreate = true,
            // The flag would allow every repair, so `Request::allows_repair` reads the digests.
            Loss::Drift(_) => {}
            Loss::Cluster(address) => request.allow_cluster_destroy.names.push(address.clone()),
            Loss::Unreachable(providers) => {
                let names = &mut request.forget_unreachable.names;
                names.extend_from_slice(providers);
            }
        }
        request.typed_losses.accepted.push(loss);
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
    let mut warnings = Vec::new();
    for word in own_words(request) {
        if let Err(reason) = read(&word, request, state) {
            warnings.push(format!(
                "`{word}` in STAGECTL_ALLOW_LOSS is ignored, since {reason}"
            ));
        }
    }
    Ok(warnings)
}

/// If a CI job has stopped to avoid a loss, this adds what to type in order to allow it.
pub fn offer(problem: Problem, request: &Request, state: &Version) -> Problem {
    let typed = &request.typed_losses;
    let (Some(avoided), Some(place)) = (&problem.avoided_loss, &typed.place) else {
        return problem;
    };
    if typed.takes_no_value {
        return problem.hint(place);
    }
    // The next job also needs what was typed for this one, and the state may have changed since.
    let mut words = Vec::new();
    for loss in typed.accepted.iter().chain([&**avoided]) {
        let word = word_for(loss, request.environment.as_deref(), state);
        if !words.contains(&word) {
            words.push(word);
        }
    }
    let words = words.join(",");
    let problem = problem
        .hint(format!(
            "to give a pipeline's jobs that flag once, type {words}"
        ))
        .hint(place);
    if request.confirmed_state.is_none() {
        return problem;
    }
    let confirmation = value_for(name(request), state);
    problem.hint(format!(
        "the job needs its confirmation too, which is now {confirmation}"
    ))
}

/// The word that allows this loss for this version of an environment's state.
pub fn word_for(loss: &Loss, environment: Option<&str>, state: &Version) -> String {
    let encoded = |name: &String| utf8_percent_encode(name, RESERVED).to_string();
    let flag = match loss {
        Loss::Volumes => "delete-volumes".to_owned(),
        Loss::Undrained => "no-drain".to_owned(),
        Loss::Recreated => "allow-recreate".to_owned(),
        Loss::Drift(digests) => format!("repair={}", digests.join("+")),
        Loss::Cluster(address) => format!("allow-cluster-destroy={}", encoded(address)),
        Loss::Unreachable(providers) => {
            let names = Vec::from_iter(providers.iter().map(encoded));
            format!("forget-unreachable={}", names.join("+"))
        }
    };
    let value = value_for(environment.unwrap_or("default"), state);
    format!("{flag}:{value}")
}

/// Returns the loss that the word allows in this run, or the reason why it allows none.
fn read(word: &str, request: &Request, state: &Version) -> Result<Loss, String> {
    let current = value_for(name(request), state);
    let Some(flag) = word.strip_suffix(&format!(":{current}")) else {
        return Err(format!(
            "it is not a value for the current state of {}",
            name(request)
        ));
    };
    let decoded = |name: &str| percent_decode_str(name).decode_utf8_lossy().into_owned();
    let loss = match flag.split_once('=') {
        None if flag == "delete-volumes" => Loss::Volumes,
        None if flag == "no-drain" => Loss::Undrained,
        None if flag == "allow-recreate" => Loss::Recreated,
        Some(("repair", digests)) => Loss::Drift(digests.split('+').map(decoded).collect()),
        Some(("allow-cluster-destroy", address)) => Loss::Cluster(decoded(address)),
        Some(("forget-unreachable", providers)) => {
            Loss::Unreachable(providers.split('+').map(decoded).collect())
        }
        _ => return Err("no job prints such a value".to_owned()),
    };
    let reason = match loss {
        Loss::Drift(_) | Loss::Cluster(_) | Loss::Recreated if request.destroys => {
            "only a deployment takes that flag"
        }
        Loss::Unreachable(_) if !request.destroys => "only a teardown takes that flag",
        _ => return Ok(loss),
    };
    Err(reason.to_owned())
}

fn name(request: &Request) -> &str {
    request.environment.as_deref().unwrap_or("default")
}

/// The typed words, without those that name another environment.
fn own_words(request: &Request) -> Vec<String> {
    let mut words = Vec::new();
    let text = &request.typed_losses.text;
    for word in text.replace(',', " ").split_whitespace() {
        let value = word.rsplit_once(':').map(|(_, value)| value);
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

    fn job(text: &str, destroys: bool) -> Request {
        let mut request = Request {
            environment: Some("prod".to_owned()),
            destroys,
            typed_losses: TypedLosses {
                text: text.to_owned(),
                place: Some("here".to_owned()),
                ..TypedLosses::default()
            },
            ..Request::default()
        };
        accept(&mut request, &version(17));
        request
    }

    fn job_with(text: &str) -> Request {
        job(text, false)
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
            ("allow-cluster-destroy:prod@17-3fa9c2d1", false, false, 1),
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
    fn a_word_keeps_any_name_and_holds_only_for_its_own_command() {
        let address = "module.eks[\"a:b@c, $d+%20 é=\"].aws_eks_cluster.this".to_owned();
        let providers = vec!["helm".to_owned(), "kubernetes.by[\"a+b\"]".to_owned()];
        let losses = [
            Loss::Recreated,
            Loss::Cluster(address.clone()),
            Loss::Unreachable(providers.clone()),
            Loss::Drift(vec!["a1".to_owned(), "b2".to_owned()]),
        ];
        let words = losses.map(|loss| word_for(&loss, Some("prod"), &version(17)));
        let text = words.join(",");

        let up = job(&text, false);
        assert_eq!(up.allow_cluster_destroy.names, [address]);
        assert!(up.may_repair() && up.forget_unreachable.names.is_empty());
        let down = job(&text, true);
        assert!(up.allow_recreate && !down.allow_recreate);
        assert_eq!(down.forget_unreachable.names, providers);
        assert!(!down.may_repair() && down.allow_cluster_destroy.names.is_empty());
    }

    #[test]
    fn a_word_allows_only_the_repairs_that_it_names_and_the_flag_allows_all() {
        for (text, has_flag, expected) in [
            ("repair=a1+b2:prod@17-3fa9c2d1", false, [true, true, false]),
            ("repair=a1:prod@17-3fa9c2d1", true, [true; 3]),
            ("repair=a1:prod@16-3fa9c2d1", false, [false; 3]),
            ("repair=:prod@17-3fa9c2d1", false, [false; 3]),
            ("repair:prod@17-3fa9c2d1", false, [false; 3]),
        ] {
            let mut request = job_with(text);
            request.repairs |= has_flag;
            let allowed = ["a1", "b2", "c3"].map(|digest| request.allows_repair(digest));
            assert_eq!(allowed, expected, "{text}");
        }
    }

    #[test]
    fn a_job_that_takes_no_value_is_told_only_the_other_way_on() {
        let mut review = job_with("");
        review.typed_losses.takes_no_value = true;
        let stop = Problem::failed("stop").avoiding(Loss::Volumes);
        assert_eq!(offer(stop, &review, &version(17)).hints, ["here"]);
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

    #[test]
    fn a_flag_in_the_jobs_script_is_not_offered_as_a_word() {
        let mut review_stop = job("", true);
        review_stop.delete_volumes = true;
        let stop = Problem::failed("stop").avoiding(Loss::Undrained);
        let hints = offer(stop, &review_stop, &version(17)).hints;
        assert!(hints[0].ends_with("type no-drain:prod@17-3fa9c2d1"));
    }
}
