//! The commands, and the flags that they all share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, ValueEnum, value_parser};

use super::{
    ci, credential, down, drift, envs, exec, kubeconfig, output, plan, stages, status, terraform,
    up,
};
use crate::project::config::parse_duration;
use crate::setup::GlobalFlags;
use crate::terraform::extra_arguments::flags_with_values;

const EXAMPLES: &str = "\
Examples:
  stagectl stages                   see how the workspace is split
  stagectl up                       show it all, ask once, and build it
  stagectl up --through cluster     stop after the stage `cluster`
  stagectl exec -- kubectl get ns   use the providers' credentials
  stagectl down --auto-approve      tear it all down without asking

Exit codes:
  0 done, 1 failed, 2 changes pending, 3 bad usage or configuration,
  4 permission missing, 124 past the deadline, 130 interrupted";

/// Flags that Terraform spells with one dash.
const TERRAFORM_FLAGS: [&str; 17] = [
    "auto-approve",
    "backend-config",
    "chdir",
    "destroy",
    "detailed-exitcode",
    "help",
    "json",
    "lock",
    "lock-timeout",
    "no-color",
    "parallelism",
    "raw",
    "replace",
    "target",
    "var",
    "var-file",
    "version",
];

/// Brings up and tears down a Terraform workspace that holds a Kubernetes cluster and its contents
#[derive(Debug, Parser)]
#[command(name = "stagectl", version, after_help = EXAMPLES)]
#[command(max_term_width = 100, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Subcommand,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, clap::Subcommand)]
pub enum Subcommand {
    /// Build the workspace, stage by stage
    Up(up::Flags),
    /// Empty each cluster, then destroy the rest from the last stage to the first
    Down(down::Flags),
    /// Show what `up` or `down` would do
    Plan(plan::Flags),
    /// Show the stages, their steps, and why each step is separate
    Stages(stages::Flags),
    /// Show each stage's resources, failed releases, and whether its clusters answer
    Status(status::Flags),
    /// Show what has changed outside Terraform, inside Helm releases too
    Drift(drift::Flags),
    /// Run a command with KUBECONFIG set to a provider's credentials
    Exec(exec::Flags),
    /// Print or merge a kubectl context that fetches fresh credentials by itself
    Kubeconfig(kubeconfig::Flags),
    #[command(hide = true)]
    Credential(credential::Flags),
    #[command(hide = true)]
    Relay(super::relay::Flags),
    /// Print the outputs, as `terraform output` does
    Output(output::Flags),
    /// Run Terraform with an environment's folder, backend, workspace and variables
    Terraform(terraform::Flags),
    /// Write a first stages.toml, with the environments that exist
    Init,
    /// Print the last run's log
    Logs,
    /// List the environments, including those of a pattern such as review-*
    Envs(envs::Flags),
    #[command(hide = true)]
    Apply(Ignored),
    #[command(hide = true)]
    Destroy(Ignored),
    /// Print a CI pipeline, or comment on a merge request
    Ci(ci::Flags),
    /// Print the JSON Schema of stages.toml
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man {
        /// The folder, which must exist
        folder: PathBuf,
    },
}

impl Subcommand {
    /// Whether the command prints text from Terraform, a hook or a cluster, which a CI runner must
    /// not take for commands of its own.
    ///
    /// `exec` is not among them. Its program is the user's own, and may ask the runner to mask a
    /// secret. A runner that ignored the request would print the secret.
    pub fn prints_foreign_text(&self) -> bool {
        matches!(
            self,
            Self::Up(_)
                | Self::Down(_)
                | Self::Plan(_)
                | Self::Stages(_)
                | Self::Status(_)
                | Self::Drift(_)
                | Self::Init
                | Self::Logs
                | Self::Envs(_)
        )
    }
}

