//! GitHub's workflow, against `actionlint` and under `act`.

use std::fs;

use serde_json::{Value, json};

use super::{CODE, HOSTILE_BRANCH, generate, make_project, provide, two_workspaces};
use crate::rig::{CommentServer, Finished, Vendor, Workspace, isolated};

#[test]
fn the_workflow_passes_actionlint() {
    let workspace = two_workspaces();
    provide(&workspace, &["actionlint"]);
    generate(&workspace, "github", "plain.yml");
    generate(&workspace, "github app", "app.yml");
    generate(&workspace, "github app --env 'review-*'", "reviews.yml");
    workspace.write(
        "net/stages.toml",
        "[terraform]\nbinary = 'tofu'\n[ci]\nterraform_version = '1'",
    );
    generate(&workspace, "github app net", "both.yml");

    let lint = "actionlint -shellcheck= -pyflakes=";
    workspace
        .run(&format!("{lint} plain.yml app.yml reviews.yml both.yml"))
        .exits(0);
    workspace.edit("plain.yml", "needs: [plan-default]", "needs: [plan]");
    workspace
        .run(&format!("{lint} plain.yml"))
        .exits(1)
        .says("job-needs");
}

/// Stand-ins for GitHub's own actions, which `act` would otherwise fetch. Each gets its inputs as
/// variables. The artifacts are folders in `$STORE`.
const ACTIONS: [(&str, &str); 4] = [
    ("checkout@v6", "cp -R \"$SOURCE/.\" ."),
    ("cache@v5", "true"),
    (
        "upload-artifact@v7",
        "mkdir -p \"$STORE/$name\"; cp -R $path \"$STORE/$name\" || true",
    ),
    (
        "download-artifact@v8",
        "for one in \"$STORE\"/$name$pattern; do cp -R \"$one/.\" .; done",
    ),
];

/// A workspace in a folder, with promotion and reviews, whose states outlast the jobs.
fn project() -> Workspace {
    let mut workspace = Workspace::empty();
    let backend = "terraform {\n  backend \"local\" {}\n}\n";
    workspace.write("infra/main.tf", [backend, CODE].concat());
    let own = format!(
        "vars = {{ name = '${{env}}' }}\nbackend_config = 'path={}/${{env}}.tfstate'",
        workspace.beside("home").display()
    );
    let stages = format!(
        "[env.staging]\n{own}\n[env.prod]\nprotected = true\n{own}\n[env.'review-*']\n{own}\n\
         [ci]\nlocal_state = true\nneeds = {{ prod = 'staging' }}\n\
         review = 'review-*'\nurl_output = 'site-url'\n\
         drift_schedule = '17 3 * * *'\nsecrets = 'LOGIN'\nsetup = 'test \"$LOGIN\" = granted'"
    );
    workspace.write("infra/stages.toml", stages);
    generate(&workspace, "github infra", ".github/workflows/stagectl.yml");
    provide(&workspace, &["act"]);
    make_project(&workspace);
    for (action, script) in ACTIONS {
        let inputs = json!({"name": {}, "path": {}, "pattern": {}});
        let variables = json!({"name": "${{ inputs.name }}", "path": "${{ inputs.path }}",
            "pattern": "${{ inputs.pattern }}",
            "SOURCE": workspace.path(""), "STORE": workspace.beside("artifacts")});
        let step = json!({"shell": "sh", "run": script, "env": variables});
        let definition = json!({"name": action, "description": action, "inputs": inputs,
            "runs": {"using": "composite", "steps": [step]}});
        let folder = workspace.beside(action);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("action.yml"), definition.to_string()).unwrap();
    }
    workspace.set_env("ACT_DISABLE_VERSION_CHECK", "1");
    workspace
}

/// Runs the workflow on this machine. `more` holds further arguments, as shell text.
fn act(workspace: &Workspace, event: &str, payload: &Value, more: &str) -> Finished {
    let file = workspace.beside("payload.json");
    fs::write(&file, payload.to_string()).unwrap();
    let stand_in = |(action, _)| {
        format!(
            " --local-repository actions/{action}={:?}",
            workspace.beside(action)
        )
    };
    let script = format!(
        "exec act {event} --eventpath {file:?} --platform ubuntu-latest=-self-hosted \
         --container-daemon-socket - --no-cache-server --action-offline-mode \
         --secret GITHUB_TOKEN=${{GITHUB_TOKEN:-none}} --secret LOGIN=granted \
         --secret STAGECTL_RESCUE_KEY=a-key-of-at-least-thirty-two-characters{} {more}",
        ACTIONS.map(stand_in).concat()
    );
    workspace.install("run-jobs", &script);
    workspace.run("run-jobs")
}

