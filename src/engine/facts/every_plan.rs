//! Tells the changes that are in every plan from those that an apply would settle.

use std::collections::{BTreeMap, BTreeSet};

use super::answers::{self, Comparison, Reading};
use super::repeats;
use crate::engine::approval::values::{Exemptions, Horizon, is_known, only_unsettled};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::{Edited, Edits, OUTPUT_VALUE};
use crate::model::some_of;
use crate::model::state::State;
use crate::project::workspace::Sought;
use crate::project::{Project, is_local_file};

/// Why each of these resources changes in every plan.
pub type Reasons = BTreeMap<InstanceAddress, String>;

/// The data sources that may either look a value up or make one up.
fn possible_lookups(project: &Project) -> Blocks {
    let mut sources = answers::sources(project);
    sources.retain(|source| !project.catalog.issues_credentials(&source.resource));
    sources
}

/// The `external` programs and `http` addresses that these resources read. Only a second reading
/// tells whether such a one makes up its answer, or has looked up a secret that was rotated.
pub fn doubtful_sources(project: &Project, reasons: &Reasons) -> Blocks {
    let mut sources = possible_lookups(project);
    sources.retain(|source| {
        let is_read_by = |address: &InstanceAddress| {
            let sought = Sought {
                blocks: [source.clone()].into(),
                ..Sought::default()
            };
            !project
                .workspace
                .parts_using(&address.block(), sought)
                .is_empty()
        };
        reasons.keys().any(is_read_by)
    });
    sources
}

/// The sources whose answer was not seen to change between two readings. A reading that fails
/// gives no answer, or leaves the one that the state has `stored`, and so excuses nothing.
pub fn steady_among(
    mut sources: Blocks,
    stored: &Reading,
    first: &Reading,
    mut second: Reading,
) -> Blocks {
    second.retain(|address, answer| stored.get(address) != Some(&*answer));
    let comparison = Comparison::of(first, &second);
    sources.retain(|source| !comparison.compared.contains(source) || comparison.is_steady(source));
    sources
}

/// `steady` are the data sources that are taken to repeat their answers.
pub fn find(
    project: &Project,
    state: &State,
    changes: &[Change],
    planned: &Edits,
    steady: &Blocks,
) -> Reasons {
    judge(project, state, changes, planned, steady).0
}

/// The resources that every plan replaces, whatever else changes in them this time.
pub fn always_replaced(
    project: &Project,
    state: &State,
    changes: &[Change],
    planned: &Edits,
) -> BTreeSet<InstanceAddress> {
    // There is no second reading here, so a new answer is taken for a rotated secret.
    judge(project, state, changes, planned, &possible_lookups(project)).1
}

fn judge(
    project: &Project,
    state: &State,
    changes: &[Change],
    planned: &Edits,
    steady: &Blocks,
) -> (Reasons, BTreeSet<InstanceAddress>) {
    let workspace = &project.workspace;
    let mut ordered = Vec::new();
    for change in changes.iter().filter(|change| change.address.is_managed()) {
        let block = change.address.block();
        let mut ancestors = workspace.with_ancestors([&block]);
        ancestors.remove(&block);
        ordered.push((change, ancestors));
    }
    // A block has more ancestors than any of its ancestors, so those are judged first.
    ordered.sort_by_key(|(_, ancestors)| ancestors.len());

    let mut judge = Judge {
        project,
        state,
        planned,
        steady,
        exemptions: Exemptions::new(project, Horizon::AnotherJob),
        recurring: Blocks::new(),
        counted: Blocks::new(),
        replaced: BTreeSet::new(),
    };
    let mut reasons = Reasons::new();
    for (change, ancestors) in ordered {
        if change.action == Action::Replace && judge.is_always_replaced(change, &ancestors) {
            judge.replaced.insert(change.address.clone());
        }
        if let Some(reason) = judge.reason(change, &ancestors) {
            judge.recurring.insert(change.address.block());
            reasons.insert(change.address.clone(), reason);
        } else {
            judge.counted.insert(change.address.block());
        }
    }
    (reasons, judge.replaced)
}

