//! The `[env.NAME]` tables: declared environments, patterns, and what `${env}` stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::checks::{Checked, optional_text, text};
use super::error::{choices, quoted};
use super::values::{At, Texts};
use super::{Config, ConfigError, EnvironmentSettings, FILE_NAME, Inputs, Source, file, validate};

pub const PLACEHOLDER: &str = "${env}";
const NAME_RULE: &str = "use up to 63 of A-Z, a-z, 0-9, `_` and `-`, a letter or digit first";

type ByName = BTreeMap<String, EnvironmentSettings>;

impl Config {
    /// The settings that `--env` selects. Once any environment is declared, one must be named.
    pub fn environment(&self, name: Option<&str>) -> Checked<Option<EnvironmentSettings>> {
        let all = self.environments.keys().chain(self.patterns.keys());
        let all = all.map(String::as_str);
        let has_none = all.clone().next().is_none();
        let Some(name) = name else {
            let hint = format!("pass --env with one of {}", quoted(all));
            let error = ConfigError::new("no environment was chosen").hint(hint);
            return if has_none { Ok(None) } else { Err(error) };
        };
        if let Some(settings) = self.environments.get(name) {
            return Ok(Some(settings.clone()));
        }
        let mut declared = self.environments.keys();
        // A name that differs from a declared one only in case matches no pattern. On macOS the two
        // would share a data directory.
        let is_miscased = declared.any(|other| other.eq_ignore_ascii_case(name));
        let pattern = if is_miscased {
            None
        } else {
            self.pattern_of(name)
        };
        let Some((_, pattern)) = pattern else {
            let error = ConfigError::new(format!("environment `{name}` is not declared"));
            let hint = if has_none {
                format!("add [env.{name}] to {FILE_NAME}, or leave out --env and STAGECTL_ENV")
            } else {
                choices(name, all)
            };
            return Err(error.hint(hint));
        };
        if !is_name(name) {
            let error = ConfigError::new(format!("`{name}` cannot name an environment"));
            return Err(error.hint(NAME_RULE));
        }
        Ok(Some(pattern.named(name)))
    }

    /// The heading of the table that describes this environment's state, as in `env.prod`.
    pub fn table_of(&self, environment: Option<&str>) -> String {
        let Some(name) = environment else {
            return "terraform".to_owned();
        };
        match self.pattern_of(name) {
            Some((pattern, _)) => format!("env.\"{pattern}\""),
            None => format!("env.{name}"),
        }
    }

    /// The `state_name` of the chosen environment, or of a file without environments.
    pub fn state_name<'a>(&'a self, chosen: Option<&'a EnvironmentSettings>) -> Option<&'a str> {
        let written = chosen.map_or(&self.terraform.state_name, |chosen| &chosen.state_name);
        written.as_deref()
    }

    /// The `own_state` of the chosen environment, or of a file without environments.
    pub fn own_state(&self, chosen: Option<&EnvironmentSettings>) -> bool {
        chosen.map_or(self.terraform.own_state, |chosen| chosen.own_state)
    }

    /// Returns the pattern that matches this name, unless an environment is declared with exactly
    /// that name.
    pub fn pattern_of(&self, name: &str) -> Option<(&String, &EnvironmentSettings)> {
        let fits = |pattern: &str| {
            let (start, end) = ends(pattern);
            let middle = name
                .strip_prefix(start)
                .and_then(|rest| rest.strip_suffix(end));
            middle.is_some_and(|middle| !middle.is_empty())
        };
        if self.environments.contains_key(name) {
            return None;
        }
        self.patterns.iter().find(|(pattern, _)| fits(pattern))
    }
}

impl EnvironmentSettings {
    /// Returns these settings with `name` in the place of each `${env}`.
    pub fn named(&self, name: &str) -> Self {
        let fill = |text: &String| text.replace(PLACEHOLDER, name);
        // Within a list or a table, a value's `$` has been doubled for Terraform.
        let value = |text: &String| fill(&text.replace("$${env}", PLACEHOLDER));
        let inputs = &self.inputs;
        let files = inputs
            .var_files
            .iter()
            .map(|file| file.display().to_string());
        let vars = inputs.vars.iter();
        Self {
            inputs: Inputs {
                var_files: files.map(|file| fill(&file).into()).collect(),
                vars: vars.map(|(key, text)| (key.clone(), value(text))).collect(),
                backend_config: inputs.backend_config.iter().map(fill).collect(),
            },
            workspace: self.workspace.as_ref().map(fill),
            state_name: self.state_name.as_ref().map(fill),
            ..self.clone()
        }
    }
}

/// Finds the environment's name in `text`. For example, the template `app-${env}` and the text
/// `app-prod` give `prod`.
pub fn name_in<'t>(template: &str, text: &'t str) -> Option<&'t str> {
    let count = template.matches(PLACEHOLDER).count();
    let fixed = template.len() - count * PLACEHOLDER.len();
    let length = text.len().checked_sub(fixed)?.checked_div(count)?;
    let name = text.get(template.find(PLACEHOLDER)?..)?.get(..length)?;
    (is_name(name) && template.replace(PLACEHOLDER, name) == text).then_some(name)
}

