//! A pipeline's manual runs. The jobs' own scripts run in a shell, with the real stagectl.

use serde_json::Value;

use crate::rig::{Finished, STAGECTL, Workspace, tool, with_cloud};

const CODE: &str = r#"
resource "terraform_data" "cluster" { triggers_replace = "first" }
resource "terraform_data" "site" {}
"#;

const REFUSING: &str = "
[env.prod]
refuse_deletes = true
[env.later]
workspace = 'later'
[ci]
local_state = true
needs = { later = 'prod' }
";

/// Gives the workspace a job's variables, and returns the jobs of its pipeline.
fn enter_job(workspace: &mut Workspace, vendor: &str) -> Value {
    workspace.install("stagectl", &format!("exec {STAGECTL:?} \"$@\""));
    let text = workspace.stagectl(&format!("ci {vendor}")).exits(0).stdout;
    if vendor == "gitlab" {
        workspace.set_env("GITLAB_CI", "true");
        workspace.set_env("CI_PIPELINE_ID", "42");
        workspace.set_env("CI_PROJECT_DIR", workspace.path(""));
        workspace.set_env("TF_PLUGIN_CACHE_DIR", workspace.beside("cache"));
    } else {
        workspace.set_env("GITHUB_ACTIONS", "true");
        workspace.set_env("GITHUB_RUN_ID", "42");
        workspace.set_env("GITHUB_WORKSPACE", workspace.path(""));
        workspace.set_env("STAGECTL_ALLOW_LOSS", "");
    }
    let pipeline: Value = serde_saphyr::from_str(&text).unwrap();
    pipeline.get("jobs").unwrap_or(&pipeline).clone()
}

fn project(stages: &str) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", CODE);
    workspace.write("stages.toml", stages);
    workspace
}

/// Runs a GitLab job's script, a GitHub step's, or those of a GitHub job's unconditional steps.
fn run(workspace: &Workspace, job: &Value) -> Finished {
    let mut scripts = vec![&job["run"]];
    scripts.extend(job["script"].as_array().into_iter().flatten());
    for step in job["steps"].as_array().into_iter().flatten() {
        if step["if"].is_null() {
            scripts.push(&step["run"]);
        }
    }
    let scripts = Vec::from_iter(scripts.into_iter().filter_map(Value::as_str));
    assert!(!scripts.is_empty());
    workspace.write("../job.sh", scripts.join("\n"));
    workspace.run("sh -e ../job.sh")
}

/// The printed value that starts with this flag.
fn value_to_type(printed: &Finished, flag: &str) -> String {
    let output = printed.output();
    let mut words = output.split_whitespace();
    let value = words.find(|word| word.starts_with(flag) && word.contains('@'));
    value.unwrap().to_owned()
}

fn id_of_cluster(workspace: &Workspace) -> Value {
    workspace.state().instance("terraform_data.cluster")["attributes"]["id"].clone()
}

#[test]
fn a_typed_value_lets_one_deployment_replace_a_cluster_and_no_later_one() {
    let mut workspace = project(
        "[catalog]\nclusters = 'terraform_data.cluster'\n[env.prod]\n[ci]\nlocal_state = true",
    );
    workspace.stagectl("up --env prod --auto-approve").exits(0);
    let jobs = enter_job(&mut workspace, "gitlab");
    let deploy = |workspace: &Workspace| {
        run(workspace, &jobs["plan:prod"]).exits(0);
        run(workspace, &jobs["deploy:prod"])
    };
    let first = id_of_cluster(&workspace);

    workspace.edit("main.tf", "first", "second");
    let refused = deploy(&workspace).exits(4).says("\"New pipeline\"");
    assert_eq!(id_of_cluster(&workspace), first);
    let typed = value_to_type(&refused, "allow-cluster-destroy=terraform_data.cluster:");
    workspace.set_env(
        "STAGECTL_ALLOW_LOSS",
        format!("{typed},$(touch${{IFS}}ran)"),
    );
    deploy(&workspace).exits(0);
    let second = id_of_cluster(&workspace);
    assert_ne!(second, first);

    workspace.edit("main.tf", "second", "third");
    deploy(&workspace).exits(4).says("is ignored");
    assert_eq!(id_of_cluster(&workspace), second);
    assert!(!workspace.path("ran").exists());
}

