//! How a person gives a value to a job, and whether a person has just started this one. No I/O.

use jiff::{SignedDuration, Timestamp};

use super::job::variable;
use super::{Job, Vendor};
use crate::model::Environment;

/// The variable whose words stand for flags that nobody can add to a job.
pub const ALLOW_LOSS: &str = "STAGECTL_ALLOW_LOSS";

/// Before 19.3, GitLab does not tell a job that it is a retry. So an old pipeline never counts as
/// just started.
const FRESH_PIPELINE: SignedDuration = SignedDuration::from_hours(24);

/// Whether this is the first attempt of a job, in a pipeline that a person has started.
pub fn is_started_by_hand(environment: &Environment, now: Timestamp) -> bool {
    let value = |name| variable(environment, name);
    match Job::of(environment) {
        None => false,
        Some(Job(Vendor::Github)) => {
            let is_first_attempt = matches!(value("GITHUB_RUN_ATTEMPT"), None | Some("1"));
            value("GITHUB_EVENT_NAME") == Some("workflow_dispatch") && is_first_attempt
        }
        Some(Job(Vendor::Gitlab)) => {
            let is_by_hand = matches!(value("CI_PIPELINE_SOURCE"), Some("web" | "api"));
            let is_first_attempt = matches!(value("CI_JOB_RETRY_COUNT"), None | Some("0"));
            let created = value("CI_PIPELINE_CREATED_AT").and_then(|text| text.parse().ok());
            let is_fresh =
                created.is_some_and(|created| now.duration_since(created) < FRESH_PIPELINE);
            is_by_hand && is_first_attempt && is_fresh
        }
    }
}

/// Says where to type a value for [`ALLOW_LOSS`], so that it reaches this job's work. A deployment
/// needs it in its plan too. Returns `None` outside a job.
pub fn where_to_type(environment: &Environment, destroys: bool) -> Option<String> {
    let value = |name| variable(environment, name);
    if Job::of(environment)? == Job(Vendor::Gitlab) {
        let is_review = value("CI_PIPELINE_SOURCE") == Some("merge_request_event");
        let button = if destroys || is_review {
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
    if job.starts_with("review-deploy") {
        return Some(
            "a pull request's job takes no input; instead, start its review-stop job under \"Run \
             workflow\", and deploy again"
                .to_owned(),
        );
    }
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

    const GITLAB: &str = "GITLAB_CI=true CI_PIPELINE_CREATED_AT=2026-01-02T08:00:00Z";
    const GITHUB: &str = "GITHUB_ACTIONS=true STAGECTL_ALLOW_LOSS=";

    fn job(vendor: &str, more: &str) -> Environment {
        let words = vendor.split(' ').chain(more.split(' '));
        let pairs = words.filter_map(|word| word.split_once('='));
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    #[test]
    fn a_push_a_schedule_a_retry_and_an_old_pipeline_are_not_started_by_hand() {
        let now = "2026-01-02T09:00:00Z".parse().unwrap();
        let web = "CI_PIPELINE_SOURCE=web";
        let dispatch = "GITHUB_EVENT_NAME=workflow_dispatch";
        let old = "CI_PIPELINE_CREATED_AT=2026-01-01T08:00:00Z";
        for (vendor, more, expected) in [
            (GITLAB, web, true),
            (GITLAB, &format!("{web} CI_JOB_RETRY_COUNT=0"), true),
            (GITLAB, &format!("{web} CI_JOB_RETRY_COUNT=1"), false),
            (GITLAB, &format!("{web} {old}"), false),
            (GITLAB, "CI_PIPELINE_SOURCE=push", false),
            (GITLAB, "CI_PIPELINE_SOURCE=schedule", false),
            (GITHUB, &format!("{dispatch} GITHUB_RUN_ATTEMPT=1"), true),
            (GITHUB, &format!("{dispatch} GITHUB_RUN_ATTEMPT=2"), false),
            (GITHUB, "GITHUB_EVENT_NAME=push", false),
            ("", web, false),
        ] {
            let found = is_started_by_hand(&job(vendor, more), now);
            assert_eq!(found, expected, "{vendor} {more}");
        }
    }

    #[test]
    fn the_hint_names_the_button_that_reaches_this_job() {
        let review = "CI_PIPELINE_SOURCE=merge_request_event";
        for (vendor, more, destroys, expected) in [
            (GITLAB, "", false, "New pipeline"),
            (GITLAB, "", true, "Retry job"),
            (GITLAB, review, false, "Retry job"),
            (GITHUB, "GITHUB_JOB=plan-a-b", false, "job deploy-a-b"),
            (GITHUB, "GITHUB_JOB=stop-prod", true, "job stop-prod"),
            (GITHUB, "GITHUB_JOB=review-deploy", false, "takes no input"),
            ("GITHUB_ACTIONS=true", "", true, "stagectl ci github"),
        ] {
            let hint = where_to_type(&job(vendor, more), destroys).unwrap();
            assert!(hint.contains(expected), "{hint}");
        }
        assert_eq!(where_to_type(&Environment::new(), false), None);
    }
}
