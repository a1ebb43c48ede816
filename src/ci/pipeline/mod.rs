//! Turns workspaces into a pipeline. What the jobs are is decided here for both vendors; how a
//! vendor spells them is in its template.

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
    /// As `stagectl ci` takes it.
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

    /// Whether it keeps the state of an `http` backend that has no address.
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
    /// Empty for the root.
    pub folder: String,
    /// `--config`, from `folder`.
    pub config_file: Option<String>,
    pub lock_file: PathBuf,
    /// All whose change starts its jobs, with `/` after a folder. None if any change does.
    pub changes: Option<Vec<String>>,
    pub include: Vec<String>,
}

pub struct Generated {
    pub text: String,
    /// What makes it again, in the repository's root.
    pub command: String,
    pub warnings: Vec<String>,
}

/// What the templates read.
#[derive(Serialize)]
struct Pipeline<'a> {
    command: String,
    /// Tells its comment and its runs from those of the repository's other pipelines. It may be empty.
    id: String,
    branch: &'a str,
    /// Empty unless every workspace has some.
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
    // GitLab's file still has the hidden jobs, which a team's own can extend.
    if vendor == Vendor::Github && workspaces.iter().all(Jobs::is_empty) {
        return Err(Problem::usage("the workflow would have no jobs")
            .hint("declare an environment, or name a pattern in `review` under [ci]"));
    }
    refuse_shared_names(members, &workspaces)?;
    let settings = || members.iter().map(|member| &member.config.ci);
    let changes: Option<Vec<_>> = members.iter().map(|it| it.changes.clone()).collect();
    let names = workspaces.iter().map(|jobs| jobs.name.as_str());
    let id = names.chain(only).filter(|it| !it.is_empty());
    let pipeline = Pipeline {
        command: command(vendor, members, only),
        id: Vec::from_iter(id).join(":").replace('*', ""),
        branch: branch(members)?,
        changes: changes.map_or_else(Vec::new, |all| jobs::globs(vendor, &all.concat())),
        include: members.iter().flat_map(|it| &it.include).collect(),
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
    // The usual braces are GitHub's own.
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

/// GitHub evaluates `${{` before any shell sees it. A `$` is always within single quotes.
fn shell_word(text: &str) -> String {
    quoted(text).replace("${{", "$''{{")
}

/// A folder as a word that no command takes for a flag.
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
    let file = members.first().and_then(|it| it.config_file.as_deref());
    words.extend(file.map(|file| format!("--config {}", folder_word(file))));
    words.extend(only.map(|name| format!("--env {}", shell_word(name))));
    words.join(" ")
}

fn branch(members: &[Member]) -> Result<&str> {
    let named = members.iter().flat_map(|it| &it.config.ci.branch);
    match Vec::from_iter(BTreeSet::from_iter(named))[..] {
        [] => Ok("main"),
        [branch] => Ok(branch),
        [one, other, ..] => Err(Problem::usage(format!(
            "one pipeline cannot deploy from both `{one}` and `{other}`"
        ))
        .hint("give the workspaces the same `branch` under [ci], or a pipeline each")),
    }
}

/// The later of two jobs with one name would replace the earlier. GitHub disregards case.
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
