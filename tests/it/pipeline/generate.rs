//! What `stagectl ci` makes of folders, flags and `stages.toml`, for either vendor.

use serde_json::{Value, json};

use super::{ENVIRONMENTS, HTTP_BACKEND, generate, generated, two_workspaces};
use crate::rig::{STAGECTL, Workspace};

fn jobs(pipeline: &Value) -> Vec<&str> {
    let all = pipeline
        .get("jobs")
        .unwrap_or(pipeline)
        .as_object()
        .unwrap();
    let is_job = |name: &&str| !name.starts_with('.') && !matches!(*name, "include" | "workflow");
    all.keys().map(String::as_str).filter(is_job).collect()
}

#[test]
fn the_aks_example_has_the_generated_pipeline() {
    let workspace = Workspace::copy_of("examples/aks");
    workspace.edit("main.tf", "# backend", "backend");
    workspace.stagectl("ci gitlab --check").exits(0);
}

#[test]
fn the_jobs_get_the_paths_and_a_warning_names_the_flags_that_they_do_not() {
    let workspace = Workspace::empty();
    workspace.write("infra/ci.toml", ENVIRONMENTS);
    workspace.write("infra/main.tf", HTTP_BACKEND);
    let infra = workspace.path("infra").canonicalize().unwrap();
    let flags = format!("-C {infra:?} --config ci.toml --var password=correct-horse");
    workspace
        .stagectl(&format!("{flags} ci gitlab"))
        .exits(0)
        .says("stagectl up -C infra --config ci.toml --env prod")
        .says("the jobs do not get --var")
        .never_says("correct-horse");
}

#[test]
fn the_pipeline_is_the_same_from_any_folder_and_in_any_order() {
    let workspace = two_workspaces();
    for vendor in ["gitlab", "github"] {
        let printed = |line: String| workspace.stagectl(&line).exits(0).stdout;
        let inside = format!("sh -c 'cd app && exec {STAGECTL:?} ci {vendor}'");
        let inside = workspace.run(&inside).exits(0).says("plan -C app --env");
        assert_eq!(inside.stdout, printed(format!("ci {vendor} app")));
        assert_eq!(
            printed(format!("ci {vendor} app net")),
            printed(format!("-C net ci {vendor} . ../app/ ../net"))
        );
    }
}

#[test]
fn env_chooses_the_jobs_and_the_shells_variable_does_not() {
    let mut workspace = two_workspaces();
    workspace.edit("app/stages.toml", "name = \"shop\"", "");
    assert_eq!(
        jobs(&generated(&workspace, "gitlab app --env prod")),
        [
            "check-pipeline:prod",
            "comment:prod",
            "deploy:prod",
            "drift:prod",
            "plan:prod",
            "stop:prod"
        ]
    );
    workspace
        .stagectl("ci gitlab app --env prod")
        .says("does not wait for `staging`");
    workspace
        .stagectl("ci gitlab app --env prd")
        .exits(3)
        .says("did you mean `prod`?");
    assert_eq!(
        jobs(&generated(&workspace, "github app --env 'review-*'")),
        ["check-pipeline", "review-deploy", "review-stop"]
    );
    workspace.set_env("STAGECTL_ENV", "prod");
    assert!(jobs(&generated(&workspace, "gitlab app")).contains(&"deploy:staging"));
}

#[test]
fn patterns_alone_give_gitlab_its_hidden_jobs_and_github_nothing() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", HTTP_BACKEND);
    workspace.write("stages.toml", "[env.'r-*']\nstate_name = '${env}'");
    workspace
        .stagectl("ci gitlab")
        .exits(0)
        .says("the pipeline has no jobs for `r-*`");
    let pipeline = generated(&workspace, "gitlab");
    assert!(jobs(&pipeline).is_empty() && pipeline[".stagectl-apply"].is_object());
    workspace
        .stagectl("ci github")
        .exits(3)
        .says("would have no jobs");
}

#[test]
fn a_terraform_workspace_is_refused_with_an_http_backend() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", HTTP_BACKEND);
    workspace.write("stages.toml", "[env.dev]\nworkspace = 'dev'");
    workspace
        .stagectl("ci gitlab")
        .exits(3)
        .says("dev in . sets `workspace`")
        .says("`state_name`");
    workspace.write("stages.toml", "[env.dev]\nworkspace = 'default'");
    workspace.stagectl("ci gitlab").exits(0);
}

#[test]
fn githubs_drift_job_reads_the_branch_that_deploys() {
    let workflow = generated(&two_workspaces(), "github app");
    let checkout = &workflow["jobs"]["drift-shop-prod"]["steps"][0];
    assert_eq!(checkout["with"]["ref"], "refs/heads/trunk");
}

/// Two workspaces, `a` and `b`, each with this backend and an environment `dev`.
fn twins(backend: &str) -> Workspace {
    let workspace = Workspace::empty();
    for folder in ["a", "b"] {
        workspace.write(&format!("{folder}/main.tf"), backend);
        workspace.write(&format!("{folder}/stages.toml"), "[env.dev]\n");
    }
    workspace
}

