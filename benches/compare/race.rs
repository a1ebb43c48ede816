//! Takes every contestant through a workspace's whole life, case by case and in turn.

use std::collections::BTreeMap;

use crate::contestant::{Case, Contestant};
use crate::figures::{median, ratio, row, table};
use crate::measure::{Sample, attempt};
use crate::site::{Kind, Site};
use crate::{profile, terragrunt};

/// How often a contestant that fails is run again, untimed, so that the next case can start.
const CATCH_UPS: usize = 3;
/// How often the short cases, which vary more, are run in each round.
const REPEATS: usize = 3;

pub fn run(kind: Kind, rounds: usize) {
    let day_two = [Case::NoChange, Case::ColdCache, Case::OneChange].repeat(REPEATS);
    let life = [&[Case::FirstBuild], &day_two[..], &[Case::Teardown]].concat();
    let mut results = BTreeMap::<Case, [Vec<Sample>; 4]>::new();
    let mut without_deletion = <[Vec<Sample>; 4]>::default();
    let mut profiles = BTreeMap::new();
    Site::new(kind, 0).fill_the_cache();
    for _ in 0..rounds {
        let sites = Contestant::ALL.map(|contestant| site_of(contestant, kind));
        for &case in &life {
            let samples = results.entry(case).or_default();
            // The contestants take turns at going first.
            let first = samples[0].len();
            for turn in (first..first + sites.len()).map(|turn| turn % sites.len()) {
                let contestant = Contestant::ALL[turn];
                if !contestant.takes_part_in(case) {
                    continue;
                }
                let mut sample = play(contestant, case, &sites[turn]);
                samples[turn].push(sample);
                if kind == Kind::Aws && case == Case::Teardown {
                    if sample.succeeded {
                        sample.seconds -= profile::cluster_deletion(&sites[turn].workspace);
                    }
                    without_deletion[turn].push(sample);
                }
            }
            profiles.insert(case, profile::of_latest(&sites[0].workspace));
        }
    }
    print_heading(kind);
    for (case, samples) in &results {
        print_row(case.name(), samples);
    }
    if kind == Kind::Aws {
        print_row("teardown, less the cluster's deletion", &without_deletion);
    }
    table(
        "stagectl's calls in its last run",
        &["case", "time", "calls"],
    );
    for (case, profile) in profiles {
        let seconds = results[&case][0].last().unwrap().seconds;
        row(&[case.name().into(), format!("{seconds:.1} s"), profile]);
    }
}

fn site_of(contestant: Contestant, kind: Kind) -> Site {
    let mut site = Site::new(kind, contestant as usize);
    if contestant == Contestant::Terragrunt {
        terragrunt::make_units(&mut site.workspace);
    }
    site
}

pub fn play(contestant: Contestant, case: Case, site: &Site) -> Sample {
    if case == Case::OneChange {
        let folder = match contestant {
            Contestant::Terragrunt => "apps",
            _ => ".",
        };
        site.change_greeting(folder);
    }
    let line = contestant.command_line(case, site.kind);
    let sample = attempt(&site.workspace, &line);
    let may_fail = contestant != Contestant::Stagectl;
    let catches_up = || (0..CATCH_UPS).any(|_| attempt(&site.workspace, &line).succeeded);
    assert!(
        sample.succeeded || may_fail && (case == Case::Teardown || catches_up()),
        "`{line}` failed"
    );
    sample
}

fn print_heading(kind: Kind) {
    let title = format!(
        "{}: stagectl's time as a multiple of each other's, as median (least to greatest)",
        kind.example()
    );
    let others = ["plain Terraform", "script", "Terragrunt"];
    let columns = [&["case", "runs", "stagectl", "calls"], &others[..]].concat();
    table(&title, &columns);
}

fn print_row(name: &str, [ours, others @ ..]: &[Vec<Sample>; 4]) {
    let seconds = |samples: &[Sample]| Vec::from_iter(samples.iter().map(|run| run.seconds));
    let mut cells = vec![
        name.to_owned(),
        ours.len().to_string(),
        format!("{:.1} s", median(seconds(ours))),
        ours.iter().map(|run| run.calls).max().unwrap().to_string(),
    ];
    cells.extend(others.iter().map(
        |theirs| match theirs.iter().filter(|run| !run.succeeded).count() {
            _ if theirs.is_empty() => String::new(),
            0 => ratio(&seconds(ours), &seconds(theirs)),
            failures => format!("failed in {failures}"),
        },
    ));
    row(&cells);
}
