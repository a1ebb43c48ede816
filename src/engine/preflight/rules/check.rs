//! One check of one resource: what it asks, and what the answers mean.

use serde_json::{Map, Value};

use super::sold;
use super::values::{at, find, texts};
use crate::model::address::{Blocks, ProviderAddress, ResourceAddress};
use crate::model::planned::{Planned, has_gap};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cloud::{Answer, Question};
use crate::ports::terraform::Plan;
use crate::project::Project;
use crate::project::catalog::checks::{CHECKS, Lookup, Rule, Test, blank};

pub const NOT_KNOWN: &str = "a value is sensitive, or not known before the apply";

pub type Ask<'a> = &'a mut dyn FnMut(Question) -> Answer;

pub struct Check<'c> {
    pub project: &'c Project,
    pub plan: &'c Plan,
    pub planned: &'c Planned,
    pub rule: &'static Rule,
    pub resource: &'c Instance,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Yes,
    /// With the reason.
    Skipped(String),
    No(No),
}

#[derive(Debug, PartialEq)]
pub struct No {
    pub finding: String,
    /// What would work.
    pub advice: Vec<String>,
    /// If the answer is right, the resource cannot be created.
    pub is_certain: bool,
}

impl Check<'_> {
    pub fn provider(&self) -> &ProviderAddress {
        &self.project.workspace.resources[&self.resource.address.block()].provider
    }

    pub fn applies(&self) -> bool {
        self.is_set(&self.rule.value)
    }

    /// No question depends on the answer to another, so that one call asks them all.
    pub fn questions(&self) -> Vec<Question> {
        let mut questions = Vec::new();
        self.verdict(&mut |question| {
            questions.push(question);
            Err(String::new())
        });
        questions
    }

    pub fn verdict(&self, ask: Ask<'_>) -> Verdict {
        self.judge(ask).unwrap_or_else(Verdict::Skipped)
    }

    fn judge(&self, ask: Ask<'_>) -> Result<Verdict, String> {
        let lookup = |name: &String| &CHECKS.lookups[name];
        match &self.rule.test {
            Test::Sold(sold) => sold::judge(self, sold, &self.values()?, ask),
            Test::Exists(name) => self.exists(lookup(name), &self.values()?.concat(), ask),
            Test::Free(name) => self.is_free(lookup(name), &self.values()?.concat(), ask),
            Test::Version(name) => self.is_offered(lookup(name), &self.values()?.concat(), ask),
            Test::AnyOf(places) if places.iter().any(|it| self.is_set(it)) => Ok(Verdict::Yes),
            Test::AnyOf(places) => Ok(no(
                format!("it has no {}", self.rule.what),
                format!("set one of {}", places.join(", ").replace('/', "")),
            )),
        }
    }

    /// What the check is about, if the cloud can be asked about it.
    fn values(&self) -> Result<Vec<String>, String> {
        let values = self.known(&self.rule.value)?;
        let mut unlisted = self.rule.unlisted.iter();
        if self.rule.unless.iter().any(|place| self.is_set(place))
            || unlisted.any(|pattern| values.iter().any(|it| pattern.is_match(it)))
        {
            return Err(format!(
                "the cloud has no list for such a {}",
                self.rule.what
            ));
        }
        // It would be configured from the old values, which may lead to another account.
        let is_input = |block| self.project.inputs(self.provider()).any(|it| *it == block);
        match self
            .plan
            .changes
            .iter()
            .any(|change| is_input(change.address.block()))
        {
            true => Err(format!(
                "provider {} is configured from what this run changes",
                self.provider()
            )),
            false => Ok(values),
        }
    }

    fn exists(&self, lookup: &Lookup, name: &str, ask: Ask<'_>) -> Result<Verdict, String> {
        let mut makers = Blocks::new();
        for instance in self.planned.after.managed() {
            let Some(places) = lookup.made_by.get(&instance.address.resource.r#type) else {
                continue;
            };
            let names = places.iter().map(|place| at(&instance.attributes, place));
            match texts(&names.filter(|it| !has_gap(it)).collect()) {
                names if names.iter().any(|it| it == name) => return Ok(Verdict::Yes),
                names if names.is_empty() => return Err(NOT_KNOWN.to_owned()),
                _ => makers.insert(instance.address.block()),
            };
        }
        let is_unplanned = |block: &ResourceAddress| {
            lookup.made_by.contains_key(&block.resource.r#type)
                && block.is_managed()
                && !makers.contains(block)
        };
        if !self.plan.errors.is_empty() && self.project.workspace.resources.keys().any(is_unplanned)
        {
            return Err(NOT_KNOWN.to_owned());
        }
        let listed = self.list(lookup, name, ask)?.0;
        let what = &self.rule.what;
        if listed.iter().any(|it| it == name) {
            return Ok(Verdict::Yes);
        }
        let advice = match listed.is_empty() {
            true => format!("create the {what} {name} in this region, or name another"),
            false => format!("create it, or name one of: {}", some_of(listed)),
        };
        Ok(no(format!("there is no {what} {name}"), advice))
    }

    fn is_free(&self, lookup: &Lookup, name: &str, ask: Ask<'_>) -> Result<Verdict, String> {
        let address = &self.resource.address;
        let frees = |old: &Instance| {
            let old_name = at(&old.attributes, &self.rule.value);
            old.address.resource.r#type == address.resource.r#type
                && (has_gap(&old_name) || texts(&old_name).concat().eq_ignore_ascii_case(name))
        };
        if self.planned.deleted.iter().any(frees) {
            return Ok(Verdict::Yes);
        }
        let (listed, answer) = self.list(lookup, name, ask)?;
        if !listed.iter().any(|it| it == name) {
            return Ok(Verdict::Yes);
        }
        let id = lookup
            .id
            .as_ref()
            .map_or(name.into(), |place| at(&answer, place));
        Ok(no(
            format!("the {} {name} is taken", self.rule.what),
            format!(
                "choose another name, or delete what has it, or, if that is this workspace's, \
                 take it over:\nimport {{\n  to = {address}\n  id = {id}\n}}"
            ),
        ))
    }

    fn is_offered(&self, lookup: &Lookup, version: &str, ask: Ask<'_>) -> Result<Verdict, String> {
        let listed = self.list(lookup, version, ask)?.0;
        // `1.3` is not the start of `1.31.2`.
        let fits = |offered: &String| {
            let rest = offered.strip_prefix(version.trim_end_matches('.'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
        };
        match listed.iter().any(fits) {
            true => Ok(Verdict::Yes),
            false if listed.is_empty() => Err(format!("{} lists nothing", lookup.source)),
            false => Ok(no(
                format!("version {version} is not offered in its location"),
                format!("offered there: {}", some_of(listed)),
            )),
        }
    }

    fn is_set(&self, place: &str) -> bool {
        !texts(&at(&self.resource.attributes, place)).is_empty()
    }

    pub fn known(&self, place: &str) -> Result<Vec<String>, String> {
        match at(&self.resource.attributes, place) {
            value if has_gap(&value) => Err(NOT_KNOWN.to_owned()),
            value => Ok(texts(&value)),
        }
    }

    /// `subject` is the value, zone or subnet that is being checked.
    pub fn question(&self, lookup: &Lookup, subject: &str) -> Result<Question, String> {
        let fill = |argument: &Value| match blank(argument) {
            Some(place) if place.starts_with('/') => at(&self.resource.attributes, place),
            Some(_) => subject.into(),
            None => argument.clone(),
        };
        let mut arguments = Map::new();
        for (name, argument) in &lookup.arguments {
            let value = match argument {
                Value::Array(items) => items.iter().map(fill).collect(),
                one => fill(one),
            };
            if has_gap(&value) {
                return Err(NOT_KNOWN.to_owned());
            }
            arguments.extend((!texts(&value).is_empty()).then(|| (name.clone(), value)));
        }
        Ok(Question {
            data_source: lookup.source.clone(),
            arguments: arguments.into(),
        })
    }

    /// The values that the cloud lists, and its whole answer.
    pub fn list(
        &self,
        lookup: &Lookup,
        subject: &str,
        ask: Ask<'_>,
    ) -> Result<(Vec<String>, Value), String> {
        let answer = match ask(self.question(lookup, subject)?) {
            Err(error) if lookup.absent.iter().any(|words| error.contains(words)) => {
                return Ok((Vec::new(), Value::Null));
            }
            answer => answer?,
        };
        let listed = lookup.listed.iter().map(|place| find(&answer, place));
        let listed = listed.collect::<Option<Value>>();
        Ok((texts(&listed.ok_or_else(|| unreadable(lookup))?), answer))
    }
}

pub fn unreadable(lookup: &Lookup) -> String {
    format!("the answer of {} has an unknown form", lookup.source)
}

fn no(finding: String, advice: String) -> Verdict {
    Verdict::No(No {
        finding,
        advice: vec![advice],
        is_certain: true,
    })
}