#[test]
fn two_workspaces_get_their_own_names_and_may_not_share_a_state() {
    let workspace = twins(HTTP_BACKEND);
    let refused = workspace.stagectl("ci gitlab a b").exits(3);
    let refused = refused.says("dev in a and dev in b would share one state");
    assert_eq!(refused.stdout, "");
    workspace
        .stagectl("ci github a b")
        .exits(0)
        .says("nothing shows that dev in b has a state");

    workspace.write("b/stages.toml", "[env.dev]\nstate_name = 'b-dev'\n");
    let pipeline = generated(&workspace, "gitlab a b");
    for name in ["a", "b"] {
        let job = &pipeline[format!("deploy:{name}:dev")];
        assert_eq!(job["environment"]["name"], format!("{name}/dev"));
        assert_eq!(job["resource_group"], format!("stagectl-{name}/dev"));
        let command = format!("stagectl up -C {name} --env dev --approval");
        assert!(job["script"].to_string().contains(&command));
    }

    workspace.write("a/stages.toml", "[env.dev]\n[ci]\nname = ''\n");
    let pipeline = generated(&workspace, "gitlab a b");
    assert_eq!(pipeline["deploy:dev"]["environment"]["name"], "dev");
    workspace.write("a/stages.toml", "[env.dev]\n[ci]\nname = 'B'\n");
    workspace
        .stagectl("ci gitlab a b")
        .exits(3)
        .says("would both have the name `b`");
    workspace.write(
        "a/stages.toml",
        "[env.b-dev]\nstate_name = 'a'\n[ci]\nname = ''\n",
    );
    workspace
        .stagectl("ci github a b")
        .exits(3)
        .says("both have the environment `b-dev`");
}

#[test]
fn a_shared_state_is_found_in_patterns_and_in_other_backends() {
    let s3 = "terraform {\n  backend \"s3\" {\n    bucket = \"b\"\n    key = \"k\"\n  }\n}\n";
    let pattern = "[env.'r-*']\nstate_name = '${env}'\n[ci]\nreview = 'r-*'";
    for (backend, a, b, is_shared) in [
        (HTTP_BACKEND, "", "", true),
        (HTTP_BACKEND, pattern, pattern, true),
        (HTTP_BACKEND, "[env.x]", "[env.y]\nstate_name = 'x'", true),
        (s3, "[env.x]", "[env.y]\nbackend_config = 'region=r'", true),
        (s3, "[env.x]", "[env.x]\nbackend_config = 'key=l'", false),
        (s3, "[env.x]", "[env.x]\nworkspace = 'w'", false),
    ] {
        let workspace = twins(backend);
        workspace.write("a/stages.toml", a);
        workspace.write("b/stages.toml", b);
        let run = workspace.stagectl("ci gitlab a b");
        if is_shared {
            run.exits(3).says("would share one state");
        } else {
            run.exits(0).never_says("warning");
        }
    }
}

#[test]
fn changes_cover_the_modules_and_files_that_the_workspace_reads() {
    let workspace = two_workspaces();
    let call = |source| format!("module \"m\" {{ source = \"{source}\" }}\n");
    workspace.write("app/call.tf", call("../modules/a"));
    workspace.write("modules/a/main.tf", call("../[b]"));
    workspace.write("modules/[b]/main.tf", call("example/remote/aws"));
    workspace.write("modules/unused/main.tf", "");
    let values = "lifetime = \"3d\"\nvar_files = '../values/${env}.tfvars'";
    workspace.edit("app/stages.toml", "lifetime = \"3d\"", values);
    let expected = |own_file: &str| {
        let modules = ["modules/*b*/**/*", "modules/a/**/*"];
        let folders = [own_file, "app/**/*", "charts/**/*"];
        json!([&folders[..], &modules, &["values/*.tfvars"]].concat())
    };

    let pipeline = generated(&workspace, "gitlab app net");
    let changes = |name: &str| &pipeline[format!(".stagectl-apply:{name}")]["rules"][0]["changes"];
    assert_eq!(*changes("shop"), expected(".gitlab-ci.yml"));
    assert_eq!(*changes("net"), Value::Null);
    let paths = |folders| generated(&workspace, folders)["on"]["push"]["paths"].clone();
    assert_eq!(
        paths("github app"),
        expected(".github/workflows/stagectl.yml")
    );
    assert_eq!(paths("github app net"), Value::Null);
}

#[test]
fn what_the_repository_lacks_is_named_at_its_line() {
    for (old, new, said) in [
        ("../charts", "../chart", "no such file or folder"),
        ("../own.yml", "../../own.yml", "no such file or folder"),
        ("\"site-url\"", "\"site_url\"", "did you mean `site-url`?"),
    ] {
        let workspace = two_workspaces();
        workspace.edit("app/stages.toml", old, new);
        workspace
            .stagectl("ci gitlab app")
            .exits(3)
            .says(said)
            .says(new);
    }
}

#[test]
fn check_passes_in_a_job_whose_variables_name_the_folder_too() {
    let mut workspace = two_workspaces();
    generate(&workspace, "gitlab app", ".gitlab-ci.yml");
    workspace.set_env("GITLAB_CI", "true");
    workspace.set_env("CI_PROJECT_DIR", workspace.path(""));
    workspace.set_env("TF_ROOT", "app");
    for arguments in ["app --check", "app --check=.gitlab-ci.yml", "--check"] {
        workspace
            .stagectl(&format!("ci gitlab {arguments}"))
            .exits(0);
    }
}

#[test]
fn check_fails_until_the_committed_file_is_generated_again() {
    for (vendor, file) in [
        ("gitlab", ".gitlab-ci.yml"),
        ("github", ".github/workflows/stagectl.yml"),
    ] {
        let workspace = two_workspaces();
        let check = |more: &str| workspace.stagectl(&format!("-C app ci {vendor} --check{more}"));
        check("").exits(1).says("cannot read");
        generate(&workspace, &format!("{vendor} app"), file);
        assert_eq!(check("").exits(0).stdout, "");
        workspace.write("other.yml", workspace.read(file).replace('\n', "\r\n"));
        check("=../other.yml").exits(0);

        workspace.edit("app/stages.toml", "protected = true", "");
        check("")
            .exits(1)
            .says(&format!("{file} is out of date"))
            .says(&format!("stagectl ci {vendor} app > {file}"));
    }
}