struct Judge<'a> {
    project: &'a Project,
    state: &'a State,
    planned: &'a Edits,
    steady: &'a Blocks,
    exemptions: Exemptions<'a>,
    /// The blocks so far that have a change which is in every plan.
    recurring: Blocks,
    /// The blocks so far that have any other change.
    counted: Blocks,
    /// The resources so far that every plan replaces.
    replaced: BTreeSet<InstanceAddress>,
}

impl Judge<'_> {
    fn reason(&mut self, change: &Change, ancestors: &Blocks) -> Option<String> {
        let address = &change.address;
        let block = address.block();
        let stored = self.state.stored_for(change)?;
        if stored.tainted || change.moved_from.is_some() {
            return None;
        }
        match change.action {
            Action::Create if is_local_file(&block) => {
                return Some("this checkout does not have that file".to_owned());
            }
            Action::Update | Action::Replace => {}
            _ => return None,
        }
        let edit = self.planned.get(&Edited::Resource(address.clone()))?;
        let fresh = repeats::fresh_parts_despite(self.project, &block, self.steady);
        let unsettled = only_unsettled(address, edit, &fresh, &mut self.exemptions)?;
        let mut causes = Vec::new();
        for (attribute, reason) in &unsettled.attributes {
            causes.push(format!("{attribute} ({reason})"));
        }
        if !causes.is_empty() {
            return Some(causes.join(", "));
        }

        let sources = self.followed(change, ancestors, unsettled.has_unknown_argument)?;
        Some(format!("it follows {}", some_of(&sources)))
    }

    /// The ancestors that change in every plan, if nothing else can be the cause of this change.
    fn followed(&self, change: &Change, ancestors: &Blocks, is_unknown: bool) -> Option<Blocks> {
        let resource = self
            .project
            .workspace
            .resources
            .get(&change.address.block())?;
        let triggers = &resource.replace_triggered_by;
        let is_triggered =
            change.action == Action::Replace && !triggers.is_disjoint(&self.recurring);
        let sources = ancestors & &self.recurring;
        let follows_them = (is_triggered || is_unknown) && !sources.is_empty();
        (follows_them && ancestors.is_disjoint(&self.counted)).then_some(sources)
    }

    /// Only what forces the replacement counts. A `timestamp()` in another argument does not.
    fn is_always_replaced(&mut self, change: &Change, ancestors: &Blocks) -> bool {
        let project = self.project;
        let address = &change.address;
        let block = address.block();
        let edit = self.planned.get(&Edited::Resource(address.clone()));
        let (Some(edit), Some(resource)) = (edit, project.workspace.resources.get(&block)) else {
            return false;
        };
        let replaced = Blocks::from_iter(self.replaced.iter().map(InstanceAddress::block));
        let triggers = &resource.replace_triggered_by;
        // A trigger may name an attribute that stays, so nothing else may explain the replacement.
        let follows_update = edit.replace_paths.is_empty()
            && !triggers.is_disjoint(&self.recurring)
            && triggers.is_disjoint(&self.counted);
        if follows_update || !triggers.is_disjoint(&replaced) {
            return true;
        }

        let paths = edit.replace_paths.iter();
        let forcing = Vec::from_iter(paths.filter_map(|path| path.first()?.as_str()));
        let mut unknown = forcing.clone();
        unknown.retain(|name| !is_known(edit, name));
        let fresh = repeats::fresh_parts_despite(project, &block, self.steady);
        let sought = Sought {
            computed_by: replaced,
            ..Sought::default()
        };
        let readers = project.workspace.parts_using(&block, sought);
        for name in &unknown {
            let is_in_argument =
                |path: &Vec<String>| path.first().is_some_and(|first| first == name);
            if fresh.is_from_function(&[name]) || readers.iter().any(is_in_argument) {
                return true;
            }
        }

        let Some(unsettled) = only_unsettled(address, edit, &fresh, &mut self.exemptions) else {
            return false;
        };
        let is_unsettled = |name: &&str| unsettled.attributes.contains_key(*name);
        forcing.iter().any(is_unsettled)
            || self
                .followed(change, ancestors, !unknown.is_empty())
                .is_some()
    }
}

