//! Tests what stagectl takes from the variables of a GitLab job.

use super::*;

const TOKEN: &str = "glcbt-job-token";
const STATES: &str = "https://git-1.example.test/api/v4/projects/7/terraform/state";
const ELSEWHERE: &str = "https://git-1.example.test.other.test/api/v4/projects/7/terraform/state/a";

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn job(more: Pairs<'_>) -> Environment {
    let usual = [
        ("GITLAB_CI", "true"),
        ("CI_API_V4_URL", "https://git-1.example.test/api/v4"),
        ("CI_PROJECT_ID", "7"),
        ("CI_PROJECT_DIR", "/builds/infra"),
        ("CI_JOB_TOKEN", TOKEN),
    ];
    let pairs = usual.iter().chain(more);
    pairs
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

fn http(arguments: &[(&str, Option<&str>)]) -> Backend {
    let arguments = arguments
        .iter()
        .map(|&(name, value)| (name.into(), value.map(String::from)));
    Backend {
        kind: "http".into(),
        arguments: arguments.collect(),
    }
}

fn added(more: Pairs<'_>) -> Environment {
    variables(&job(more), Some(&http(&[])), &[], Some("prod eu")).unwrap()
}

#[test]
fn an_empty_http_backend_gets_the_managed_state() {
    insta::assert_debug_snapshot!(added(&[]));
    let unnamed = variables(&job(&[]), Some(&http(&[])), &[], None).unwrap();
    assert_eq!(unnamed["TF_HTTP_ADDRESS"], format!("{STATES}/default"));
}

#[test]
fn gitlab_variables_are_ignored_outside_gitlab() {
    let pairs = [
        ("GITLAB_CI", ""),
        ("TF_ROOT", "infra"),
        ("CI_JOB_TIMEOUT", "3600"),
    ];
    assert!(added(&pairs).is_empty());
    assert_eq!(root_dir(&job(&pairs)), None);
    assert_eq!(time_left(&job(&pairs), Timestamp::UNIX_EPOCH), None);
}

#[test]
fn another_backend_gets_no_state_variables() {
    let s3 = Backend {
        kind: "s3".into(),
        ..http(&[])
    };
    let added = variables(&job(&[]), Some(&s3), &[], None).unwrap();
    assert_eq!(
        Vec::from_iter(added.keys()),
        ["TF_VAR_CI_PROJECT_ID", "TF_VAR_ci_project_id"]
    );
}

#[test]
fn the_users_backend_settings_win_over_the_managed_state() {
    let mine = format!("{STATES}/mine");
    let set = [
        ("TF_HTTP_ADDRESS", &*mine),
        ("TF_HTTP_PASSWORD", "own"),
        ("TF_VAR_ci_project_id", "1"),
    ];
    let variables = added(&set);
    assert!(set.iter().all(|(name, _)| !variables.contains_key(*name)));
    assert_eq!(variables["TF_HTTP_LOCK_ADDRESS"], format!("{mine}/lock"));
    for set in [
        [("TF_STATE_NAME", "old"), ("GITLAB_TOFU_STATE_NAME", "mine")],
        [("TF_STATE_NAME", "mine"), ("GITLAB_TOFU_STATE_NAME", "")],
        [("TF_STATE_NAME", "old"), ("TF_ADDRESS", &mine)],
    ] {
        assert_eq!(added(&set)["TF_HTTP_ADDRESS"], mine);
    }
    assert_eq!(added(&[("TF_PASSWORD", "own")])["TF_HTTP_PASSWORD"], "own");
}

#[test]
fn the_job_token_goes_to_no_other_address() {
    let gets_token = |more: Pairs<'_>, backend: Backend, backend_config: &[String]| {
        let added = variables(&job(more), Some(&backend), backend_config, None).unwrap();
        added.values().any(|value| value == TOKEN)
    };
    assert!(gets_token(&[], http(&[]), &[format!("address={STATES}/a")]));
    for argument in ["address", "lock_address", "unlock_address"] {
        let variable = format!("TF_HTTP_{}", argument.to_uppercase());
        assert!(!gets_token(&[(&variable, ELSEWHERE)], http(&[]), &[]));
        assert!(!gets_token(&[], http(&[(argument, Some(ELSEWHERE))]), &[]));
        assert!(!gets_token(&[], http(&[(argument, None)]), &[]));
        assert!(!gets_token(
            &[],
            http(&[]),
            &[format!("{argument}={ELSEWHERE}")]
        ));
    }
    assert!(!gets_token(
        &[("GITLAB_TOFU_STATE_ADDRESS", ELSEWHERE)],
        http(&[]),
        &[]
    ));
    assert!(!gets_token(
        &[("TF_CLI_ARGS_init", "-backend-config=b.hcl")],
        http(&[]),
        &[]
    ));
    assert!(!gets_token(&[], http(&[]), &["/builds/backend.hcl".into()]));
}

