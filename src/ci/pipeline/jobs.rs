//! The jobs of one workspace, with every name and flag ready for a template.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Member, Vendor, folder_word};
use crate::model::problem::{Problem, Result};
use crate::project::config::{ArtifactAccess, Config, EnvironmentSettings};

/// GitLab refuses a `changes` rule with more globs than this.
const MOST_GLOBS: usize = 50;

#[derive(Serialize)]
pub struct Jobs<'a> {
    /// The workspace's name, such as `app`. If it is empty, so are `prefix` and `suffix`.
    pub name: String,
    /// The text before a CI environment's name, such as `app/`.
    prefix: String,
    /// The text after a name in GitLab, such as `:app`.
    suffix: String,
    /// `-C` and `--config`, each with a space before it.
    flags: String,
    image: Option<&'a str>,
    runner: &'a [String],
    setup: &'a [String],
    oidc_audience: Option<&'a str>,
    url_output: Option<&'a str>,
    action: Option<&'a str>,
    terraform_version: Option<&'a str>,
    is_opentofu: bool,
    secrets: BTreeSet<&'a String>,
    drift_schedule: Option<&'a str>,
    state_artifacts_access: ArtifactAccess,
    lock_file: String,
    /// The globs of the files whose change starts the jobs. If it is empty, any change does.
    changes: Vec<String>,
    environments: Vec<Target>,
    review: Option<Review>,
    #[serde(skip)]
    vendor: Vendor,
}

/// An environment that is deployed from the default branch.
#[derive(Serialize)]
struct Target {
    #[serde(flatten)]
    names: Names,
    flags: String,
    protected: bool,
    refuses_deletes: bool,
    has_stop_job: bool,
    has_drift_job: bool,
    /// The flags of `drift`, beyond `flags`.
    drift_flags: &'static str,
    needs: Vec<Names>,
    /// The environments that cannot be deployed without this one.
    followers: Vec<Names>,
}

#[derive(Serialize)]
struct Names {
    /// The name of the CI environment, such as `app/prod`.
    title: String,
    /// The name in GitLab's jobs, such as `app:prod`.
    job: String,
    /// The name in GitHub's jobs and in files, such as `app-prod`.
    slug: String,
}

/// The review environments. Each is named `start`, then the merge request's number, then `end`.
#[derive(Serialize)]
struct Review {
    start: String,
    end: String,
    lifetime_minutes: Option<u64>,
}

pub fn name_of(member: &Member, is_one_of_several: bool) -> Result<String> {
    let folder = member.folder.rsplit('/').next().unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let name = match &member.config.ci.name {
        Some(name) => name.clone(),
        None if is_one_of_several => folder.replace(|c| !is_plain(c), "-"),
        None => String::new(),
    };
    if name.eq_ignore_ascii_case("plan") {
        return Err(Problem::usage("a workspace cannot be named `plan`")
            .note("the environments under `plan/` are those of the plan jobs")
            .hint("set another `name` under [ci]"));
    }
    Ok(name)
}

