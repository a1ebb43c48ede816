//! Random workspaces go through `up`, edits and `down`, and plain Terraform does the same on a
//! twin.
//!
//! None of the differences that the manual lists can arise here. They need objects in a cluster.
//! Only its stops at a made-up value can, and those are counted apart.

mod code;
mod compare;
pub mod dice;
mod edits;
mod events;
mod generate;
mod order;
mod provisioners;
mod render;
mod seed;
mod settings;
mod shared_modules;
mod sides;
mod stages;
mod state;
mod steps;
mod tally;

use std::sync::Mutex;
use std::{env, thread};

use self::tally::Tally;
use crate::rig::isolated;

/// This variable names seeds, as in `7,10..35`, for the sample to run in place of its usual ones.
const REPLAY: &str = "STAGECTL_TWIN_SEED";

/// Tries every seed before it fails, so that one run tells how common a difference is.
fn agree(seeds: impl Iterator<Item = u64> + Send, threads: usize) -> Tally {
    let seeds = Mutex::new(seeds);
    let tally = Mutex::new(Tally::default());
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    seed::run(seed, &tally);
                }
            });
        }
    });
    let tally = tally.into_inner().unwrap();
    eprintln!("{tally}");
    assert!(
        tally.failed_seeds.is_empty(),
        "seeds {:?} fail: replay one with {REPLAY}",
        tally.failed_seeds
    );
    tally
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

#[test]
fn a_sample_of_workspaces_ends_as_under_plain_terraform() {
    isolated(|| {
        let Ok(seeds) = env::var(REPLAY) else {
            assert!(agree(2..4, 1).comparisons >= 12);
            return;
        };
        let number = |text: &str| text.parse::<u64>().expect("a seed is a number");
        let seeds = seeds
            .split(',')
            .flat_map(|item| match item.split_once("..") {
                Some((first, end)) => number(first)..number(end),
                None => number(item)..number(item) + 1,
            });
        assert!(agree(seeds, cores()).comparisons > 0);
    });
}

#[test]
#[ignore = "slow: over 1,000 comparisons with plain Terraform"]
fn a_thousand_runs_end_as_under_plain_terraform() {
    isolated(|| {
        let tally = agree(10..166, cores());
        assert!(tally.comparisons >= 1000, "plain Terraform fails too often");
        assert_eq!(tally.missing_features(), []);
    });
}