/// Deploys `prod`, takes a resource out of the code, and returns the pipeline's jobs.
fn about_to_delete(vendor: &str) -> (Workspace, Value) {
    let mut workspace = project(REFUSING);
    workspace.stagectl("up --env prod --auto-approve").exits(0);
    workspace.edit("main.tf", "resource \"terraform_data\" \"site\" {}", "");
    let jobs = enter_job(&mut workspace, vendor);
    (workspace, jobs)
}

#[test]
fn gitlabs_refused_deployment_fails_and_its_manual_job_needs_this_pipelines_value() {
    let (mut workspace, jobs) = about_to_delete("gitlab");
    let [deploy, allow] = [&jobs["deploy:prod"], &jobs["allow-deletes:prod"]];
    assert_eq!(deploy["allow_failure"], false);
    assert_eq!(jobs["deploy:later"]["needs"][1]["job"], "deploy:prod");
    assert_eq!([&allow["when"], &allow["stage"]], ["manual", ".post"]);
    assert!(jobs["allow-deletes:later"].is_null());

    run(&workspace, &jobs["plan:prod"]).exits(0);
    run(&workspace, deploy)
        .exits(4)
        .says("run allow-deletes:prod");
    for typed in ["", "prod@41", "later@42", "$(touch ran)"] {
        workspace.set_env("STAGECTL_ALLOW_DELETES", typed);
        run(&workspace, allow).exits(4).says("to prod@42");
    }
    assert!(workspace.state().holds("terraform_data.site"));
    assert!(!workspace.path("ran").exists());

    workspace.set_env("STAGECTL_ALLOW_DELETES", "prod@42");
    run(&workspace, allow).exits(0).says("retry deploy:prod");
    assert!(!workspace.state().holds("terraform_data.site"));
    run(&workspace, deploy).exits(0);
}

#[test]
fn githubs_manual_job_applies_the_approval_of_the_run_that_was_refused() {
    let (mut workspace, jobs) = about_to_delete("github");
    let [deploy, allow] = [&jobs["deploy-prod"], &jobs["allow-deletes-prod"]];
    let step = |job: &Value, key: &str, text: &str| {
        let mut steps = job["steps"].as_array().unwrap().iter();
        let found = steps.find(|step| step[key].to_string().contains(text));
        found.unwrap().clone()
    };
    let offer = step(deploy, "name", "Offer a refused");
    let upload = step(deploy, "with", "stagectl-refused");
    let download = step(allow, "uses", "download-artifact");
    assert_eq!(download["with"]["name"], upload["with"]["name"]);
    assert_eq!(download["with"]["run-id"], "${{ inputs.refused_run }}");
    let artifact = upload["with"]["path"].as_str().unwrap();

    run(&workspace, &jobs["plan-prod"]).exits(0);
    run(&workspace, &offer).exits(0);
    assert!(!workspace.path(artifact).exists());
    run(&workspace, deploy).exits(4);
    run(&workspace, &offer).exits(0).says("the run 42");
    workspace.write("stagectl-approval.json", workspace.read(artifact));
    for typed in ["", "$(touch ran)"] {
        workspace.set_env("STAGECTL_REFUSED_RUN", typed);
        run(&workspace, allow).exits(3);
    }
    assert!(workspace.state().holds("terraform_data.site"));

    workspace.set_env("STAGECTL_REFUSED_RUN", "42");
    run(&workspace, allow).exits(0);
    assert!(!workspace.state().holds("terraform_data.site"));
}

#[test]
fn the_keys_leave_jobs_out_and_both_vendors_accept_the_result() {
    let keys = "no_stop_job = 'prod'\nno_drift_job = 'later'\n\
                drift_ignores_pending = 'prod'\ncheck = false\n\
                state_artifacts_access = 'developer'";
    for (vendor, mark, linter, arguments) in [
        (
            "gitlab",
            ':',
            "check-jsonschema",
            "--builtin-schema vendor.gitlab-ci",
        ),
        ("github", '-', "actionlint", "-shellcheck= -pyflakes="),
    ] {
        let mut workspace = project(&[REFUSING, keys].concat());
        let text = workspace.stagectl(&format!("ci {vendor}")).exits(0).stdout;
        workspace.write("pipeline.yml", &text);
        workspace.install("lint", &format!("exec {:?} \"$@\"", tool(linter)));
        workspace
            .run(&format!("lint {arguments} pipeline.yml"))
            .exits(0);

        assert!(!text.contains(&format!("stop{mark}prod")));
        assert!(!text.contains("check-pipeline"));
        let jobs = enter_job(&mut workspace, vendor);
        assert!(jobs[format!("stop{mark}later")].is_object());
        assert!(!text.contains(&format!("drift{mark}later")));
        let drift = jobs[format!("drift{mark}prod")].to_string();
        assert!(drift.contains("--env prod --ignore-pending"));
    }
}