/// The outputs that the code has added, removed or given another value. The new value of one that
/// reads a resource or a data source does not count, since any refresh may change that.
pub fn pending_outputs(project: &Project, planned: &Edits) -> Vec<String> {
    let unsteady = repeats::unsteady_outputs(project);
    let mut exemptions = Exemptions::new(project, Horizon::AnotherJob);
    let mut names = Vec::new();
    for (edited, edit) in planned {
        let Edited::Output(name) = edited else {
            continue;
        };
        let is_unknown = edit.after_unknown[OUTPUT_VALUE] == true;
        let is_changed = is_unknown || edit.before[OUTPUT_VALUE] != edit.after[OUTPUT_VALUE];
        let may_differ = unsteady.contains(name) || !exemptions.of(edited).parts.is_empty();
        if is_changed && (edit.is_new() || !may_differ) {
            names.push(name.clone());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::tests::decisions::Case;
    use crate::model::edits::Edit;

    const CODE: &str = r#"
        data "aws_ecr_authorization_token" "registry" {}
        data "aws_caller_identity" "me" {}
        resource "aws_instance" "web" {
          size     = "small"
          password = data.aws_ecr_authorization_token.registry.password
          tags     = { at = timestamp(), by = data.aws_caller_identity.me.arn, team = "a" }
          rule {
            value = data.aws_ecr_authorization_token.registry.password
          }
        }
        resource "aws_eip" "address" {
          instance = aws_instance.web.id
        }
    "#;

    /// `"?"` in `after` stands for an unknown value.
    fn edit(before: &Value, after: &Value) -> Edit {
        fn marks(value: &Value) -> Value {
            match value.as_object() {
                Some(members) => members.iter().map(|(k, v)| (k.clone(), marks(v))).collect(),
                None => (value == "?").into(),
            }
        }
        Edit {
            before: before.clone(),
            after: after.clone(),
            after_unknown: marks(after),
            ..Edit::default()
        }
    }

    #[test]
    fn a_change_is_in_every_plan_only_if_an_apply_would_settle_no_part_of_it() {
        let case = Case::new(CODE, "");
        let facts = case.facts();
        let rules = |one: &str, other: &str| json!([{"value": one}, {"value": other}]);
        let tags = |at: &str, by: &str, team: &str| json!({"at": at, "by": by, "team": team});
        let before = json!({
            "id": "1", "size": "small", "password": "old", "version": "1", "rule": rules("a b", "old"),
            "tags": tags("then", "ci", "a"), "tags_all": tags("then", "ci", "a"),
        });
        let other_caller = tags("then", "me", "a");
        for (changed, expected) in [
            (json!({"password": "\0", "id": "?"}), true),
            (json!({"tags": tags("?", "ci", "a")}), true),
            (
                json!({"tags": other_caller, "tags_all": other_caller}),
                true,
            ),
            (json!({"rule": rules("\0", "a b")}), true),
            (json!({"rule": rules("\0", "a c")}), false),
            (json!({"tags": tags("?", "ci", "b")}), false),
            (json!({"password": "\0", "size": "large"}), false),
            (json!({"password": "\0", "version": "2"}), false),
            (json!({"id": "?"}), false),
        ] {
            let mut after = before.clone();
            for (name, value) in changed.as_object().unwrap() {
                after[name] = value.clone();
            }
            for sketch in ["~address ~web", "~address ±web"] {
                let changes = case.changes(sketch);
                let mut web = edit(&before, &after);
                if changes[1].action == Action::Replace {
                    web.replaced = web.before.take();
                }
                let follower = edit(&json!({"instance": "1"}), &json!({"instance": "?"}));
                let planned = Edits::from([
                    (Edited::Resource(changes[0].address.clone()), follower),
                    (Edited::Resource(changes[1].address.clone()), web),
                ]);
                let reasons = find(
                    facts.project,
                    facts.state,
                    &changes,
                    &planned,
                    &Blocks::new(),
                );
                let count = if expected { 2 } else { 0 };
                assert_eq!(reasons.len(), count, "{sketch} {changed}: {reasons:?}");
            }
        }
    }

    const LOOKUP: &str = r#"
        data "external" "login" {}
        data "http" "secret" { request_headers = { Token = data.external.login.result.token } }
        resource "terraform_data" "script" { triggers_replace = data.http.secret.response_body }
    "#;

    fn blocks(addresses: &str) -> Blocks {
        let block = |text: &str| text.parse::<InstanceAddress>().unwrap().block();
        addresses.split_whitespace().map(block).collect()
    }

    /// The plan in which a new secret replaces the script.
    fn rotation(case: &Case) -> (Vec<Change>, Edits) {
        let changes = case.changes("±script");
        let trigger = |value: &str| json!({"triggers_replace": value});
        let mut script = edit(&trigger("old"), &trigger("\0"));
        script.replaced = script.before.take();
        script.replace_paths = vec![vec![json!("triggers_replace")]];
        let planned = Edits::from([(Edited::Resource(changes[0].address.clone()), script)]);
        (changes, planned)
    }

    #[test]
    fn a_steady_lookup_is_not_excused_by_the_token_with_which_it_logs_in() {
        let case = Case::new(LOOKUP, "");
        let facts = case.facts();
        let (changes, planned) = rotation(&case);
        for (steady, count) in [("", 1), ("data.external.login", 1), ("data.http.secret", 0)] {
            let steady = blocks(steady);
            let reasons = find(facts.project, facts.state, &changes, &planned, &steady);
            assert_eq!(reasons.len(), count, "{steady:?}");
        }
    }

    #[test]
    fn a_new_answer_replaces_a_script_in_every_plan_only_if_it_is_known_to_differ() {
        let excused = "[catalog]\nanswers_may_differ = ['data.http.secret']";
        for (config, count) in [("", 0), (excused, 1)] {
            let case = Case::new(LOOKUP, config);
            let facts = case.facts();
            let (changes, planned) = rotation(&case);
            let replaced = always_replaced(facts.project, facts.state, &changes, &planned);
            assert_eq!(replaced.len(), count, "{config}");
        }
    }

    #[test]
    fn only_an_answer_that_was_seen_to_change_is_not_steady() {
        let source = "data.external.a";
        let reading = |digest: Option<u64>| {
            let mut reading = Reading::new();
            if let Some(digest) = digest {
                let members = BTreeMap::from([(vec!["result".to_owned()], digest)]);
                reading.insert(source.parse().unwrap(), members);
            }
            reading
        };
        let (stored, first) = (reading(Some(1)), reading(Some(2)));
        for (case, second, is_steady) in [
            ("rotated", Some(2), true),
            ("made up", Some(3), false),
            ("failed, with no answer", None, true),
            ("failed, with the stored answer", Some(1), true),
        ] {
            let steady = steady_among(blocks(source), &stored, &first, reading(second));
            assert_eq!(steady == blocks(source), is_steady, "{case}");
        }
    }

    #[test]
    fn a_script_whose_trigger_every_plan_updates_is_always_replaced_whatever_it_depends_on() {
        const SCRIPT: &str = r#"
            resource "aws_instance" "web" {}
            resource "terraform_data" "always" { input = timestamp() }
            resource "terraform_data" "script" {
              depends_on = [aws_instance.web, terraform_data.always]
              lifecycle { replace_triggered_by = [TRIGGERS] }
            }
        "#;
        for (triggers, expected) in [
            ("terraform_data.always", true),
            ("aws_instance.web", false),
            ("terraform_data.always.id, aws_instance.web", false),
        ] {
            let case = Case::new(&SCRIPT.replace("TRIGGERS", triggers), "");
            let facts = case.facts();
            let changes = case.changes("~web ~always ±script");
            let always = edit(&json!({"input": "then"}), &json!({"input": "?"}));
            let mut script = edit(&json!({"id": "1"}), &json!({"id": "?"}));
            script.replaced = script.before.take();
            let planned = Edits::from([
                (Edited::Resource(changes[1].address.clone()), always),
                (Edited::Resource(changes[2].address.clone()), script),
            ]);
            let found = always_replaced(facts.project, facts.state, &changes, &planned);
            assert_eq!(found.contains(&changes[2].address), expected, "{triggers}");
        }
    }
}
