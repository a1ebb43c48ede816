//! The `[ci]` table: what a generated pipeline needs beyond the environments.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{Checked, each, optional_text, path, text};
use super::error::choices;
use super::values::{At, Texts};
use super::{EnvironmentSettings, Source, Written};

type ByName = BTreeMap<String, EnvironmentSettings>;

/// The pipeline that `stagectl ci` generates.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ci {
    /// Goes into the names of jobs and CI environments. Default: none, or among several workspaces the folder's name.
    name: Option<At<String>>,
    /// The jobs' image, with stagectl and Terraform. Pin it by tag or digest.
    image: Option<At<String>>,
    /// The runner's tags or labels.
    runner: Texts,
    /// Lines of shell that run before stagectl, such as a cloud's login.
    setup: Texts,
    /// For an environment, those that must be deployed before it.
    needs: BTreeMap<String, At<Texts>>,
    /// Run only when these files or folders change, or the workspace's own.
    changes: Option<Texts>,
    /// Gives each job an OIDC token for this audience, in the file $STAGECTL_ID_TOKEN_FILE.
    oidc_audience: Option<At<String>>,
    /// The output that holds an environment's URL.
    url_output: Option<At<String>>,
    /// The pattern from which each merge request gets an environment, as in "review-*".
    review: Option<At<String>>,
    /// Allow a state that is a file in the checkout, although it ends with the job.
    local_state: bool,
    /// The environments that get no stop job, so that the pipeline cannot tear them down.
    no_stop_job: Texts,
    /// The environments that get no drift job, such as one that is often stopped.
    no_drift_job: Texts,
    /// The environments whose drift job passes although some code is not applied yet.
    drift_ignores_pending: Texts,
    /// Whether a job on each merge request fails if the pipeline's file is out of date. Default: true.
    check: Option<bool>,
    /// GitLab: files with the team's own jobs.
    include: Texts,
    /// GitLab: the lowest role that may download a rescued state and the state's backups. Default: maintainer, which needs GitLab 18.4.
    state_artifacts_access: ArtifactAccess,
    /// GitHub: the action that installs stagectl, as `uses` takes it.
    action: Option<At<String>>,
    /// GitHub: the version of Terraform or OpenTofu to install.
    terraform_version: Option<At<String>>,
    /// GitHub: the secrets that stagectl gets as variables.
    secrets: Texts,
    /// GitHub: the branch that deploys. Default: main.
    branch: Option<At<String>>,
    /// GitHub: when to look for drift, as in "17 3 * * *".
    drift_schedule: Option<At<String>>,
}

/// GitLab's `none` is not offered, since a rescued state may be the only copy.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ArtifactAccess {
    #[default]
    Maintainer,
    Developer,
}

#[derive(Clone, Debug, Default)]
pub struct CiSettings {
    /// The workspace's name in the pipeline. With an empty one, a workspace keeps its plain job
    /// names although the pipeline has several workspaces.
    pub name: Option<String>,
    pub image: Option<String>,
    pub runner: Vec<String>,
    pub setup: Vec<String>,
    /// For each environment, those that are deployed before it. All are declared, and there is no
    /// cycle.
    pub needs: BTreeMap<String, Vec<String>>,
    pub changes: Option<Vec<Written<PathBuf>>>,
    pub oidc_audience: Option<String>,
    pub url_output: Option<Written<String>>,
    /// The pattern for review environments. It is declared, and not protected.
    pub review: Option<String>,
    pub local_state: bool,
    pub no_stop_job: Vec<String>,
    pub no_drift_job: Vec<String>,
    pub drift_ignores_pending: Vec<String>,
    pub check: bool,
    pub include: Vec<Written<PathBuf>>,
    pub state_artifacts_access: ArtifactAccess,
    pub action: Option<String>,
    pub terraform_version: Option<String>,
    pub secrets: Vec<String>,
    pub branch: Option<String>,
    pub drift_schedule: Option<String>,
}