// Takes any arguments, so that `stagectl apply -auto-approve` gets as far as the hint to use `up`.
#[derive(Debug, Args)]
pub struct Ignored {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    _words: Vec<OsString>,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Workspace")]
pub struct Common {
    /// Work in this folder; other relative paths start there
    #[arg(short = 'C', long = "chdir", value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// Read this file instead of stages.toml
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Use the settings of [env.NAME] [default: $STAGECTL_ENV]
    #[arg(long = "env", value_name = "NAME", global = true)]
    pub environment: Option<String>,
    /// The program to run [default: terraform, else tofu]
    #[arg(long, value_name = "BIN", global = true)]
    pub terraform: Option<PathBuf>,
    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE", global = true)]
    var: Vec<String>,
    /// Read variables from a file
    #[arg(long, value_name = "FILE", global = true)]
    var_file: Vec<PathBuf>,
    /// Give `init` a backend setting, or a file of them
    #[arg(long, value_name = "KEY=VALUE|FILE", global = true)]
    backend_config: Vec<String>,
    /// Each use of the three flags above, as (flag, value). `parse` collects these itself for two
    /// reasons: their order decides which value wins, and clap drops the uses before the command if
    /// there are more after it.
    #[arg(skip)]
    pub inputs: Vec<(String, String)>,
    /// How long to wait for the state's lock [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration, global = true)]
    pub lock_timeout: Option<Duration>,
    /// How many resources Terraform works on at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), global = true)]
    pub parallelism: Option<u32>,
    /// Use no colour, as under NO_COLOR
    #[arg(long, global = true)]
    pub no_color: bool,
    /// Show more, and how long each Terraform call takes
    #[arg(short, long, action = ArgAction::Count, global = true)]
    pub verbose: u8,
}

impl From<Common> for GlobalFlags {
    fn from(common: Common) -> Self {
        Self {
            directory: common.directory,
            config: common.config,
            environment_name: common.environment,
            terraform: common.terraform,
            inputs: common.inputs,
            lock_timeout: common.lock_timeout,
            parallelism: common.parallelism,
            no_color: common.no_color,
            verbose: common.verbose > 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Parses a time that may be zero, as in Terraform's `-lock-timeout=0s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => parse_duration(text),
    }
}

/// Gives Terraform's spellings, such as `-var`, a second dash. Words after `--` are left alone.
fn with_two_dashes(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut result = Vec::new();
    let mut is_after_separator = false;
    for word in words {
        is_after_separator |= word == "--";
        let flag = word
            .to_str()
            .and_then(|text| text.strip_prefix('-')?.split('=').next());
        if !is_after_separator && flag.is_some_and(|flag| TERRAFORM_FLAGS.contains(&flag)) {
            let mut respelled = OsString::from("-");
            respelled.push(word);
            result.push(respelled);
        } else {
            result.push(word);
        }
    }
    result
}

pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Arguments, clap::Error> {
    let words = with_two_dashes(words);
    let mut arguments = Arguments::try_parse_from(&words)?;
    let ours = words
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .take_while(|word| word != "--");
    arguments.common.inputs = flags_with_values(ours, &["var", "var-file", "backend-config"]);
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parsed(line: &str) -> Arguments {
        parse(line.split(' ').map(OsString::from)).unwrap()
    }

    #[test]
    fn clap_accepts_the_definition_of_the_arguments() {
        Arguments::command().debug_assert();
    }

    #[test]
    fn flags_with_one_dash_parse_like_those_with_two() {
        assert_eq!(
            format!(
                "{:?}",
                parsed("s -chdir=d plan -destroy -var a=1 -var=b=2 -var-file=f -lock=false")
            ),
            format!(
                "{:?}",
                parsed("s -C d plan --destroy --var a=1 --var b=2 --var-file f --lock=false")
            ),
        );
    }

    #[test]
    fn variables_keep_their_order_on_both_sides_of_the_command() {
        let inputs = parsed("s --var a=1 up --var-file=f -var b=2").common.inputs;
        let words: Vec<_> = inputs
            .iter()
            .flat_map(|(name, value)| [name, value])
            .collect();
        assert_eq!(words, ["var", "a=1", "var-file", "f", "var", "b=2"]);
    }

    #[test]
    fn what_follows_two_dashes_is_left_alone() {
        assert!(format!("{:?}", parsed("s exec -- tool -var x").command).contains("\"-var\""));
    }
}
