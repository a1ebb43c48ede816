//! Routes and schedules for one small workspace. A survey is written as `+name ~name -name
//! ±name`, for create, update, delete and replace; `>name` is a move, `!name` a forgetting, and
//! `?name` a block that it could not plan.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::Survey;
use super::itinerary::Itinerary;
use super::route::{Route, choose};
use super::schedule::legs;
use crate::catalog::Catalog;
use crate::engine::Project;
use crate::engine::order::Order;
use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::model::change::{Action, Change};
use crate::model::state::{Instance, State};
use crate::ports::terraform::Plan;
use crate::workspace::from_files;
use crate::{config, split};

/// Its steps: `vpc subnet`, then the other cloud resources, then `app watcher`.
const CONFIGURATION: &str = r#"
resource "aws_vpc" "vpc" {}
resource "aws_subnet" "subnet" { vpc = aws_vpc.vpc.id }
resource "aws_eks_cluster" "eks" { subnet = aws_subnet.subnet.id }
resource "aws_iam_role" "role" {}
resource "aws_iam_policy" "policy" {
  lifecycle { create_before_destroy = true }
}
resource "aws_kms_key" "key" {}
resource "aws_eks_access_entry" "grant" {}
data "aws_eks_cluster_auth" "token" { depends_on = [aws_eks_access_entry.grant] }
provider "helm" {
  kubernetes = {
    host  = aws_eks_cluster.eks.endpoint
    token = data.aws_eks_cluster_auth.token.token
  }
}
resource "azurerm_role_assignment" "binding" {}
resource "helm_release" "app" {
  values     = [aws_iam_role.role.arn, aws_iam_policy.policy.arn]
  depends_on = [azurerm_role_assignment.binding]
}
resource "helm_release" "watcher" {
  lifecycle { replace_triggered_by = [aws_kms_key.key] }
}
"#;

/// Resources that the state still holds.
const DELETED_FROM_THE_CODE: &str = r#"
resource "aws_iam_role" "old_role" {}
resource "helm_release" "old_app" { values = [aws_iam_role.old_role.arn] }
"#;

struct Case {
    project: Project,
    state: State,
    survey: Survey,
}

impl Case {
    fn new(sketch: &str) -> Self {
        let mut files = vec![("main.tf", CONFIGURATION)];
        let workspace = from_files(&files);
        if sketch.contains("old_") {
            files.push(("old.tf", DELETED_FROM_THE_CODE));
        }
        let applied = from_files(&files);
        let address =
            |block: &ResourceAddress| -> InstanceAddress { block.to_string().parse().unwrap() };
        let instances = applied.resources.iter().map(|(block, resource)| Instance {
            address: address(block),
            provider: resource.provider.clone(),
            dependencies: (applied.with_ancestors(&resource.parents).into_iter())
                .map(Arc::new)
                .collect(),
            tainted: false,
            deposed: false,
            create_before_destroy: resource.create_before_destroy,
            attributes: serde_json::Value::Null,
        });

        let mut survey = Survey {
            plan: Plan {
                invocations: Vec::new(),
                file: "survey".into(),
                took: Default::default(),
                made: tokio::time::Instant::now(),
                based_on: None,
                has_changes: !sketch.is_empty(),
                changes: Vec::new(),
                vanished: [].into(),
                errors: Vec::new(),
            },
            unplanned: [].into(),
            doubt: None,
        };
        for word in sketch.split_whitespace().filter(|word| *word != "output") {
            let mut letters = word.chars();
            let (sign, name) = (letters.next().unwrap(), letters.as_str());
            let mut blocks = applied.resources.keys();
            let block = blocks.find(|block| block.resource.name == name).unwrap();
            let action = match sign {
                '+' => Action::Create,
                '~' => Action::Update,
                '-' => Action::Delete,
                '±' => Action::Replace,
                '>' => Action::Move,
                '!' => Action::Forget,
                _ => {
                    survey.unplanned.insert(block.clone());
                    continue;
                }
            };
            survey.plan.changes.push(Change {
                address: address(block),
                action,
                moved_from: None,
                importing: false,
            });
        }

        let catalog = Catalog::default();
        Self {
            state: State {
                instances: instances.collect(),
                ..State::default()
            },
            project: Project {
                config: config::load(Path::new("/no/such/folder"), None).unwrap(),
                split: split::split(&workspace, &catalog, &[]).unwrap(),
                workspace,
                catalog,
            },
            survey,
        }
    }

    fn order(&self) -> Order<'_> {
        Order::new(&self.project.workspace, &self.project.split)
    }

    fn route(&self, cut_short: bool) -> Route {
        let positions = self.order().positions(&self.state, &self.project.catalog);
        choose(
            &self.project,
            &self.state,
            &self.survey,
            &positions,
            cut_short,
        )
    }

    /// Each leg with the survey's blocks that it is the first to allow, and `*` if untargeted.
    fn schedule(&self, through: Option<usize>) -> String {
        let Self {
            project,
            state,
            survey,
        } = self;
        let changed = survey.changes().map(|change| change.address.block());
        let mut left: Vec<_> = changed.chain(survey.unplanned.iter().cloned()).collect();
        let legs = legs(project, &self.order(), state, Some(survey), through);
        let sketches = legs.iter().map(|leg| {
            let own = left.extract_if(.., |block| leg.allowed.contains(block));
            let mut names: Vec<_> = own.map(|block| block.resource.name).collect();
            names.extend(leg.wanted.is_none().then(|| "*".to_owned()));
            match names.is_empty() {
                true => ".".to_owned(),
                false => names.join(" "),
            }
        });
        sketches.collect::<Vec<_>>().join(" | ")
    }
}

