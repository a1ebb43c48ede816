//! Turns `stages.toml` into a validated value.

mod approval;
mod checks;
mod ci;
mod drift;
mod duration;
mod environments;
mod error;
mod file;
mod keys;
mod outputs;
mod parse;
mod source;
mod stage;
pub mod starter;
#[cfg(test)]
mod tests;
mod tunnel;
mod validate;
mod values;
mod vars;
mod version;
mod wait;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::source::Source;
use crate::model::address::{ProviderAddress, Target};
use crate::model::fields::Ignored;
use crate::model::problem::Snippet;

pub use self::approval::MayDiffer;
pub use self::ci::{ArtifactAccess, CiSettings};
pub use self::duration::parse_duration;
pub use self::environments::{PLACEHOLDER, name_in};
pub use self::stage::IMPLICIT_STAGE;
pub use error::ConfigError;

pub const FILE_NAME: &str = "stages.toml";

/// Reads `file`, or else the `stages.toml` in `directory` if there is one. Both paths are absolute.
pub fn load(directory: &Path, file: Option<&Path>) -> Result<Config, ConfigError> {
    let usual = directory.join(FILE_NAME);
    let source = match file {
        Some(file) => Source::read(file)?,
        // A dangling link is an error. If it counted as no file, `protected` would silently be
        // lost.
        None if usual.symlink_metadata().is_ok() => Source::read(&usual)?,
        None => Source::decode(&usual, b"")?,
    };
    validate::config(&source, directory)
}

/// Reads a text as if it were the `stages.toml` in `directory`.
pub fn from_text(directory: &Path, text: &str) -> Result<Config, ConfigError> {
    let source = Source::decode(&directory.join(FILE_NAME), text.as_bytes())?;
    validate::config(&source, directory)
}

/// The JSON Schema of `stages.toml`.
pub fn schema() -> String {
    format!("{:#}\n", file::schema())
}

/// The validated `stages.toml`. Defaults are filled in, and paths are absolute.
#[derive(Clone, Debug)]
pub struct Config {
    /// The folder of the file, or the working directory when there is none.
    pub base: PathBuf,
    pub terraform: TerraformSettings,
    pub gate_timeout: Duration,
    /// Prints a kubeconfig, for providers whose own credentials cannot be evaluated.
    pub kubeconfig_command: Option<Vec<String>>,
    /// The providers whose gates are not waited at, each with the place where it is named.
    pub skipped_gates: Vec<(String, Snippet)>,
    /// The number of attempts for each step, including the first.
    pub max_attempts: u32,
    /// The blocks and modules within which it is routine that an object changes its address.
    pub allow_recreate: Vec<Written<Target>>,
    pub drain_timeout: Duration,
    pub sweep: bool,
    pub may_differ: Vec<MayDiffer>,
    pub ignored_drift: Vec<Ignored>,
    pub manual_managers: Vec<String>,
    pub catalog: CatalogAdditions,
    pub environments: BTreeMap<String, EnvironmentSettings>,
    /// The patterns, such as `review-*`. Their settings still hold `${env}`.
    pub patterns: BTreeMap<String, EnvironmentSettings>,
    /// The declared stages. If there are none, stages are found automatically.
    pub stages: Vec<DeclaredStage>,
    pub tunnels: Vec<Tunnel>,
    pub ci: CiSettings,
}

impl Config {
    pub fn skips_gate(&self, provider: &ProviderAddress) -> bool {
        let mut skipped = self.skipped_gates.iter();
        skipped.any(|(name, _)| *name == provider.block().to_string())
    }
}

/// A command that must run for some providers to reach their server.
#[derive(Clone, Debug)]
pub struct Tunnel {
    /// Names such as `vault` or `kubernetes.blue`. There is at least one, and no other tunnel has
    /// any of them.
    pub providers: Vec<String>,
    pub command: Vec<String>,
    /// Where `providers` is written.
    pub at: Snippet,
}

#[derive(Clone, Debug)]
pub struct TerraformSettings {
    /// A name to find on `PATH`, or an absolute path.
    pub binary: Option<PathBuf>,
    pub dir: PathBuf,
    pub inputs: Inputs,
    /// This and `own_state` are set only if there are no environments.
    pub state_name: Option<String>,
    pub own_state: bool,
    pub lock_timeout: Duration,
    pub relay: bool,
}

/// The variables and backend settings that are passed to Terraform unchanged. Later entries win.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub var_files: Vec<PathBuf>,
    /// Each value as `-var` takes it.
    pub vars: BTreeMap<String, String>,
    /// `key=value`, or the path of a file.
    pub backend_config: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct EnvironmentSettings {
    pub inputs: Inputs,
    pub workspace: Option<String>,
    pub state_name: Option<String>,
    pub own_state: bool,
    pub protected: bool,
    pub refuse_deletes: bool,
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct CatalogAdditions {
    pub clusters: Vec<Written<Target>>,
    /// `namespace/type`, in lower case.
    pub providers: Vec<String>,
    pub controllers: Vec<Written<Target>>,
    pub answers_may_differ: Vec<Written<Target>>,
    pub transient_errors: Vec<regex::Regex>,
}

/// A value with its place in the file, for errors that only the workspace can reveal.
#[derive(Clone, Debug)]
pub struct Written<T> {
    pub value: T,
    pub at: Snippet,
}

#[derive(Clone, Debug, Default)]
pub struct DeclaredStage {
    pub name: String,
    /// Only the last stage can have no targets. It then takes all remaining resources.
    pub targets: Vec<Written<Target>>,
    pub single_step: bool,
    pub hooks: Hooks,
    pub waits: Vec<Wait>,
}

/// Each hook is a list of commands, and each command a list of arguments that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub before_up: Vec<Vec<String>>,
    pub after_up: Vec<Vec<String>>,
    pub before_down: Vec<Vec<String>>,
    pub after_down: Vec<Vec<String>>,
    pub check_plan: Vec<Vec<String>>,
    /// The time limit of each command.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    BeforeUp,
    AfterUp,
    BeforeDown,
    AfterDown,
    CheckPlan,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeUp => "before_up",
            Self::AfterUp => "after_up",
            Self::BeforeDown => "before_down",
            Self::AfterDown => "after_down",
            Self::CheckPlan => "check_plan",
        }
    }
}

impl Hooks {
    pub fn commands(&self, hook: Hook) -> &[Vec<String>] {
        match hook {
            Hook::BeforeUp => &self.before_up,
            Hook::AfterUp => &self.after_up,
            Hook::BeforeDown => &self.before_down,
            Hook::AfterDown => &self.after_down,
            Hook::CheckPlan => &self.check_plan,
        }
    }
}

/// A readiness condition of a stage. Its text may hold `${output.NAME}`, which stands for an output
/// of the root module.
#[derive(Clone, Debug)]
pub struct Wait {
    pub condition: WaitCondition,
    /// Whose credentials `object` and `nodes` use, as in `kubernetes.blue`.
    pub provider: Option<String>,
    pub timeout: Duration,
    pub at: Snippet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitCondition {
    Object {
        /// `KIND/NAME`, as kubectl takes it.
        object: String,
        namespace: Option<String>,
        /// `TYPE` or `TYPE=STATUS`.
        condition: Option<String>,
    },
    /// At least this many nodes are ready.
    Nodes {
        count: u32,
        selector: Option<String>,
    },
    /// Without `status`, any 2xx will do.
    Http {
        url: String,
        status: Option<u16>,
        insecure: bool,
    },
    /// `HOST:PORT` takes a connection.
    Tcp { address: String },
    /// The command exits with 0.
    Command { arguments: Vec<String> },
}
