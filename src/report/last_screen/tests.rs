//! Tests what the last screen gathers, and in which order it shows that.

use insta::assert_snapshot;

use super::*;
use crate::model::Environment;
use crate::model::change::Change;
use crate::model::leftovers::Volume;
use crate::model::program_summary::StagePlan;
use crate::model::secrets::Secrets;

fn list(fate: Fate, title: &str, objects: &[&str]) -> Event {
    Event::ObjectsListed {
        title: title.to_owned(),
        objects: objects.iter().map(ToString::to_string).collect(),
        fate,
    }
}

fn stage(name: &str, changes: &[(&str, Action)]) -> StagePlan {
    let change =
        |(address, action): &(&str, Action)| Change::new(address.parse().unwrap(), *action);
    StagePlan {
        name: name.to_owned(),
        changes: changes.iter().map(change).collect(),
        ..StagePlan::default()
    }
}

fn summary() -> ProgramSummary {
    let apps = [
        ("aws_db_instance.main", Action::Replace),
        ("helm_release.old", Action::Delete),
        ("helm_release.web", Action::Update),
        ("aws_s3_bucket.logs", Action::Forget),
    ];
    ProgramSummary {
        environment: Some("prod".into()),
        state: "s3 backend".into(),
        stages: vec![
            stage("network", &[]),
            stage("cluster", &[("aws_eks_cluster.main", Action::Replace)]),
            StagePlan {
                deferred_blocks: 2,
                other_actions: ["hook"].into(),
                ..stage("apps", &apps)
            },
            StagePlan {
                is_left_out: true,
                ..stage("extras", &[])
            },
        ],
        clusters: ["aws_eks_cluster.main".parse().unwrap()].into(),
        expected_creates: 3,
        kept_disks: vec![Volume {
            claim: Some("kafka/data-0".into()),
            disk: "vol-1".into(),
            size: "3Ti".into(),
            ..Volume::default()
        }],
        offers_delete_volumes: true,
        ..ProgramSummary::default()
    }
}

#[test]
fn the_gravest_is_nearest_to_the_question_and_first_in_a_comment() {
    let warning = || Event::Warned {
        message: "the budget shop/web holds late-secret".into(),
    };
    let kept = [
        "PersistentVolumeClaim kafka/data-0",
        "PersistentVolumeClaim shop/nfs",
    ];
    let release = [
        "update Deployment shop/web",
        "delete ConfigMap shop/old",
        "delete PersistentVolumeClaim shop/db",
    ];
    let lost = ["delete PersistentVolumeClaim shop/db (1Gi), along with helm_release.web"];
    let drained = ["delete NodePool default", "delete NodeClaim default-1"];
    let mut screen = LastScreen::default();
    for event in [
        list(Fate::Drained, "of an earlier step", &["delete Service a/b"]),
        Event::ActivityStarted {
            activity: Activity::Applying,
        },
        warning(),
        warning(),
        list(Fate::KeptClaim, "claims that stay", &kept),
        list(Fate::DeletedClaim, "claims that go", &lost),
        list(Fate::PerLine, "objects of helm_release.web", &release),
        list(Fate::PerLine, "values that are not bound", &["a.b.id"]),
        list(Fate::Drained, "to be drained", &drained),
        list(Fate::KeptLeftover, "leftovers", &["aws_lb web"]),
        Event::ProgramSummarized { summary: summary() },
    ] {
        screen.record(&event);
    }
    let secrets = Secrets::default();
    secrets.add("late-secret");
    let cleaner = Cleaner::new(secrets, &Environment::new());

    let stakes = screen.stakes(&cleaner);
    let Halves { routine, decisive } = screen.for_comment(&cleaner).unwrap();
    let question = screen.take_for_question(&cleaner, Palette::default());
    assert_snapshot!(format!(
        "{}=== comment\n{stakes}\n{decisive}{routine}",
        question.unwrap()
    ));
}

#[test]
fn the_count_of_deletes_says_that_it_leaves_out_a_deleted_cluster() {
    let mut summary = summary();
    summary.stages[1] = stage("cluster", &[("aws_eks_cluster.main", Action::Delete)]);
    let mut screen = LastScreen::default();
    screen.record(&Event::ProgramSummarized { summary });
    let cleaner = Cleaner::new(Secrets::default(), &Environment::new());

    let question = screen.take_for_question(&cleaner, Palette::default());
    let question = question.unwrap();
    let list = "1 resource to delete, besides 1 cluster\n  delete helm_release.old\n";
    assert!(question.contains(list), "{question}");
}