#[test]
fn the_module_registry_gets_the_token_over_https_only() {
    let token = |more: (&str, &str)| {
        let server = [
            ("CI_SERVER_HOST", "git-1.example.test"),
            ("CI_SERVER_PROTOCOL", "https"),
            more,
        ];
        added(&server).remove("TF_TOKEN_git__1_example_test")
    };
    assert_eq!(token(("CI_SERVER_PORT", "443")).as_deref(), Some(TOKEN));
    assert_eq!(token(("CI_SERVER_PORT", "8443")), None);
    assert_eq!(token(("CI_SERVER_PROTOCOL", "http")), None);
    assert_eq!(token(("TF_TOKEN_git-1.example.test", "own")), None);
}

#[test]
fn settings_that_would_be_misread_are_refused() {
    for (name, value, named) in [
        ("TF_STATE_NAME", "feature/x", "feature/x"),
        ("CI_JOB_TOKEN", "", "CI_JOB_TOKEN"),
        ("GITLAB_TOFU_VAR_FILE", "prod.tfvars", "VAR_FILE"),
        ("TF_INIT_FLAGS", "-backend-config=b.hcl", "TF_INIT_FLAGS"),
        ("GITLAB_TOFU_AUTO_ENCRYPTION", "true", "ENCRYPTION"),
    ] {
        let problem = variables(&job(&[(name, value)]), Some(&http(&[])), &[], None).unwrap_err();
        assert!(problem.title.contains(named), "{}", problem.title);
    }
}

#[test]
fn the_root_is_relative_to_the_project() {
    assert_eq!(
        root_dir(&job(&[("TF_ROOT", "aks")])),
        Some("/builds/infra/aks".into())
    );
    let both = [("TF_ROOT", "aks"), ("GITLAB_TOFU_ROOT_DIR", "/other")];
    assert_eq!(root_dir(&job(&both)), Some("/other".into()));
}

#[test]
fn the_deadline_leaves_time_to_stop() {
    let now = "2030-01-01T10:05:00Z".parse().unwrap();
    for (timeout, script_timeout, started, minutes) in [
        ("3600", "", "2030-01-01T10:00:00Z", Some(45)),
        ("10800", "", "2030-01-01T11:00:00+01:00", Some(165)),
        ("10800", "30m", "2030-01-01T10:00:00Z", Some(20)),
        ("3600", "", "2030-01-01T10:09:00Z", Some(50)),
        ("3600", "", "", Some(50)),
        ("300", "", "2030-01-01T10:00:00Z", Some(0)),
        ("soon", "", "", None),
    ] {
        let job = job(&[
            ("CI_JOB_TIMEOUT", timeout),
            ("RUNNER_SCRIPT_TIMEOUT", script_timeout),
            ("CI_JOB_STARTED_AT", started),
        ]);
        assert_eq!(time_left(&job, now), minutes.map(Duration::from_mins));
    }
}