/// The rule is strict because the name is used for a folder, for CI jobs and for a state.
fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
        && name.len() <= 63
}

fn ends(pattern: &str) -> (&str, &str) {
    pattern.split_once('*').unwrap_or((pattern, ""))
}

fn overlap(one: &str, other: &str) -> bool {
    let (start, end) = ends(one);
    let (other_start, other_end) = ends(other);
    let starts_agree = start.starts_with(other_start) || other_start.starts_with(start);
    let ends_agree = end.ends_with(other_end) || other_end.ends_with(end);
    starts_agree && ends_agree
}

/// Validates the tables. Returns the declared environments first, and the patterns second.
pub fn read(
    source: &Source,
    written: BTreeMap<String, At<file::Environment>>,
) -> Checked<(ByName, ByName)> {
    let mut declared = ByName::new();
    let mut patterns = ByName::new();
    for (name, At { value: file, span }) in written {
        let fail =
            |message: String, hint: &str| Err(source.error(span.clone(), message).hint(hint));
        if !is_name(&name.replacen('*', "x", 1)) {
            let hint = if name.contains('*') {
                "a pattern is a name with one `*`, as in \"review-*\""
            } else {
                NAME_RULE
            };
            return fail(format!("`{name}` cannot name an environment"), hint);
        }
        if let Some(twin) = declared
            .keys()
            .find(|other| other.eq_ignore_ascii_case(&name))
        {
            let message = format!("environments `{twin}` and `{name}` differ only in case");
            return fail(message, "rename one: on macOS they share a folder");
        }
        let holds_name = state_settings(&file).any(|at| at.value.contains(PLACEHOLDER));
        let settings = settings(source, file)?;
        if !name.contains('*') {
            if settings.lifetime.is_some() {
                let message = format!("`{name}` is not a pattern, so it cannot have a `lifetime`");
                return fail(
                    message,
                    "only the environments of a pattern, such as \"review-*\", can expire",
                );
            }
            declared.insert(name.clone(), settings.named(&name));
            continue;
        }
        if let Some(other) = patterns.keys().find(|other| overlap(other, &name)) {
            let message = format!("the patterns `{other}` and `{name}` can match the same name");
            return fail(message, "give each pattern a different prefix");
        }
        if !holds_name {
            return fail(
                format!("all environments that match `{name}` would share one state"),
                "put ${env} into `workspace`, `backend_config` or `state_name`",
            );
        }
        patterns.insert(name, settings);
    }
    Ok((declared, patterns))
}

/// The settings that choose an environment's state.
fn state_settings(file: &file::Environment) -> impl Iterator<Item = &At<String>> {
    let backend_config = file.backend_config.0.iter();
    backend_config
        .chain(&file.workspace)
        .chain(&file.state_name)
}

fn settings(source: &Source, file: file::Environment) -> Checked<EnvironmentSettings> {
    for at in state_settings(&file) {
        refuse_placeholder(source, at, &at.value.replace(PLACEHOLDER, ""))?;
    }
    let lifetime = file.lifetime.as_ref().map(|at| lifetime(source, at));
    Ok(EnvironmentSettings {
        inputs: validate::inputs(source, &file.var_files, file.vars, &file.backend_config)?,
        workspace: optional_text(source, file.workspace.as_ref())?,
        state_name: state_name(source, file.state_name.as_ref())?,
        own_state: file.own_state,
        protected: file.protected,
        refuse_deletes: file.refuse_deletes,
        lifetime: lifetime.transpose()?,
    })
}

fn state_name(source: &Source, written: Option<&At<String>>) -> Checked<Option<String>> {
    if let Some(at) = written
        && (at.value.contains('/') || at.value.chars().count() > 255)
    {
        let message = "a state's name has no `/` and at most 255 characters";
        return Err(source.error(at.span.clone(), message));
    }
    optional_text(source, written)
}

/// The `state_name` under `[terraform]`.
pub fn shared_state_name(source: &Source, written: Option<&At<String>>) -> Checked<Option<String>> {
    if let Some(at) = written {
        refuse_placeholder(source, at, &at.value)?;
    }
    state_name(source, written)
}

/// Once there are environments, each has its own state, so `[terraform]` cannot speak of one.
pub fn refuse_shared_state_keys(source: &Source, file: &file::Terraform) -> Checked<()> {
    let message = |key| format!("`{key}` under [terraform] is for a file without environments");
    let error = if let Some(at) = &file.state_name {
        source.error(at.span.clone(), message("state_name"))
    } else if file.own_state {
        ConfigError::new(message("own_state"))
    } else {
        return Ok(());
    };
    Err(error.hint("move it to the [env.NAME] table of the environment that has this state"))
}

