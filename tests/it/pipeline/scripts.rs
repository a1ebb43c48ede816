//! The jobs' scripts in a real shell, with a `stagectl` that only records how it was started.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::{ENVIRONMENTS, HOSTILE_BRANCH, generated};
use crate::rig::{Finished, Workspace, isolated, repository, serve, wait_until};

/// A GitLab job's script, or those of a GitHub job's steps that have no condition.
fn scripts(job: &Value) -> Vec<&str> {
    let lines = job["script"].as_array().into_iter().flatten();
    let steps = job["steps"].as_array().into_iter().flatten();
    let steps = steps.filter(|step| step["if"].is_null());
    let all = lines.chain(steps.map(|step| &step["run"]));
    all.filter_map(Value::as_str).collect()
}

fn run(workspace: &Workspace, scripts: &[&str]) -> Finished {
    workspace.write("job.sh", scripts.join("\n"));
    workspace.run("sh -e job.sh")
}

fn runner() -> Workspace {
    let mut workspace = Workspace::empty();
    workspace.write("main.tf", super::HTTP_BACKEND);
    workspace.install("stagectl", "printf '[%s]' \"$@\"");
    for name in ["CI_PROJECT_DIR", "GITHUB_WORKSPACE", "TF_PLUGIN_CACHE_DIR"] {
        workspace.set_env(name, workspace.path(""));
    }
    workspace
}

#[test]
fn hostile_paths_and_branches_stay_text() {
    let folder = "-l'été: #1 \"$(touch ~)`id` ${{ github.token }} $[[ x ]] << y >> \\";
    let mut workspace = runner();
    let review = "[env.'r-*']\nstate_name = '${env}'\n[ci]\nreview = 'r-*'\nchanges = '.'";
    workspace.write(
        &format!("{folder}/{folder}"),
        [ENVIRONMENTS, review].concat(),
    );
    workspace.write(&format!("{folder}/main.tf"), super::HTTP_BACKEND);
    // Even variables that should hold a number get hostile text, since an API call can put any text
    // there.
    for name in ["CI_MERGE_REQUEST_IID", "STAGECTL_REVIEW"] {
        workspace.set_env(name, HOSTILE_BRANCH);
    }
    workspace.set_env("STAGECTL_CONFIRM", "prod");
    let word = shlex::try_quote(folder).unwrap();

    for vendor in ["gitlab", "github"] {
        let pipeline = generated(&workspace, &format!("{vendor} --config={word} -- {word}"));
        let jobs = pipeline
            .get("jobs")
            .unwrap_or(&pipeline)
            .as_object()
            .unwrap();
        let jobs = Vec::from_iter(jobs.iter().filter(|(_, job)| !scripts(job).is_empty()));
        assert_eq!(jobs.len(), 12);
        for (name, job) in jobs {
            assert!(!scripts(job).concat().contains("${{"), "{name}");
            let ran = run(&workspace, &scripts(job)).exits(0);
            if name.starts_with("review") {
                ran.says(&format!("[--env][r-{HOSTILE_BRANCH}]"));
            } else if name == "check-pipeline" {
                ran.says(&format!(
                    "[./{folder}][--config][./{folder}][-C][.][--check]"
                ));
            } else if name != "comment" {
                ran.says(&format!("[-C][./{folder}][--config][./{folder}][--env]"));
            }
        }
        let text = pipeline.to_string();
        for foreign in ["head_ref", "head.ref", "REF_NAME", "BRANCH_NAME"] {
            assert!(!text.contains(foreign), "{foreign}");
        }
    }
    assert!(!workspace.beside("home/escaped").exists());

    workspace.write("a\nb/main.tf", "");
    workspace
        .stagectl("ci gitlab 'a\nb'")
        .exits(3)
        .says("cannot name the path");
}

#[test]
fn a_protected_stop_hands_what_was_typed_to_stagectl_as_one_word() {
    let mut workspace = runner();
    workspace.write(
        "stages.toml",
        [ENVIRONMENTS, "[ci]\nname = 'shop'"].concat(),
    );
    let gitlab = generated(&workspace, "gitlab");
    let github = generated(&workspace, "github");
    for job in [&gitlab["stop:shop:prod"], &github["jobs"]["stop-shop-prod"]] {
        for typed in ["", "prod", "--help", "* *", HOSTILE_BRANCH] {
            workspace.set_env("STAGECTL_CONFIRM", typed);
            let ran = run(&workspace, &scripts(job)).exits(0);
            ran.says(&format!("[--confirm-state={typed}]"))
                .never_says("[--confirm]");
        }
    }
}

#[test]
fn a_review_s_stop_without_a_number_starts_nothing() {
    let mut workspace = runner();
    let tables = "[env.dev]\n[env.'dev*']\nstate_name = '${env}'\n[ci]\nreview = 'dev*'";
    workspace.write("stages.toml", tables);
    let workflow = generated(&workspace, "github");
    workspace.set_env("STAGECTL_REVIEW", "");
    let refused = run(&workspace, &scripts(&workflow["jobs"]["review-stop"]));
    refused.says("needs pull_request").never_says("[down]");
}

#[test]
fn only_a_review_s_stop_deletes_volumes_unasked() {
    let workspace = runner();
    let review = "[env.'r-*']\nstate_name = '${env}'\n[ci]\nreview = 'r-*'";
    workspace.write("stages.toml", [ENVIRONMENTS, review].concat());
    let gitlab = generated(&workspace, "gitlab");
    let github = generated(&workspace, "github");
    for jobs in [&gitlab, &github["jobs"]] {
        for (name, job) in jobs.as_object().unwrap() {
            let is_review_s_stop = name == "review:stop" || name == "review-stop";
            let deletes = scripts(job).concat().contains("--delete-volumes");
            assert_eq!(deletes, is_review_s_stop, "{name}");
        }
    }
    assert_eq!(
        github["env"]["STAGECTL_ALLOW_LOSS"],
        "${{ inputs.allow_loss }}"
    );
}

