//! The file as it is written. The doc comments here are the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

use super::ci::Ci;
use super::values::{Arguments, At, Commands, Texts, TimeLimit};

pub type Vars = BTreeMap<String, At<toml::Value>>;

pub fn schema() -> serde_json::Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<File>()
        .to_value()
}

/// The configuration of stagectl.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "stages.toml")]
pub struct File {
    /// The versions of stagectl that may read this file, as in ">= 0.1, < 0.3".
    pub required_version: Option<String>,
    pub terraform: Terraform,
    pub gate: Gate,
    pub retry: Retry,
    pub up: Up,
    pub down: Down,
    pub drift: Drift,
    pub approval: Approval,
    pub catalog: Catalog,
    /// Environments by name, or by a pattern such as "review-*". Once any is declared, --env is required.
    pub env: BTreeMap<String, At<Environment>>,
    /// The stages, in the order of `up`. Without any, they are found automatically.
    pub stage: Vec<Stage>,
    /// Commands that must run for providers to reach their servers.
    pub tunnel: Vec<Tunnel>,
    pub ci: Ci,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    /// The providers that connect through it, as in vault or kubernetes.blue.
    pub providers: At<Texts>,
    /// Opens the tunnel, and stays in the foreground.
    pub command: Arguments,
}

/// How Terraform or OpenTofu is run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Terraform {
    /// A name on PATH, or a path. Default: terraform, else tofu.
    pub binary: Option<At<String>>,
    /// The root module. Default: the working directory.
    pub dir: Option<At<String>>,
    /// Files for -var-file.
    pub var_files: Texts,
    /// Values for -var.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub vars: Vars,
    /// Files or key=value pairs for -backend-config.
    pub backend_config: Texts,
    /// Without environments: the name of the GitLab-managed state. Default: default.
    pub state_name: Option<At<String>>,
    /// Without environments: your word that no other root module uses this state.
    pub own_state: bool,
    /// How long Terraform waits for the state lock. Default: 5m.
    pub lock_timeout: Option<TimeLimit>,
    /// Whether plans get large providers' schemas from a cache. Default: true.
    pub relay: Option<bool>,
}

/// The wait until a provider's server works.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    /// How long a gate may stay closed. Default: 15m.
    pub timeout: Option<TimeLimit>,
    /// Prints a kubeconfig, for providers whose own credentials cannot be evaluated.
    pub kubeconfig_command: Option<Arguments>,
    /// The providers whose gates are not waited at, such as "argocd" or "vault.eu".
    pub skip: Texts,
}

/// What happens after a transient failure.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Attempts per step, the first included. Default: 3.
    #[schemars(range(min = 1, max = 100))]
    pub max_attempts: Option<At<i64>>,
}

/// Deployment.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Up {
    /// Addresses within which an object may be deleted and created again under another key or name.
    pub allow_recreate: Texts,
}

/// Teardown.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Down {
    /// How long drained objects may take to go. Default: 10m.
    pub drain_timeout: Option<TimeLimit>,
    /// Delete leftovers, as `--sweep` does. Default: false.
    pub sweep: Option<bool>,
}

/// What `drift` and `--repair` compare.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drift {
    /// Objects and fields of Helm releases that are never drift, as KIND NAME or KIND NAME FIELD.
    pub ignore: Texts,
    /// Further field managers that stand for a person, so that the fields they add are drift.
    pub manual_managers: Texts,
}

/// What an approval binds.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// Values that may differ from the reviewed ones, as ADDRESS.ATTRIBUTE or output.NAME.
    pub may_differ: Texts,
}

/// Additions to the built-in knowledge.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    /// Addresses of resources that are clusters.
    pub clusters: Texts,
    /// Providers that talk to a Kubernetes API, as namespace/type.
    pub providers: Texts,
    /// Addresses of in-cluster objects that `down` removes last.
    pub controllers: Texts,
    /// Addresses of `external` and `http` data sources whose readers need not all get the same answer.
    pub answers_may_differ: Texts,
    /// Regular expressions for errors that are worth another attempt.
    pub transient_errors: Texts,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    /// Files for -var-file, after those of [terraform].
    pub var_files: Texts,
    /// Values for -var, over those of [terraform].
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub vars: Vars,
    /// Files or key=value pairs for -backend-config, after those of [terraform].
    pub backend_config: Texts,
    /// The Terraform workspace.
    pub workspace: Option<At<String>>,
    /// The name of the GitLab-managed state. Default: the environment's name.
    pub state_name: Option<At<String>>,
    /// Your word that no other environment or root module uses this one's state.
    pub own_state: bool,
    /// Whether `down` needs --confirm with the environment's name.
    pub protected: bool,
    /// Whether an unattended `up` stops before it would delete or replace anything.
    pub refuse_deletes: bool,
    /// For a pattern: how long its environments are meant to live, as in 3d.
    pub lifetime: Option<At<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// The name in output and for --through.
    pub name: At<String>,
    /// Addresses as -target takes them. A last stage without any takes all the rest.
    pub targets: Option<Texts>,
    /// Applies the stage in one step, instead of splitting it into several.
    #[serde(default)]
    pub single_step: bool,
    /// Commands that `up` runs before the stage.
    #[serde(default)]
    pub before_up: Commands,
    /// Commands that `up` runs after the stage and its waits.
    #[serde(default)]
    pub after_up: Commands,
    /// Commands that `down` runs before the stage.
    #[serde(default)]
    pub before_down: Commands,
    /// Commands that `down` runs after the stage.
    #[serde(default)]
    pub after_down: Commands,
    /// Commands that get each plan's JSON, and veto it with an exit code other than 0.
    #[serde(default)]
    pub check_plan: Commands,
    /// How long each command of a hook may run. Default: 10m.
    pub hook_timeout: Option<TimeLimit>,
    /// What must be ready before the next stage.
    #[serde(default)]
    pub wait: Vec<At<Wait>>,
}

/// Takes exactly one of object, nodes, http, tcp and command.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    /// KIND/NAME of an object that must be ready.
    pub object: Option<At<String>>,
    /// With object: its namespace.
    pub namespace: Option<At<String>>,
    /// With object: TYPE or TYPE=STATUS of a condition that it must have.
    pub condition: Option<At<String>>,
    /// How many nodes must be ready.
    #[schemars(range(min = 1))]
    pub nodes: Option<At<i64>>,
    /// With nodes: a label selector.
    pub selector: Option<At<String>>,
    /// A URL that must answer.
    pub http: Option<At<String>>,
    /// With http: the status to wait for. Default: any 2xx.
    #[schemars(range(min = 100, max = 599))]
    pub status: Option<At<i64>>,
    /// With http: accepts any certificate.
    pub insecure: Option<At<bool>>,
    /// HOST:PORT that must take a connection.
    pub tcp: Option<At<String>>,
    /// A command that must exit with 0.
    pub command: Option<Arguments>,
    /// With object or nodes: whose credentials to use, as in kubernetes.blue.
    pub provider: Option<At<String>>,
    /// How long to wait. Default: 5m.
    pub timeout: Option<TimeLimit>,
}