impl<'a> Jobs<'a> {
    pub fn new(
        vendor: Vendor,
        member: &'a Member,
        name: String,
        only: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let config = &member.config;
        let ci = &member.config.ci;
        let folder = Some(&member.folder).filter(|folder| !folder.is_empty());
        let paths = [("-C", folder), ("--config", member.config_file.as_ref())];
        let flags: String = paths
            .into_iter()
            .filter_map(|(flag, path)| Some(format!(" {flag} {}", folder_word(path?))))
            .collect();
        let review = ci.review.as_deref();
        let review = review.filter(|pattern| only.is_none_or(|only| only == *pattern));
        let chosen = chosen(config, only, review)?;
        let about = folder
            .map(|folder| format!("{folder}: "))
            .unwrap_or_default();
        for warning in warnings_about(vendor, config, only) {
            warnings.push(format!("{about}{warning}"));
        }

        let names = |environment: &str| Names::new(&name, environment);
        let target = |(environment, settings): &(Option<&str>, EnvironmentSettings)| {
            let own = environment.unwrap_or("default");
            let others = || chosen.iter().filter_map(|(other, _)| *other);
            let direct = ci.needs.get(own).map_or(&[][..], Vec::as_slice);
            let needs = others().filter(|other| direct.iter().any(|needed| needed == other));
            let followers = others().filter(|other| ci.waits_for(other, own));
            let is_in = |listed: &[String]| listed.iter().any(|other| other == own);
            Target {
                names: names(own),
                flags: environment.map_or(flags.clone(), |name| format!("{flags} --env {name}")),
                protected: settings.protected,
                refuses_deletes: settings.refuse_deletes,
                has_stop_job: !is_in(&ci.no_stop_job),
                has_drift_job: !is_in(&ci.no_drift_job),
                drift_flags: if is_in(&ci.drift_ignores_pending) {
                    " --ignore-pending"
                } else {
                    ""
                },
                needs: needs.map(names).collect(),
                followers: followers.map(names).collect(),
            }
        };
        let if_named = |text: String| if name.is_empty() { String::new() } else { text };
        let binary = config.terraform.binary.as_deref();
        Ok(Self {
            prefix: if_named(format!("{name}/")),
            suffix: if_named(format!(":{name}")),
            image: ci.image.as_deref(),
            runner: &ci.runner,
            setup: &ci.setup,
            oidc_audience: ci.oidc_audience.as_deref(),
            url_output: ci.url_output.as_ref().map(|output| output.value.as_str()),
            action: ci.action.as_deref(),
            terraform_version: ci.terraform_version.as_deref(),
            is_opentofu: binary.is_some_and(|binary| binary.ends_with("tofu")),
            secrets: ci.secrets.iter().collect(),
            drift_schedule: ci.drift_schedule.as_deref(),
            state_artifacts_access: ci.state_artifacts_access,
            lock_file: glob(&member.lock_file.to_string_lossy()),
            changes: member
                .changes
                .as_deref()
                .map_or_else(Vec::new, |paths| globs(vendor, paths)),
            environments: chosen.iter().map(target).collect(),
            review: review.map(|pattern| Review::new(config, pattern)),
            name,
            flags,
            vendor,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.environments.is_empty() && self.review.is_none()
    }

    pub fn refuses_deletes(&self) -> bool {
        let mut environments = self.environments.iter();
        environments.any(|target| target.refuses_deletes)
    }

    /// Returns the names that must be unique in the pipeline, each worded for an error message.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![format!("name `{}`", self.name)];
        for target in &self.environments {
            names.push(format!("environment `{}`", target.names.slug));
        }
        // On GitHub, all of a workspace's reviews share one CI environment.
        if self.review.is_some() && self.vendor == Vendor::Github {
            let slug = Names::new(&self.name, "review").slug;
            names.push(format!("environment `{slug}`"));
        }
        names
    }
}

impl Names {
    fn new(workspace: &str, environment: &str) -> Self {
        let joined = |mark: char| match workspace {
            "" => environment.to_owned(),
            _ => format!("{workspace}{mark}{environment}"),
        };
        Self {
            title: joined('/'),
            job: joined(':'),
            slug: joined('-'),
        }
    }
}

impl Review {
    fn new(config: &Config, pattern: &str) -> Self {
        let (start, end) = pattern.split_once('*').unwrap_or((pattern, ""));
        let lifetime = config
            .patterns
            .get(pattern)
            .and_then(|settings| settings.lifetime);
        Self {
            start: start.to_owned(),
            end: end.to_owned(),
            lifetime_minutes: lifetime.map(|time| time.as_secs().div_ceil(60)),
        }
    }
}

/// Returns the environments that get jobs, each with its settings. A name of `None`
/// means that the jobs pass no `--env`.
fn chosen<'a>(
    config: &'a Config,
    only: Option<&'a str>,
    review: Option<&str>,
) -> Result<Vec<(Option<&'a str>, EnvironmentSettings)>> {
    let declared = config.environments.iter();
    Ok(match only {
        Some(_) if review.is_some() => Vec::new(),
        Some(_) => vec![(only, config.environment(only)?.unwrap_or_default())],
        None if config.environments.is_empty() && config.patterns.is_empty() => {
            vec![(None, EnvironmentSettings::default())]
        }
        None => {
            Vec::from_iter(declared.map(|(name, settings)| (Some(name.as_str()), settings.clone())))
        }
    })
}