#[test]
fn a_public_repository_keeps_a_rescued_state_encrypted_or_does_not_start() {
    let mut workspace = runner();
    let workflow = generated(&workspace, "github");
    let files = ["a b/errored.tfstate", ".terraform/stagectl/backups/1"];
    for job in ["deploy-default", "stop-default"] {
        let steps = workflow["jobs"][job]["steps"].as_array().unwrap();
        let script = |name: &str| {
            let step = steps.iter().find(|step| step["name"] == name).unwrap();
            [step["run"].as_str().unwrap()]
        };
        let check = script("Check that a state could be rescued");
        let encrypt = script("Encrypt a rescued state");
        workspace.set_env("STAGECTL_RESCUE_KEY", "");
        run(&workspace, &check).exits(3).says("STAGECTL_RESCUE_KEY");
        workspace.set_env("STAGECTL_RESCUE_KEY", "k".repeat(32));
        run(&workspace, &check).exits(0);
        run(&workspace, &encrypt).exits(0);
        assert!(!workspace.path("stagectl-state.tar.enc").exists());

        for file in files {
            workspace.write(file, "hidden");
        }
        run(&workspace, &encrypt).exits(0);
        let artifact = steps.last().unwrap()["with"]["path"].as_str().unwrap();
        let bytes = fs::read(workspace.path(artifact)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("hidden"));
        let decrypt = format!(
            "openssl enc -d -aes-256-cbc -pbkdf2 -pass env:STAGECTL_RESCUE_KEY -in {artifact} | tar -xOf -"
        );
        assert_eq!(run(&workspace, &[&decrypt]).exits(0).stdout, "hiddenhidden");
        for file in files.into_iter().chain([artifact]) {
            workspace.remove(file);
        }
    }
}

#[test]
fn each_clouds_recipe_leads_its_provider_to_the_token() {
    let page = fs::read_to_string(repository("docs/reference/pipelines.md")).unwrap();
    let samples = page
        .split("```toml\n")
        .filter_map(|rest| rest.split("```").next());
    let recipes =
        Vec::from_iter(samples.filter(|sample| sample.starts_with("[ci]\noidc_audience")));
    let google = "$(python3 -c 'import json, os
print(json.load(open(os.environ[\"GOOGLE_APPLICATION_CREDENTIALS\"]))[\"credential_source\"][\"file\"])')";
    let files = [
        "$AWS_WEB_IDENTITY_TOKEN_FILE",
        google,
        "$ARM_OIDC_TOKEN_FILE_PATH",
        "$ALIBABA_CLOUD_OIDC_TOKEN_FILE",
    ];
    assert_eq!(recipes.len(), files.len());
    for (recipe, file) in recipes.into_iter().zip(files) {
        let mut workspace = runner();
        workspace.write("stages.toml", recipe);
        workspace.set_env("STAGECTL_ID_TOKEN", "a.b.c");
        workspace.install("stagectl", &format!("cat \"{file}\""));
        let pipeline = generated(&workspace, "gitlab");
        let audience = pipeline[".stagectl"]["id_tokens"]["STAGECTL_ID_TOKEN"]["aud"].to_string();
        assert!(recipe.contains(&audience));
        let ran = run(&workspace, &scripts(&pipeline["deploy:default"]));
        assert_eq!(ran.exits(0).stdout, "a.b.c");
    }
}

#[test]
fn githubs_token_is_fetched_again_and_a_refusal_fails_the_step() {
    isolated(|| {
        let count = AtomicUsize::new(0);
        let address = serve(move |request| {
            let is_ours = request.headers["authorization"] == "Bearer ticket"
                && request.query.to_lowercase() == "v=2&audience=%24%28id%29%27%26";
            if is_ours {
                let number = count.fetch_add(1, Ordering::SeqCst);
                (200, format!(r#"{{"count":5,"value":"jwt.{number}"}}"#))
            } else {
                (403, String::new())
            }
        });
        let mut workspace = runner();
        workspace.write("stages.toml", "[ci]\noidc_audience = \"$(id)'&\"");
        // This `sleep` succeeds only once, so the script's loop ends after one more round.
        workspace.install("sleep", "mkdir \"$HOME/slept\"");
        workspace.set_env("RUNNER_TEMP", workspace.beside("tmp"));
        workspace.set_env("GITHUB_ENV", workspace.path("variables"));
        workspace.set_env(
            "ACTIONS_ID_TOKEN_REQUEST_URL",
            format!("http://{address}/?v=2"),
        );
        let workflow = generated(&workspace, "github");
        let job = &workflow["jobs"]["deploy-default"];
        assert_eq!(job["permissions"]["id-token"], "write");

        workspace.set_env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "expired");
        run(&workspace, &scripts(job)[..1]).exits(1).says("403");
        workspace.set_env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "ticket");
        run(&workspace, &scripts(job)[..1])
            .exits(0)
            .never_says("jwt");
        let variables = workspace.read("variables");
        let file = variables
            .trim()
            .strip_prefix("STAGECTL_ID_TOKEN_FILE=")
            .unwrap();
        wait_until("the second token", || fs::read(file).unwrap() == b"jwt.1");
    });
}
