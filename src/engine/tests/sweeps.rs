//! Searching for leftovers, and sweeping them.

use serde_json::json;

use super::decisions::edit;
use super::*;
use crate::model::leftovers::Volume;

/// A world with the ARNs that a search for leftovers needs, and a disk for each of three volumes.
fn on_aws(more: &str, stages_toml: &str) -> Rc<World> {
    let world = World::built(&format!("{EKS}{APP}\n{more}"), stages_toml, "");
    edit(&mut world.state.borrow_mut(), |all| {
        for instance in all {
            instance.attributes["arn"] = json!("arn:aws:any:here:1:it");
            if instance.address.resource.name == "ours" {
                instance.attributes["id"] = json!("vol-ours");
            }
        }
    });
    let volume = |(disk, retained): (&str, _)| Volume {
        name: disk.to_owned(),
        disk: disk.to_owned(),
        retained,
        ..Volume::default()
    };
    let volumes = [("vol-data", false), ("vol-kept", true), ("vol-ours", false)];
    world.api("eks").volumes.replace(volumes.map(volume).into());
    world
}

const OURS: &str = r#"resource "aws_ebs_volume" "ours" { vpc = aws_vpc.vpc.id }"#;

fn sweeping(sweep: bool, delete_volumes: bool) -> Request {
    Request {
        sweep,
        delete_volumes,
        ..down()
    }
}

fn disks_left(summary: &RunSummary) -> String {
    let volumes = summary.left.iter().flat_map(|left| &left.volumes);
    Vec::from_iter(volumes.map(|volume| &*volume.disk)).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_disk_goes_only_with_both_flags_and_once_its_cluster_is_gone() {
    for (sweep, delete_volumes, survives, swept, left) in [
        (true, true, false, "sweep vol-data", "vol-kept"),
        (true, false, false, "", "vol-data vol-kept"),
        (false, true, false, "", "vol-data vol-kept"),
        (true, true, true, "", "vol-data vol-kept"),
    ] {
        let world = on_aws(OURS, "");
        world.lists_cluster.set(survives);
        let summary = world.run(sweeping(sweep, delete_volumes)).await;
        assert_eq!(verdict(&summary), "ok");
        assert_eq!(
            (&*world.calls("sweep"), &*disks_left(&summary)),
            (swept, left)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_comes_between_the_cluster_and_the_rest_of_its_step() {
    let world = on_aws(OURS, "[down]\nsweep = true\n[[stage]]\nname = \"all\"");
    assert_eq!(verdict(&world.preview(sweeping(false, true)).await), "ok");
    assert_eq!(world.writes(), "");
    assert_eq!(verdict(&world.run(sweeping(false, true)).await), "ok");
    assert_eq!(
        world.writes(),
        "apply -app | apply -eks | sweep vol-data | apply -ours -vpc"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_sweep_keeps_the_network_and_names_the_disk() {
    for call in ["sweep", "plan the sweep"] {
        let world = on_aws(OURS, "");
        world.on_each(call, |world| world.fail("VolumeInUse"));
        let summary = world.run(sweeping(true, true)).await;
        assert_eq!(verdict(&summary), "the sweep failed");
        assert_eq!(disks_left(&summary), "vol-data vol-kept");
        assert!(!world.writes().contains("-vpc"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_for_leftovers_that_fails_or_lacks_an_argument_only_gives_a_note() {
    let unknown = r#"provider "aws" { profile = file("profile") }"#;
    for (block, reason, calls) in [
        ("", "no answer came within 90 seconds", "look"),
        (unknown, "provider aws has no known value for profile", ""),
    ] {
        let world = on_aws(block, "");
        world.on_each("look", |world| world.fail("slow"));
        let summary = world.run(sweeping(true, true)).await;
        assert_eq!(
            (verdict(&summary), &*world.calls("look sweep")),
            ("ok", calls)
        );
        let left = summary.left.unwrap();
        assert_eq!(
            Vec::from_iter(left.not_checked),
            [format!("leftovers in here of provider aws: {reason}")]
        );
        assert!(
            left.commands
                .iter()
                .any(|command| command.ends_with("Values=vpc"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_cloud_is_asked_unless_a_cluster_or_a_network_goes() {
    let world = on_aws("", "");
    let last = Some(world.project().split.stages.len() - 1);
    let plain = World::built(PLAIN, "", "");
    for (world, through) in [(world, last), (plain, None)] {
        let summary = world
            .run(Request {
                through,
                ..sweeping(true, true)
            })
            .await;
        assert_eq!((verdict(&summary), &*world.calls("look")), ("ok", ""));
    }
}