fn deployed(workspace: &Workspace) -> Vec<&'static str> {
    let is_up = |name: &&str| {
        let state = fs::read_to_string(workspace.beside(&format!("home/{name}.tfstate")));
        state.is_ok_and(|state| state.contains("terraform_data"))
    };
    ["staging", "prod", "review-7"]
        .into_iter()
        .filter(is_up)
        .collect()
}

#[test]
#[ignore = "slow: runs a dozen jobs"]
fn a_push_deploys_a_schedule_only_looks_and_what_is_protected_waits_for_a_person() {
    isolated(|| {
        let workspace = project();
        let by_hand = |branch: &str, job: &str, confirm: &str| {
            let inputs = json!({"job": job, "confirm": confirm});
            let payload = json!({"ref": format!("refs/heads/{branch}"), "inputs": inputs});
            let reference = format!("--env GITHUB_REF=refs/heads/{branch}");
            act(&workspace, "workflow_dispatch", &payload, &reference)
        };

        let nightly = json!({"schedule": "17 3 * * *"});
        // Nothing has been deployed yet, so there is nothing to compare.
        act(&workspace, "schedule", &nightly, "")
            .exits(1)
            .says("the state: it is empty");
        by_hand("feature", "deploy-prod", "").exits(0);
        assert!(deployed(&workspace).is_empty());

        let push = json!({"ref": "refs/heads/main"});
        act(&workspace, "push", &push, "")
            .exits(0)
            .says("site-url=https://staging.example.test");
        assert_eq!(deployed(&workspace), ["staging"]);
        by_hand("main", "stop-staging", "").exits(0);
        assert!(deployed(&workspace).is_empty());
        by_hand("main", "deploy-prod", "").exits(0);
        assert_eq!(deployed(&workspace), ["staging", "prod"]);

        // act can lose what a failing step printed.
        let refused = by_hand("main", "stop-prod", HOSTILE_BRANCH).exits(1);
        refused
            .says("Failure - Main stagectl down")
            .says("exit status 4");
        assert_eq!(deployed(&workspace), ["staging", "prod"]);
        let state = fs::read(workspace.beside("home/prod.tfstate")).unwrap();
        let state: Value = serde_json::from_slice(&state).unwrap();
        let lineage = &state["lineage"].as_str().unwrap()[..8];
        let typed = format!("prod@{}-{lineage}", state["serial"]);
        by_hand("main", "stop-prod", &typed).exits(0);
        assert_eq!(deployed(&workspace), ["staging"]);
        assert!(!workspace.beside("home/escaped").exists());
    });
}

#[test]
#[ignore = "slow: runs several jobs"]
fn a_pull_request_gets_plans_a_comment_and_an_environment_until_it_closes() {
    isolated(|| {
        let mut workspace = project();
        let comments = CommentServer::attach(&mut workspace, Vendor::Github);
        let pull_request = |action: &str, from: &str| {
            let head =
                json!({"ref": HOSTILE_BRANCH, "sha": "c0ffee12", "repo": {"full_name": from}});
            let payload = json!({"action": action, "number": 7,
                "pull_request": {"number": 7, "title": HOSTILE_BRANCH, "head": head}});
            let server = "--env GITHUB_API_URL=$GITHUB_API_URL --env GITHUB_REPOSITORY=team/infra";
            act(&workspace, "pull_request", &payload, server).exits(0)
        };

        pull_request("opened", "guest/infra").never_says("stagectl plan");
        assert!(deployed(&workspace).is_empty());

        pull_request("opened", "team/infra");
        assert_eq!(deployed(&workspace), ["review-7"]);
        let [comment] = &comments.own()[..] else {
            panic!("not one comment");
        };
        assert_eq!(
            comment.matches("\"terraform_data\" \"site\"").count(),
            2,
            "{comment}"
        );

        pull_request("closed", "team/infra").never_says("stagectl plan");
        assert!(deployed(&workspace).is_empty());
        assert!(!workspace.beside("home/escaped").exists());
    });
}
