//! Day 2 on the AWS workspace with a remote state, which stagectl cannot read without a call.

use crate::contestant::{Case, Contestant};
use crate::figures::{median, ratio, row, table};
use crate::race::play;
use crate::rig::StateServer;
use crate::site::{Kind, Site};

const RUNS: usize = 3;

pub fn run() {
    let mut site = Site::new(Kind::Aws, 0);
    StateServer::attach(&mut site.workspace);
    // stagectl works out the backend's settings from the job's variables. Plain Terraform must be
    // given them.
    let job = |name: &str| site.workspace.run(&format!("printenv {name}")).stdout;
    let api = job("CI_API_V4_URL");
    let token = job("CI_JOB_TOKEN");
    let address = format!("{}/projects/42/terraform/state/default", api.trim());
    for (name, value) in [
        ("ADDRESS", &*address),
        ("LOCK_ADDRESS", &format!("{address}/lock")),
        ("UNLOCK_ADDRESS", &format!("{address}/lock")),
        ("LOCK_METHOD", "POST"),
        ("UNLOCK_METHOD", "DELETE"),
        ("USERNAME", "gitlab-ci-token"),
        ("PASSWORD", token.trim()),
    ] {
        site.workspace.set_env(&format!("TF_HTTP_{name}"), value);
    }
    play(Contestant::Stagectl, Case::FirstBuild, &site);
    let columns = ["case", "stagectl", "× plain Terraform"];
    table("examples/eks with a remote state", &columns);
    for case in [Case::NoChange, Case::OneChange] {
        let seconds = |contestant| {
            let sample = play(contestant, case, &site);
            assert!(sample.succeeded);
            sample.seconds
        };
        let pairs = (0..RUNS).map(|run| match run % 2 {
            0 => (seconds(Contestant::Stagectl), seconds(Contestant::Plain)),
            _ => {
                let theirs = seconds(Contestant::Plain);
                (seconds(Contestant::Stagectl), theirs)
            }
        });
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.unzip();
        row(&[
            case.name().to_owned(),
            format!("{:.1} s", median(ours.iter().copied())),
            ratio(&ours, &theirs),
        ]);
    }
}