#[test]
fn the_survey_decides_the_route() {
    let at_once = |first, last| Route::AtOnce { first, last };
    for (survey, route) in [
        ("", Route::Nothing),
        ("output", at_once(2, 2)),
        ("~app +watcher", at_once(2, 2)),
        ("~eks ~role", at_once(1, 1)),
        (">vpc ~app", at_once(2, 2)),
        ("-old_role -old_app", at_once(0, 2)),
        ("~vpc ±policy ~app", at_once(0, 2)),
        ("~vpc ~app", Route::Walk),
        ("+role +app", Route::Walk),
        ("~eks -old_role -old_app", Route::Walk),
        ("~role ?app", Route::Walk),
    ] {
        assert_eq!(Case::new(survey).route(false), route, "{survey}");
    }
}

#[test]
fn a_build_that_left_something_tainted_goes_on_step_by_step() {
    let mut case = Case::new("±role +app");
    assert_eq!(case.route(false), Route::AtOnce { first: 1, last: 2 });
    for instance in &mut case.state.instances {
        instance.tainted = instance.address.resource.name == "role";
    }
    assert_eq!(case.route(false), Route::Walk);
    assert_eq!(case.schedule(None), "role | app *");
}

#[test]
fn a_run_that_is_cut_short_never_applies_the_survey() {
    assert_eq!(Case::new("~vpc").route(true), Route::Walk);
    assert_eq!(Case::new("").route(true), Route::Nothing);
}

#[test]
fn only_a_complete_survey_lets_a_step_be_skipped() {
    for (survey, schedule) in [
        ("~vpc ~app", "vpc | app *"),
        ("~vpc ~eks", "vpc | eks | *"),
        (">vpc ~eks ~app", "vpc eks | app *"),
        ("~eks ?app", ". | eks | app *"),
    ] {
        assert_eq!(Case::new(survey).schedule(None), schedule, "{survey}");
    }
}

#[test]
fn a_change_is_put_off_to_the_step_that_it_is_tied_to() {
    for (survey, schedule) in [
        ("~eks -old_role -old_app", "eks | old_role old_app *"),
        ("~eks ±role ±app", "eks | role app *"),
        ("~eks ±policy ~app", "eks | policy app *"),
        ("~eks ~key ±watcher", "eks | key watcher *"),
        ("~eks ~role -app", "eks | role app *"),
        // Terraform itself deletes this role before it updates the release.
        ("~eks ±role ~app", "eks role | app *"),
        ("~eks !old_role -old_app", "old_role | eks | old_app *"),
    ] {
        assert_eq!(Case::new(survey).schedule(None), schedule, "{survey}");
    }
}

#[test]
fn an_object_that_could_not_be_planned_may_yet_need_what_is_deleted() {
    for (survey, schedule) in [
        ("~eks -old_role ?old_app", ". | eks | old_role old_app *"),
        ("~eks -role ?app", ". | eks | role app *"),
        ("~eks ±policy ?app", ". | eks | policy app *"),
        ("~eks ~key ?watcher", ". | eks | key watcher *"),
        ("-eks ?app", ". | . | eks app *"),
        // It cannot be planned until its provider can be configured.
        ("±grant ?app", ". | grant | app *"),
        ("±grant ?old_app", ". | grant | old_app *"),
        ("±binding ?app", ". | binding | app *"),
    ] {
        assert_eq!(Case::new(survey).schedule(None), schedule, "{survey}");
    }
}

#[test]
fn a_new_cluster_comes_after_its_network_and_before_its_objects() {
    for (survey, schedule) in [
        ("±eks ?app ?watcher", ". | eks | app watcher *"),
        ("±subnet ±eks ?app", ". | subnet eks | app *"),
    ] {
        assert_eq!(Case::new(survey).schedule(None), schedule, "{survey}");
    }
}

#[test]
fn a_run_that_is_cut_short_has_no_untargeted_leg_and_leaves_what_was_put_off() {
    let case = Case::new("~vpc ~eks -old_role -old_app");
    assert_eq!(case.schedule(Some(1)), "vpc | eks");
}

#[test]
fn a_stage_is_owed_what_was_put_off_unless_the_run_ends_before() {
    for (survey, through, owed, left_out) in [
        ("~eks ±policy ~app", None, true, 0),
        ("~eks ±policy ~app", Some(1), false, 2),
        ("~eks ~app", Some(1), false, 1),
        // No wait can be for something that is deleted.
        ("~eks -role -app", None, false, 0),
    ] {
        let case = Case::new(survey);
        let order = Order::new(&case.project.workspace, &case.project.split);
        let (state, found) = (Rc::new(case.state), Some(case.survey));
        let itinerary = Itinerary::new(&case.project, &order, state, found, Route::Walk, through);
        assert_eq!(itinerary.owes(1), owed, "{survey}");
        assert_eq!(itinerary.left_out().count(), left_out, "{survey}");
    }
}
