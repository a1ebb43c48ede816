//! The generated GitLab pipeline and the component: valid for GitLab, and able to run.

use std::fs;

use crate::rig::{STAGECTL, Workspace, isolated, repository, tool};

const COMPONENT: &str = "templates/stagectl.yml";
const ENVIRONMENTS: &str = "\n[env.staging]\n\n[env.prod]\nprotected = true\n";

fn generate(workspace: &Workspace, file: &str) {
    workspace.write(file, workspace.stagectl("ci gitlab").exits(0).stdout);
}

/// Puts installed programs on the workspace's `PATH`.
fn provide(workspace: &Workspace, programs: &[&str]) {
    for program in programs {
        workspace.install(program, &format!("exec {:?} \"$@\"", tool(program)));
    }
}

#[test]
fn the_pipeline_and_the_components_inputs_pass_gitlabs_schema() {
    let workspace = Workspace::empty();
    provide(&workspace, &["check-jsonschema"]);
    generate(&workspace, "plain.yml");
    workspace.write("stages.toml", ENVIRONMENTS);
    generate(&workspace, "environments.yml");
    let component = fs::read_to_string(repository(COMPONENT)).unwrap();
    workspace.write("inputs.yml", component.split_once("\n---\n").unwrap().0);

    let check = "check-jsonschema --builtin-schema vendor.gitlab-ci";
    workspace
        .run(&format!("{check} plain.yml environments.yml inputs.yml"))
        .exits(0);
    workspace.edit("plain.yml", "action: stop", "action: halt");
    workspace
        .run(&format!("{check} plain.yml"))
        .exits(1)
        .says("plain.yml");
}

#[test]
fn the_example_configuration_passes_the_committed_schema() {
    let workspace = Workspace::empty();
    provide(&workspace, &["check-jsonschema"]);
    for file in ["stages.schema.json", "stages.example.toml"] {
        workspace.write(file, fs::read(repository(file)).unwrap());
    }
    let check = "check-jsonschema --schemafile stages.schema.json stages.example.toml";
    workspace.run(check).exits(0);
    workspace.edit("stages.example.toml", "selector", "selectr");
    workspace.run(check).exits(1).says("selectr");
}

#[test]
fn the_aks_example_has_the_generated_pipeline() {
    let workspace = Workspace::copy_of("examples/aks");
    let generated = workspace.stagectl("ci gitlab").exits(0).stdout;
    assert_eq!(workspace.read(".gitlab-ci.yml"), generated);
}

#[test]
fn the_jobs_get_the_paths_and_a_warning_names_the_flags_that_they_do_not() {
    let workspace = Workspace::empty();
    workspace.write("infra/ci.toml", ENVIRONMENTS);
    let infra = workspace.path("infra").canonicalize().unwrap();
    let flags = format!("-C {infra:?} --config ci.toml --var password=correct-horse");
    (workspace.stagectl(&format!("{flags} ci gitlab")).exits(0))
        .says("stagectl up -C infra --config ci.toml --env prod")
        .says("the jobs do not get --var")
        .never_says("correct-horse");
}

/// Makes the workspace a repository on its default branch, in which `gitlab-ci-local` can run.
fn make_project(workspace: &Workspace) {
    provide(workspace, &["gitlab-ci-local", "node", "rsync"]);
    workspace.install("stagectl", &format!("exec {STAGECTL:?} \"$@\""));
    for command in [
        "init --initial-branch main",
        "config user.name test",
        "config user.email test@example.test",
        "remote add origin http://127.0.0.1/group/project.git",
        "add --all",
        "commit --message start",
        "update-ref refs/remotes/origin/main HEAD",
        "symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main",
    ] {
        workspace.run(&format!("git {command}")).exits(0);
    }
}

#[test]
#[ignore = "slow: needs Node.js, and builds a cluster"]
fn plan_deploy_and_stop_run_the_local_example() {
    isolated(|| {
        let workspace = Workspace::copy_of("examples/local");
        let stages = workspace.read("stages.toml") + "\n[env.prod]\nprotected = true\n";
        workspace.write("stages.toml", stages);
        generate(&workspace, ".gitlab-ci.yml");
        // With an image, even a forced shell job gets a container's CI_PROJECT_DIR under /builds.
        workspace.edit(
            ".gitlab-ci.yml",
            "  image: $CI_REGISTRY_IMAGE/stagectl\n",
            "",
        );
        make_project(&workspace);
        let job = |name: &str| workspace.run(&format!("gitlab-ci-local {name}")).exits(0);

        job("plan:prod").says("deferred").says("exported artifacts");
        assert!(workspace.read_json("stagectl-plan.json")["create"].as_u64() > Some(0));
        assert!(workspace.state().addresses().is_empty());

        job("deploy:prod");
        assert_eq!(
            workspace.read_json("stagectl-run.json")["result"],
            "succeeded"
        );
        assert!(
            workspace
                .read("stagectl.env")
                .contains("TF_OUTPUT_ENDPOINT=https://127.0.0.1")
        );
        assert!(workspace.read("terraform.tfstate").contains("helm_release"));

        job("stop:prod");
        assert_eq!(workspace.read_json("stagectl-run.json")["command"], "down");
        assert!(workspace.state().addresses().is_empty());
    });
}

#[test]
#[ignore = "slow: needs Node.js"]
fn the_component_gives_the_same_jobs_as_the_generated_pipeline() {
    isolated(|| {
        let workspace = Workspace::empty();
        workspace.write("stages.toml", ENVIRONMENTS);
        generate(&workspace, "generated.yml");
        workspace.copy_in("templates", "templates");
        let includes = format!(
            "include:
  - local: {COMPONENT}
    inputs: {{environment: prod, options: --env prod, deploy_when: manual, stop_options: --confirm prod}}
  - local: {COMPONENT}
    inputs: {{environment: staging, options: --env staging}}
"
        );
        workspace.write("included.yml", includes);
        make_project(&workspace);
        let [generated, included] = ["generated.yml", "included.yml"].map(|file| {
            let preview = workspace.run(&format!("gitlab-ci-local --preview --file {file}"));
            let preview = preview.exits(0).says("stop:staging").stdout;
            preview.split_whitespace().collect::<Vec<_>>().join(" ")
        });
        assert_eq!(generated, included);
    });
}
