//! Turns workspaces into a pipeline. This module decides which jobs there are, for both vendors.
//! Each vendor's template has the syntax.

mod jobs;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde::Serialize;

use self::jobs::Jobs;
use super::Vendor;
use crate::model::problem::{Problem, Result};
use crate::model::quoted;
use crate::project::config::Config;

impl Vendor {
    /// The vendor's name as an argument of `stagectl ci`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Gitlab => "gitlab",
            Self::Github => "github",
        }
    }

    /// Where the pipeline is usually kept, from the repository's root.
    pub fn file(self) -> &'static str {
        match self {
            Self::Gitlab => ".gitlab-ci.yml",
            Self::Github => ".github/workflows/stagectl.yml",
        }
    }

    /// Whether the vendor stores the state of an `http` backend that has no address.
    pub fn keeps_states(self) -> bool {
        self == Self::Gitlab
    }

    fn template(self) -> &'static str {
        match self {
            Self::Gitlab => include_str!("../gitlab/pipeline.yml.j2"),
            Self::Github => include_str!("../github/workflow.yml.j2"),
        }
    }
}

/// One workspace of a pipeline. Its paths start at the repository's root, and are one line each.
pub struct Member {
    pub config: Config,
    /// The workspace's folder, which is empty for the repository's root.
    pub folder: String,
    /// The value of `--config`, relative to `folder`.
    pub config_file: Option<String>,
    pub lock_file: PathBuf,
    /// The paths whose change starts the workspace's jobs. A folder ends with `/`. With `None`, any
    /// change starts them.
    pub changes: Option<Vec<String>>,
    pub include: Vec<String>,
}

pub struct Generated {
    pub text: String,
    /// The command that generates the pipeline again, when run in the repository's root.
    pub command: String,
    pub warnings: Vec<String>,
}

/// What the templates read.
#[derive(Serialize)]
struct Pipeline<'a> {
    command: String,
    /// Distinguishes this pipeline's comment and runs from those of the repository's other
    /// pipelines. It may be empty.
    id: String,
    branch: &'a str,
    /// Whether a job checks that the pipeline's file is up to date.
    checks: bool,
    /// Whether any environment has a job that allows its deletes.
    refuses_deletes: bool,
    /// The globs that start the pipeline. This is empty unless every workspace limits its changes.
    changes: Vec<String>,
    include: BTreeSet<&'a String>,
    schedules: BTreeSet<&'a String>,
    workspaces: Vec<Jobs<'a>>,
}

/// With `only`, the pipeline has the jobs of that one environment or pattern.
pub fn generate(vendor: Vendor, members: &[Member], only: Option<&str>) -> Result<Generated> {
    let mut warnings = Vec::new();
    let mut workspaces = Vec::new();
    for member in members {
        let name = jobs::name_of(member, members.len() > 1)?;
        workspaces.push(Jobs::new(vendor, member, name, only, &mut warnings)?);
    }
    // On GitLab a file without jobs is still useful: a team's own jobs can extend its hidden ones.
    if vendor == Vendor::Github && workspaces.iter().all(Jobs::is_empty) {
        return Err(Problem::usage("the workflow would have no jobs")
            .hint("declare an environment, or name a pattern in `review` under [ci]"));
    }
    refuse_shared_names(members, &workspaces)?;
    let settings = || members.iter().map(|member| &member.config.ci);
    let changes: Option<Vec<_>> = members
        .iter()
        .map(|member| member.changes.clone())
        .collect();
    let names = workspaces.iter().map(|jobs| jobs.name.as_str());
    let id = names.chain(only).filter(|name| !name.is_empty());
    let pipeline = Pipeline {
        command: command(vendor, members, only),
        id: Vec::from_iter(id).join(":").replace('*', ""),
        branch: branch(members)?,
        refuses_deletes: workspaces.iter().any(Jobs::refuses_deletes),
        checks: settings().all(|ci| ci.check) && !workspaces.iter().all(Jobs::is_empty),
        changes: changes.map_or_else(Vec::new, |all| jobs::globs(vendor, &all.concat())),
        include: members.iter().flat_map(|member| &member.include).collect(),
        schedules: settings().flat_map(|ci| &ci.drift_schedule).collect(),
        workspaces,
    };
    let text = render(vendor, &pipeline)
        .map_err(|error| Problem::failed(format!("cannot write the pipeline: {error}")))?;
    Ok(Generated {
        text,
        command: pipeline.command,
        warnings,
    })
}

fn render(vendor: Vendor, pipeline: &Pipeline<'_>) -> Result<String, minijinja::Error> {
    let mut engine = minijinja::Environment::new();
    // The templates use angle brackets, because GitHub's own expressions use braces.
    engine.set_syntax(
        SyntaxConfig::builder()
            .variable_delimiters("<<", ">>")
            .block_delimiters("<%", "%>")
            .comment_delimiters("<#", "#>")
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    engine.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    engine.add_filter("yaml", |text: &str| serde_json::json!(text).to_string());
    engine.add_filter("shell", |text: &str| shell_word(text));
    engine.render_str(vendor.template(), Serde(pipeline))
}

/// Quotes a word for the shell. GitHub evaluates `${{` before any shell sees it, so that sequence
/// is split with `''`. This works because `quoted` always puts a `$` within single quotes.
fn shell_word(text: &str) -> String {
    quoted(text).replace("${{", "$''{{")
}

/// Quotes a folder for the shell, so that no command takes it for a flag.
fn folder_word(folder: &str) -> String {
    match folder {
        "" => ".".to_owned(),
        _ if folder.starts_with('-') => shell_word(&format!("./{folder}")),
        _ => shell_word(folder),
    }
}

fn command(vendor: Vendor, members: &[Member], only: Option<&str>) -> String {
    let mut words = vec![format!("stagectl ci {}", vendor.word())];
    if members.iter().any(|member| !member.folder.is_empty()) {
        words.extend(members.iter().map(|member| folder_word(&member.folder)));
    }
    let file = members
        .first()
        .and_then(|member| member.config_file.as_deref());
    if let Some(file) = file {
        words.push(format!("--config {}", folder_word(file)));
    }
    if let Some(name) = only {
        words.push(format!("--env {}", shell_word(name)));
    }
    words.join(" ")
}

fn branch(members: &[Member]) -> Result<&str> {
    let named = members.iter().flat_map(|member| &member.config.ci.branch);
    match Vec::from_iter(BTreeSet::from_iter(named))[..] {
        [] => Ok("main"),
        [branch] => Ok(branch),
        [one, other, ..] => Err(Problem::usage(format!(
            "one pipeline cannot deploy from both `{one}` and `{other}`"
        ))
        .hint("give the workspaces the same `branch` under [ci], or a pipeline each")),
    }
}

/// If two jobs had the same name, the later would replace the earlier. Names are compared without
/// case, as GitHub does.
fn refuse_shared_names(members: &[Member], workspaces: &[Jobs<'_>]) -> Result<()> {
    let mut owners = BTreeMap::new();
    for (member, jobs) in members.iter().zip(workspaces) {
        let folder = folder_word(&member.folder);
        for name in jobs.names() {
            if let Some(other) = owners.insert(name.to_lowercase(), folder.clone()) {
                let title = format!("{other} and {folder} would both have the {name}");
                return Err(Problem::usage(title)
                    .hint("set another `name` under [ci], or rename the environment"));
            }
        }
    }
    Ok(())
}
