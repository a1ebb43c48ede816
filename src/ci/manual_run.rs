//! How a person gives a value to a job. No I/O.

use super::job::variable;
use super::{Job, Vendor};
use crate::model::Environment;

/// The variable whose words stand for flags that nobody can add to a job.
pub const ALLOW_LOSS: &str = "STAGECTL_ALLOW_LOSS";

/// Whether this job deploys for a merge request. Nobody starts such a job by hand, and neither
/// vendor lets a retry of it have new values.
pub fn takes_no_value(environment: &Environment, destroys: bool) -> bool {
    let value = |name| variable(environment, name);
    match Job::of(environment) {
        None => false,
        Some(Job(Vendor::Gitlab)) => {
            !destroys && value("CI_PIPELINE_SOURCE") == Some("merge_request_event")
        }
        Some(Job(Vendor::Github)) => {
            value("GITHUB_JOB").is_some_and(|job| job.starts_with("review-deploy"))
        }
    }
}

/// Says where to type a value for [`ALLOW_LOSS`], so that it reaches this job's work. A deployment
/// needs it in its plan too. Returns `None` outside a job.
pub fn where_to_type(environment: &Environment, destroys: bool) -> Option<String> {
    let value = |name| variable(environment, name);
    let is_gitlab = Job::of(environment)? == Job(Vendor::Gitlab);
    if takes_no_value(environment, destroys) {
        let way_on = if is_gitlab {
            "a merge request's job takes no variable; for a review environment, run its stop job \
             instead, and then retry this one"
        } else {
            "a pull request's job takes no input; instead, start its review-stop job under \"Run \
             workflow\", and deploy again"
        };
        return Some(way_on.to_owned());
    }
    if is_gitlab {
        let button = if destroys {
            "\"Retry job with modified values\""
        } else {
            "\"New pipeline\", so that the plan gets it too"
        };
        return Some(format!(
            "put it into the variable {ALLOW_LOSS} under {button}"
        ));
    }
    if !environment.contains_key(ALLOW_LOSS) {
        return Some(format!(
            "put it into the variable {ALLOW_LOSS}; a workflow that `stagectl ci github` generates \
             now has the input `allow_loss` for that"
        ));
    }
    let job = value("GITHUB_JOB").unwrap_or_default();
    let chosen = match job.split_once('-') {
        Some(("plan" | "drift", name)) => format!("the job deploy-{name}"),
        Some(_) => format!("the job {job}"),
        None => "this job".to_owned(),
    };
    Some(format!(
        "put it into `allow_loss` under \"Run workflow\", with {chosen}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GITLAB: &str = "GITLAB_CI=true";
    const GITHUB: &str = "GITHUB_ACTIONS=true STAGECTL_ALLOW_LOSS=";

    fn job(vendor: &str, more: &str) -> Environment {
        let words = vendor.split(' ').chain(more.split(' '));
        let pairs = words.filter_map(|word| word.split_once('='));
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    #[test]
    fn the_hint_names_the_button_that_reaches_this_job() {
        let review = "CI_PIPELINE_SOURCE=merge_request_event";
        for (vendor, more, destroys, expected) in [
            (GITLAB, "", false, "New pipeline"),
            (GITLAB, "", true, "Retry job"),
            (GITLAB, review, false, "takes no variable"),
            (GITLAB, review, true, "Retry job"),
            (GITHUB, "GITHUB_JOB=plan-a-b", false, "job deploy-a-b"),
            (GITHUB, "GITHUB_JOB=stop-prod", true, "job stop-prod"),
            (GITHUB, "GITHUB_JOB=review-deploy", false, "takes no input"),
            ("GITHUB_ACTIONS=true", "", true, "stagectl ci github"),
        ] {
            let hint = where_to_type(&job(vendor, more), destroys).unwrap();
            assert!(hint.contains(expected), "{hint}");
            let takes_none = takes_no_value(&job(vendor, more), destroys);
            assert_eq!(takes_none, expected.starts_with("takes no"), "{hint}");
        }
        assert_eq!(where_to_type(&Environment::new(), false), None);
    }
}