#[test]
#[ignore = "slow: runs four jobs, and checks no loss"]
fn the_jobs_that_release_0_2_0_has_generated_still_run() {
    let mut workspace = project("[ci]\nlocal_state = true");
    enter_job(&mut workspace, "gitlab");
    let text = include_str!("../../fixtures/pipeline-0.2.0/gitlab.yml");
    let jobs: Value = serde_saphyr::from_str(text).unwrap();
    for (job, resources) in [
        ("plan", None),
        ("deploy", Some(2)),
        ("drift", Some(2)),
        ("stop", Some(0)),
    ] {
        run(&workspace, &jobs[format!("{job}:default")]).exits(0);
        if let Some(count) = resources {
            assert_eq!(workspace.state().addresses().len(), count, "{job}");
        }
    }
}

#[test]
fn the_check_job_finds_its_file_anywhere_and_fails_once_that_is_out_of_date() {
    for vendor in ["gitlab", "github"] {
        let mut workspace = project(REFUSING);
        workspace.write(".gitlab-ci.yml", "include: ci/ours.yml");
        let text = workspace.stagectl(&format!("ci {vendor}")).exits(0).stdout;
        workspace.write("ci/ours.yml", text);
        let jobs = enter_job(&mut workspace, vendor);
        workspace.set_env("TF_ROOT", "ci");
        run(&workspace, &jobs["check-pipeline"]).exits(0);
        workspace.edit("stages.toml", "refuse_deletes", "protected");
        run(&workspace, &jobs["check-pipeline"])
            .exits(1)
            .says("ci/ours.yml is out of date");

        // Where `setup` installs stagectl, this job has none.
        workspace.write(
            "../job.sh",
            format!("PATH=/nowhere\n{}", workspace.read("../job.sh")),
        );
        let without = workspace.run("sh -e ../job.sh").exits(0);
        without.says("the pipeline is not checked");
    }
}

#[test]
#[ignore = "slow: a whole cluster, and the wait before forgetting"]
fn a_job_repairs_only_what_was_shown_and_forgets_only_with_a_typed_value() {
    with_cloud("drift", |workspace, cloud| {
        workspace.write(
            "stages.toml",
            "[gate]\ntimeout = '20s'\n[ci]\nlocal_state = true",
        );
        workspace.stagectl("up --auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("delete configmap/settings");
        cluster.kubectl("set image deployment/web web=web:shown");
        let web = || cluster.kubectl("get deployment/web --output=json").stdout;
        workspace.set_env("GITLAB_CI", "true");
        let drift = workspace.stagectl("drift").exits(2).says("New pipeline");
        workspace.set_env("STAGECTL_ALLOW_LOSS", value_to_type(&drift, "repair="));

        workspace.stagectl("plan --save-approval a.json").exits(0);
        workspace.stagectl("up --approval a.json").exits(0);
        assert!(!web().contains("web:shown"));
        cluster.kubectl("get configmap/settings").exits(0);

        // The approval names this object and this field too, and nothing marks the job as a retry.
        cluster.kubectl("delete configmap/settings");
        cluster.kubectl("set image deployment/web web=web:hotfix");
        let retry = workspace.stagectl("up --approval a.json").exits(0);
        retry.says("is not what was shown");
        assert!(web().contains("web:hotfix"));

        cluster.kill();
        workspace.edit("stages.toml", "20s", "1s");
        let stopped = workspace.stagectl("down --auto-approve").exits(1);
        let typed = value_to_type(&stopped, "forget-unreachable=");
        workspace.set_env("STAGECTL_ALLOW_LOSS", typed);
        workspace.stagectl("down --auto-approve").exits(0);
        assert!(workspace.state().addresses().is_empty());
    });
}