pub fn read(
    source: &Source,
    file: Ci,
    environments: &ByName,
    patterns: &ByName,
) -> Checked<CiSettings> {
    let optional = |at: &Option<At<String>>| optional_text(source, at.as_ref());
    let lines = |texts| each(texts, |at| text(source, at));
    let paths = |texts| each(texts, |at| Ok(written(source, at, path(source, at)?)));
    let word = |at: &At<String>, marks| word(source, at, marks);
    let name = file.name.map(|at| {
        if at.value.is_empty() {
            Ok(String::new())
        } else {
            word(&at, "_-")
        }
    });
    let url_output = file
        .url_output
        .map(|at| Ok(written(source, &at, word(&at, "_-")?)));
    let review = file
        .review
        .map(|at| review(source, &at, environments, patterns));
    let schedule = file.drift_schedule.map(|at| schedule(source, &at));
    // A file without environments has the jobs of one, which is named `default`.
    let has_no_tables = environments.is_empty() && patterns.is_empty();
    let with_jobs = |texts| {
        each(texts, |at| {
            if has_no_tables && at.value == "default" {
                return Ok(at.value.clone());
            }
            declared(source, environments, &at.value, at.span.clone())
        })
    };
    Ok(CiSettings {
        name: name.transpose()?,
        image: optional(&file.image)?,
        runner: lines(&file.runner)?,
        setup: lines(&file.setup)?,
        needs: needs(source, &file.needs, environments)?,
        changes: file.changes.as_ref().map(paths).transpose()?,
        oidc_audience: optional(&file.oidc_audience)?,
        url_output: url_output.transpose()?,
        review: review.transpose()?,
        local_state: file.local_state,
        no_stop_job: with_jobs(&file.no_stop_job)?,
        no_drift_job: with_jobs(&file.no_drift_job)?,
        drift_ignores_pending: with_jobs(&file.drift_ignores_pending)?,
        check: file.check.unwrap_or(true),
        include: paths(&file.include)?,
        state_artifacts_access: file.state_artifacts_access,
        action: optional(&file.action)?,
        terraform_version: optional(&file.terraform_version)?,
        secrets: each(&file.secrets, |at| word(at, "_"))?,
        branch: file.branch.map(|at| word(&at, "_-./")).transpose()?,
        drift_schedule: schedule.transpose()?,
    })
}

fn written<T>(source: &Source, at: &At<String>, value: T) -> Written<T> {
    let at = source.snippet(at.span.clone());
    Written { value, at }
}

/// Checks that the value has only letters, digits and `marks`. The pipeline uses it in names and
/// expressions, where nothing can be quoted.
fn word(source: &Source, at: &At<String>, marks: &str) -> Checked<String> {
    let word = text(source, at)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    if word.chars().all(is_plain) {
        return Ok(word);
    }
    let error = source.error(
        at.span.clone(),
        format!("a pipeline cannot use `{word}` here"),
    );
    Err(error.hint(format!("use only A-Z, a-z, 0-9 and any of `{marks}`")))
}

fn schedule(source: &Source, at: &At<String>) -> Checked<String> {
    let fields = Vec::from_iter(at.value.split_whitespace());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "*,-/".contains(c);
    if fields.len() == 5 && fields.concat().chars().all(is_plain) {
        return Ok(fields.join(" "));
    }
    let error = source.error(at.span.clone(), "this is not a schedule");
    Err(error.hint("write cron's five fields, as in \"17 3 * * *\""))
}

fn review(
    source: &Source,
    at: &At<String>,
    environments: &ByName,
    patterns: &ByName,
) -> Checked<String> {
    let name = &at.value;
    let (start, end) = name.split_once('*').unwrap_or((name, ""));
    // An exact name wins over the pattern. So with `eu-*`, merge request 2 would get a declared
    // `eu-2`.
    let taken = environments.keys().find_map(|other| {
        let number = other.strip_prefix(start)?.strip_suffix(end)?;
        Some((other, number.parse::<u64>().ok()?))
    });
    let fail = |message: String, hint| Err(source.error(at.span.clone(), message).hint(hint));
    match patterns.get(name) {
        None => fail(
            format!("`{name}` is not a declared pattern"),
            "name a table such as [env.\"review-*\"], with its `*`",
        ),
        Some(settings) if settings.protected => fail(
            format!("`{name}` is protected, so no job could stop its environments"),
            "take `protected` out of its table",
        ),
        Some(_) => match taken {
            Some((other, number)) => fail(
                format!("merge request {number} would deploy to `{other}`, and then destroy it"),
                "give the reviews a pattern that fits no declared environment",
            ),
            None => Ok(name.clone()),
        },
    }
}

fn declared(
    source: &Source,
    environments: &ByName,
    name: &str,
    span: Range<usize>,
) -> Checked<String> {
    if environments.contains_key(name) {
        return Ok(name.to_owned());
    }
    let error = source.error(span, format!("environment `{name}` is not declared"));
    let hint = if environments.is_empty() {
        format!("add [env.{name}]")
    } else {
        choices(name, environments.keys().map(String::as_str))
    };
    Err(error.hint(hint))
}

