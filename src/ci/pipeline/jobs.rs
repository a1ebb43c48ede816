//! The jobs of one workspace, with every name and flag ready for a template.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Member, Vendor, folder_word};
use crate::model::problem::{Problem, Result};
use crate::project::config::{ArtifactAccess, Config};

/// GitLab refuses a rule with more.
const MOST_GLOBS: usize = 50;

#[derive(Serialize)]
pub struct Jobs<'a> {
    /// It may be empty, and then so are the next two.
    pub name: String,
    /// `app/`, before a CI environment's name.
    prefix: String,
    /// `:app`, after a name in GitLab.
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
    /// Empty if any change starts the jobs.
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
    needs: Vec<Names>,
    /// The environments that cannot be deployed without this one.
    followers: Vec<Names>,
}

#[derive(Serialize)]
struct Names {
    /// `app/prod`: the CI environment.
    title: String,
    /// `app:prod`, in GitLab's jobs.
    job: String,
    /// `app-prod`, in GitHub's jobs and in files.
    slug: String,
}

/// An environment's name is the merge request's number between `start` and `end`.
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
        let about = folder.map(|it| format!("{it}: ")).unwrap_or_default();
        let said = doubts(vendor, config, only).into_iter();
        warnings.extend(said.map(|doubt| format!("{about}{doubt}")));

        let names = |environment: &str| Names::new(&name, environment);
        let target = |&(environment, protected): &(Option<&str>, bool)| {
            let own = environment.unwrap_or("default");
            let others = || chosen.iter().filter_map(|(other, _)| *other);
            let direct = ci.needs.get(own).map_or(&[][..], Vec::as_slice);
            let needs = others().filter(|other| direct.iter().any(|it| it == other));
            let followers = others().filter(|other| ci.waits_for(other, own));
            Target {
                names: names(own),
                flags: environment.map_or(flags.clone(), |it| format!("{flags} --env {it}")),
                protected,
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
            url_output: ci.url_output.as_ref().map(|it| it.value.as_str()),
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
                .map_or_else(Vec::new, |it| globs(vendor, it)),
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

    /// What no other workspace of the pipeline may have, each with its kind.
    pub fn names(&self) -> Vec<String> {
        let slugs = self.environments.iter().map(|it| it.names.slug.clone());
        // On GitHub, all of a workspace's reviews have one CI environment.
        let review = self
            .review
            .as_ref()
            .filter(|_| self.vendor == Vendor::Github);
        let slugs = slugs.chain(review.map(|_| Names::new(&self.name, "review").slug));
        let slugs = slugs.map(|slug| format!("environment `{slug}`"));
        let own = format!("name `{}`", self.name);
        [own].into_iter().chain(slugs).collect()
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
        let lifetime = config.patterns.get(pattern).and_then(|it| it.lifetime);
        Self {
            start: start.to_owned(),
            end: end.to_owned(),
            lifetime_minutes: lifetime.map(|time| time.as_secs().div_ceil(60)),
        }
    }
}

/// The environments that get jobs, each with whether it is protected. None takes no `--env`.
fn chosen<'a>(
    config: &'a Config,
    only: Option<&'a str>,
    review: Option<&str>,
) -> Result<Vec<(Option<&'a str>, bool)>> {
    let declared = config.environments.iter();
    Ok(match only {
        Some(_) if review.is_some() => Vec::new(),
        Some(_) => vec![(
            only,
            config.environment(only)?.is_some_and(|it| it.protected),
        )],
        None if config.environments.is_empty() && config.patterns.is_empty() => vec![(None, false)],
        None => Vec::from_iter(declared.map(|(name, it)| (Some(name.as_str()), it.protected))),
    })
}

fn doubts(vendor: Vendor, config: &Config, only: Option<&str>) -> Vec<String> {
    let ci = &config.ci;
    let mut doubts = Vec::new();
    for (pattern, settings) in config.patterns.iter().filter(|_| only.is_none()) {
        if ci.review.as_ref() != Some(pattern) {
            doubts.push(format!(
                "the pipeline has no jobs for `{pattern}`; `review` under [ci] gives it some"
            ));
        } else if vendor == Vendor::Github && settings.lifetime.is_some() {
            doubts.push(format!(
                "GitHub has no lifetime, so `{pattern}` ends only with its pull request"
            ));
        }
    }
    for needed in only.and_then(|it| ci.needs.get(it)).into_iter().flatten() {
        doubts.push(format!(
            "the deployment does not wait for `{needed}`, which --env leaves out"
        ));
    }
    if let Some(image) = ci.image.as_ref().filter(|image| !is_pinned(image)) {
        doubts.push(format!(
            "the image {image} is not pinned to a tag or digest"
        ));
    }
    let installs = ci.action.is_some() && ci.terraform_version.is_some();
    if vendor == Vendor::Github && ci.image.is_none() && ci.runner.is_empty() && !installs {
        doubts.push(
            "GitHub's runners have neither stagectl nor Terraform; under [ci], set `image`, or \
             `action` and `terraform_version`"
                .to_owned(),
        );
    }
    doubts
}

/// A variable at its end may hold the tag.
fn is_pinned(image: &str) -> bool {
    let name = image.rsplit('/').next().unwrap_or(image);
    name.contains([':', '$']) && !name.ends_with(":latest")
}

/// The vendors escape differently, and expand variables. To match too much only starts more jobs.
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
        folder != path && (folder == "/" || folder.ends_with('/') && path.starts_with(folder))
    };
    let outermost = paths
        .iter()
        .filter(|path| !paths.iter().any(|other| holds(other, path)));
    let globs = Vec::from_iter(outermost.map(|path| match path.ends_with('/') {
        true => format!("{}**/*", glob(path.trim_start_matches('/'))),
        false => glob(path),
    }));
    match globs.len() > MOST_GLOBS {
        true => vec!["**/*".to_owned()],
        false => globs,
    }
}