fn warnings_about(vendor: Vendor, config: &Config, only: Option<&str>) -> Vec<String> {
    let ci = &config.ci;
    let mut warnings = Vec::new();
    if only.is_none() {
        for (pattern, settings) in &config.patterns {
            if ci.review.as_ref() != Some(pattern) {
                warnings.push(format!(
                    "the pipeline has no jobs for `{pattern}`; `review` under [ci] gives it some"
                ));
            } else if vendor == Vendor::Github && settings.lifetime.is_some() {
                warnings.push(format!(
                    "GitHub has no lifetime, so `{pattern}` ends only with its pull request"
                ));
            }
        }
    }
    if let Some(pattern) = &ci.review
        && config.patterns[pattern].refuse_deletes
    {
        warnings.push(format!(
            "`{pattern}` refuses deletes, and no job allows them; such a review must be stopped \
             and deployed again"
        ));
    }
    for needed in only
        .and_then(|name| ci.needs.get(name))
        .into_iter()
        .flatten()
    {
        warnings.push(format!(
            "the deployment does not wait for `{needed}`, which --env leaves out"
        ));
    }
    if let Some(image) = ci.image.as_ref().filter(|image| !is_pinned(image)) {
        warnings.push(format!(
            "the image {image} is not pinned to a tag or digest"
        ));
    }
    let installs = ci.action.is_some() && ci.terraform_version.is_some();
    let uses_default_runner = ci.image.is_none() && ci.runner.is_empty();
    if vendor == Vendor::Github && uses_default_runner && !installs {
        warnings.push(
            "GitHub's runners have neither stagectl nor Terraform; under [ci], set `image`, or \
             `action` and `terraform_version`"
                .to_owned(),
        );
    }
    warnings
}

/// Whether the image has a digest, or a tag other than `latest`. A variable in its last segment
/// counts too, since that may hold the tag.
fn is_pinned(image: &str) -> bool {
    let name = image.rsplit('/').next().unwrap_or(image);
    name.contains([':', '$']) && !name.ends_with(":latest")
}

/// Turns a path into a glob, with `*` in place of special characters. The vendors escape those
/// differently, and expand variables. A glob that matches too much only starts more jobs.
fn glob(path: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._- ".contains(c);
    let glob = path.replace(|c| !is_plain(c), "*");
    let mut characters = Vec::from_iter(glob.chars());
    characters.dedup_by(|one, other| (*one, *other) == ('*', '*'));
    String::from_iter(characters)
}

/// The fewest globs that cover these paths and the pipeline's own file.
pub fn globs(vendor: Vendor, paths: &[String]) -> Vec<String> {
    let paths = BTreeSet::from_iter(paths.iter().map(String::as_str).chain([vendor.file()]));
    let holds = |folder: &str, path: &str| {
        let is_inside = folder == "/" || (folder.ends_with('/') && path.starts_with(folder));
        folder != path && is_inside
    };
    let outermost = paths
        .iter()
        .filter(|path| !paths.iter().any(|other| holds(other, path)));
    let mut globs = Vec::new();
    for path in outermost {
        if path.ends_with('/') {
            globs.push(format!("{}**/*", glob(path.trim_start_matches('/'))));
        } else {
            globs.push(glob(path));
        }
    }
    if globs.len() > MOST_GLOBS {
        return vec!["**/*".to_owned()];
    }
    globs
}