fn needs(
    source: &Source,
    written: &BTreeMap<String, At<Texts>>,
    environments: &ByName,
) -> Checked<BTreeMap<String, Vec<String>>> {
    let declared = |name: &str, span| declared(source, environments, name, span);
    let mut needs = BTreeMap::new();
    for (name, at) in written {
        let mut earlier = each(&at.value, |at| declared(&at.value, at.span.clone()))?;
        earlier.sort();
        earlier.dedup();
        needs.insert(declared(name, at.span.clone())?, earlier);
        if waits_for(&needs, name, name) {
            let message = format!("`{name}` would wait for its own deployment");
            let error = source.error(at.span.clone(), message);
            return Err(error.hint("name only the environments that come before it"));
        }
    }
    Ok(needs)
}

impl CiSettings {
    /// Whether `later` needs `earlier`, directly or through others.
    pub fn waits_for(&self, later: &str, earlier: &str) -> bool {
        waits_for(&self.needs, later, earlier)
    }
}

fn waits_for(needs: &BTreeMap<String, Vec<String>>, later: &str, earlier: &str) -> bool {
    let edges = needs
        .iter()
        .flat_map(|(name, others)| others.iter().map(|other| (name.as_str(), other.as_str())));
    let graph = petgraph::graphmap::DiGraphMap::<_, ()>::from_edges(edges);
    let mut direct = needs.get(later).into_iter().flatten();
    direct.any(|first| petgraph::algo::has_path_connecting(&graph, first.as_str(), earlier, None))
}

#[cfg(test)]
mod tests {
    use crate::project::config::tests::{read, refusal};

    const TABLES: &str = "[env.a]\n[env.b]\n[env.prod]\n\
        [env.'r-*']\nworkspace = '${env}'\nprotected = true\n[ci]\n";

    #[test]
    fn what_would_break_a_pipeline_or_escape_from_a_name_is_refused() {
        for (line, expected) in [
            ("name = 'a: b'", "cannot use `a: b`"),
            ("branch = \"main' || true || '\"", "cannot use"),
            ("secrets = 'A }}'", "cannot use"),
            ("url_output = 'a$(id)'", "cannot use"),
            ("setup = \"a\\nb\"", "control character"),
            ("drift_schedule = 'daily'", "five fields"),
            ("drift_schedule = \"* * * * '\"", "five fields"),
            ("review = 'a'", "not a declared pattern"),
            ("review = 'r-*'", "is protected"),
            ("needs = { prd = 'a' }", "did you mean `prod`?"),
            ("needs = { a = 'r-1' }", "`r-1` is not declared"),
            ("no_stop_job = 'prd'", "did you mean `prod`?"),
            ("drift_ignores_pending = 'default'", "is not declared"),
            ("needs = { a = 'a' }", "its own deployment"),
            ("needs = { a = 'b', b = 'prod', prod = 'a' }", "its own"),
        ] {
            let said = refusal(format!("{TABLES}{line}"));
            assert!(said.contains(expected), "{line}: {said}");
        }
    }

    #[test]
    fn no_merge_request_gets_a_declared_environment() {
        let text = |declared: &str, pattern: &str| {
            format!(
                "[env.{declared}]\n[env.'{pattern}']\nworkspace = '${{env}}'\n[ci]\nreview = '{pattern}'"
            )
        };
        for (declared, pattern) in [("eu-2", "eu-*"), ("t2-eu", "t*-eu"), ("2", "*")] {
            let said = refusal(text(declared, pattern));
            let expected = format!("merge request 2 would deploy to `{declared}`");
            assert!(said.contains(&expected), "{said}");
        }
        for (declared, pattern) in [("eu-main", "eu-*"), ("eu", "eu*"), ("us-2", "eu-*")] {
            assert!(read(text(declared, pattern)).is_ok(), "{declared}");
        }
    }

    #[test]
    fn an_environment_waits_for_those_that_its_needs_wait_for() {
        let text = format!("{TABLES}needs = {{ prod = ['b', 'b'], b = 'a' }}");
        let ci = read(text).unwrap().ci;
        assert_eq!(ci.needs["prod"], ["b"]);
        assert!(ci.waits_for("prod", "a"));
        assert!(!ci.waits_for("a", "prod") && !ci.waits_for("b", "b"));
    }
}
