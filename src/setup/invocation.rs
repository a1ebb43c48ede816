//! What every command starts from: its global flags, its environment variables and its folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::ci;
use crate::model::Environment;
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::project::config::{self, Config};
use crate::report::Notices;

/// The flags that all commands take.
#[derive(Clone, Debug)]
pub struct GlobalFlags {
    /// `-C`
    pub directory: Option<PathBuf>,
    pub config: Option<PathBuf>,
    /// `--env`
    pub environment_name: Option<String>,
    pub terraform: Option<PathBuf>,
    /// Each use of `--var`, `--var-file` and `--backend-config` as (flag, value), in the order of
    /// the command line.
    pub inputs: Vec<(String, String)>,
    pub lock_timeout: Option<Duration>,
    pub parallelism: Option<u32>,
    pub no_color: bool,
    pub verbose: bool,
}

/// One start of stagectl.
#[derive(Clone)]
pub struct Invocation {
    pub flags: GlobalFlags,
    /// Whether the environment's name comes from `STAGECTL_ENV`, and not from `--env`.
    pub(super) inherits_environment_name: bool,
    /// The process's environment variables, without those that are not UTF-8.
    pub environment: Environment,
    pub secrets: Secrets,
}

impl Invocation {
    /// Reads the environment variables, and takes defaults for `--config` and `--env` from them.
    pub fn new(mut flags: GlobalFlags) -> Self {
        let as_utf8 = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let environment: Environment = std::env::vars_os().filter_map(as_utf8).collect();
        if flags.directory.is_none() && flags.config.is_none() {
            flags.config = ci::root_dir(&environment).and_then(|root| config_at_job_start(&root));
        }

        // stagectl sets both `STAGECTL_ENV` and `STAGECTL_TERRAFORM` for hooks. A hook may start
        // stagectl again for another folder, where the outer run's environment means nothing.
        let is_in_hook = environment.contains_key("STAGECTL_TERRAFORM");
        let inherits_environment_name = flags.environment_name.is_none() && !is_in_hook;
        if inherits_environment_name {
            let name = environment.get("STAGECTL_ENV");
            flags.environment_name = name.filter(|name| !name.is_empty()).cloned();
        }

        Self {
            flags,
            inherits_environment_name,
            secrets: secrets_in(&environment),
            environment,
        }
    }

    /// The name of the chosen `[env.NAME]`, if there is one.
    pub fn environment_name(&self) -> Option<&str> {
        self.flags.environment_name.as_deref()
    }

    /// The folder at which relative paths start.
    pub fn directory(&self) -> PathBuf {
        let given = self
            .flags
            .directory
            .clone()
            .or_else(|| ci::root_dir(&self.environment));
        let given = given.unwrap_or_else(|| ".".into());
        given.canonicalize().unwrap_or(given)
    }

    /// Resolves a path that a flag gives.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.directory().join(path)
    }

    /// The path of `stages.toml`, which need not exist.
    pub fn config_file(&self) -> PathBuf {
        let given = self.flags.config.as_deref();
        self.path(given.unwrap_or(config::FILE_NAME.as_ref()))
    }

    pub fn config(&self) -> Result<Config, Problem> {
        let directory = self.directory();
        if !directory.is_dir() {
            return Err(
                Problem::usage(format!("there is no folder {}", directory.display()))
                    .hint("give -C the folder that holds stages.toml or the Terraform files"),
            );
        }
        let file = self.flags.config.as_ref().map(|file| self.path(file));
        Ok(config::load(&directory, file.as_deref())?)
    }

    /// Prints notes and warnings, for a command that has no reporter.
    pub fn notices(&self) -> Notices {
        Notices::new(&self.display_environment(), self.secrets.clone())
    }

    /// The environment variables for the reporters, with `--no-color` as `NO_COLOR`.
    pub fn display_environment(&self) -> Environment {
        let mut environment = self.environment.clone();
        if self.flags.no_color {
            environment.insert("NO_COLOR".to_owned(), "1".to_owned());
        }
        environment
    }
}

fn secrets_in(environment: &Environment) -> Secrets {
    let secrets = Secrets::default();
    for (name, value) in environment {
        let is_backend_password = ["TF_HTTP_PASSWORD", "TF_PASSWORD"].contains(&name.as_str());
        let is_token = ci::is_token(name) || name.starts_with("TF_TOKEN_");
        if is_backend_password || is_token {
            secrets.add(value);
        }
    }
    secrets
}

/// A CI job may name its root module in a variable such as `TF_ROOT`, while that module's
/// `stages.toml` lies in the folder where the job starts. This finds that file.
fn config_at_job_start(root: &Path) -> Option<PathBuf> {
    let start = std::env::current_dir().ok()?;
    let file = start.join(config::FILE_NAME);
    if !file.exists() || root.join(config::FILE_NAME).exists() {
        return None;
    }
    let is_for_root = match config::load(&start, None) {
        Ok(config) => config.terraform.dir.canonicalize().ok() == root.canonicalize().ok(),
        // A broken file may be meant for this root module. Choosing it gets its error reported.
        Err(_) => true,
    };
    is_for_root.then_some(file)
}