/// The settings of `[terraform]` are the same for all environments, so they have no `${env}`.
pub fn check_shared(source: &Source, backend_config: &Texts) -> Checked<()> {
    for at in &backend_config.0 {
        refuse_placeholder(source, at, &at.value)?;
    }
    Ok(())
}

/// Refuses a `${...}` that stagectl does not expand. Terraform would take it literally, and all
/// runs would share the one state of that name.
fn refuse_placeholder(source: &Source, at: &At<String>, text: &str) -> Checked<()> {
    let Some((_, rest)) = text.split_once("${") else {
        return Ok(());
    };
    let inner = rest.split('}').next().unwrap_or_default();
    let hint = match inner {
        "env" => "move this setting to the [env.NAME] tables".to_owned(),
        _ => format!(
            "write ${{env}} under a pattern such as [env.\"review-*\"], and let the shell fill \
             in the name: --env \"review-${{{inner}}}\""
        ),
    };
    let message = format!("`${{{inner}}}` is not expanded here");
    Err(source.error(at.span.clone(), message).hint(hint))
}

fn lifetime(source: &Source, at: &At<String>) -> Checked<Duration> {
    let written = text(source, at)?;
    let length = written
        .parse::<Span>()
        .ok()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|signed| Duration::try_from(signed).ok());
    length
        .filter(|length| length.as_secs() >= 60)
        .ok_or_else(|| {
            let message = format!("`{written}` is not a lifetime such as \"8h\", \"3d\" or \"2w\"");
            source.error(at.span.clone(), message)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::config::tests::{read, refusal};

    const REVIEW: &str = "[env.'review-*']\nworkspace = '${env}'\n";

    #[test]
    fn a_match_gets_its_name_everywhere_and_an_exact_name_wins() {
        let more = "vars = { a = 'x-${env}', b = ['${env}'], c = '${other}' }\nlifetime = '3d'\n\
                    backend_config = 'key=${env}'\n[env.review-main]\nstate_name = 's-${env}'";
        let config = read(format!("{REVIEW}{more}")).unwrap();
        let chosen = |name| config.environment(Some(name)).map(Option::unwrap);
        let review = chosen("review-7").unwrap();
        assert_eq!(review.workspace.unwrap(), "review-7");
        assert_eq!(review.inputs.backend_config, ["key=review-7"]);
        let values = Vec::from_iter(review.inputs.vars.into_values());
        assert_eq!(values, ["x-review-7", "[\"review-7\"]", "${other}"]);
        assert_eq!(review.lifetime, Some(Duration::from_hours(72)));
        let exact = chosen("review-main").unwrap();
        assert_eq!(exact.workspace, None);
        assert_eq!(exact.state_name.unwrap(), "s-review-main");
        for name in ["review-", "review-*", "review-../a", "review-MAIN", "rev"] {
            assert!(chosen(name).is_err(), "{name}");
        }
        assert!(read(REVIEW).unwrap().environment(None).is_err());
    }

    #[test]
    fn what_could_make_two_environments_share_a_state_is_refused() {
        let beside = |other: &str| format!("{REVIEW}[env.'{other}']\nworkspace = '${{env}}'");
        for (text, expected) in [
            ("[env.'r-*']\nvars = { a = '${env}' }", "share one state"),
            (&beside("review-a*"), "can match the same name"),
            (&beside("*-eu"), "can match the same name"),
            (&beside("a*b*"), "one `*`"),
            ("[env.a]\nworkspace = 'mr-${IID}'", "\"review-${IID}\""),
            ("[env.a]\nstate_name = '${env}${'", "not expanded"),
            ("[env.a]\nbackend_config = 'key=${ENV}'", "not expanded"),
            ("[terraform]\nbackend_config = 'k=${env}'", "move this"),
            ("[terraform]\nstate_name = '${env}'", "move this"),
            ("[terraform]\nstate_name = 'a/b'", "has no `/`"),
            (
                "[terraform]\nstate_name = 's'\n[env.a]",
                "without environments",
            ),
            (
                "[terraform]\nown_state = true\n[env.a]",
                "without environments",
            ),
            ("[env.a]\nlifetime = '3d'", "not a pattern"),
            (&format!("{REVIEW}lifetime = '3'"), "not a lifetime"),
            (&format!("{REVIEW}lifetime = '-3d'"), "not a lifetime"),
        ] {
            let said = refusal(text);
            assert!(said.contains(expected), "{text}: {said}");
        }
        read(beside("demo-*")).unwrap();
    }

    #[test]
    fn an_environments_name_is_recovered_from_a_filled_template() {
        for (template, text, name) in [
            ("${env}", "r-1", Some("r-1")),
            ("a-${env}-${env}.x", "a-r1-r1.x", Some("r1")),
            ("a-${env}-${env}", "a-r1-r2", None),
            ("a-${env}", "b-r1", None),
            ("a-${env}", "é", None),
            ("fixed", "fixed", None),
        ] {
            assert_eq!(name_in(template, text), name, "{template} {text}");
        }
    }
}
