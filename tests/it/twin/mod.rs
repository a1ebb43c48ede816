//! Random workspaces go through `up`, edits and `down`, and plain Terraform does the same on a
//! twin.
//!
//! None of the differences that the manual lists can arise here. They need a value that changes in
//! every plan, or objects in a cluster.

mod code;
mod compare;
pub mod dice;
mod edits;
mod events;
mod generate;
mod hooks;
mod order;
mod render;
mod seed;
mod sides;
mod state;
mod steps;

use std::env;
use std::ops::Range;

use crate::rig::isolated;

/// This variable names one seed for the sample to run, in place of its usual seeds.
const REPLAY: &str = "STAGECTL_TWIN_SEED";

/// Tries every seed before it fails, so that one run tells how common a difference is.
fn agree(seeds: Range<u64>, at_least: usize) {
    let mut comparisons = 0;
    let mut failed = Vec::new();
    for seed in seeds {
        let agreements = seed::run(seed);
        comparisons += agreements.len();
        if agreements.contains(&false) {
            failed.push(seed);
        }
    }
    eprintln!("{comparisons} comparisons");
    assert!(
        failed.is_empty(),
        "seeds {failed:?} fail: replay one with {REPLAY}"
    );
    assert!(comparisons >= at_least, "plain Terraform fails too often");
}

#[test]
fn a_sample_of_workspaces_ends_as_under_plain_terraform() {
    isolated(|| match env::var(REPLAY) {
        Ok(seed) => {
            let seed = seed.parse().expect("a seed is a number");
            agree(seed..seed + 1, 1);
        }
        Err(_) => agree(2..4, 12),
    });
}

/// Six tests of at least 50 comparisons each.
macro_rules! slow {
    ($($name:ident: $seeds:expr,)*) => {$(
        #[test]
        #[ignore = "slow: some 60 comparisons with plain Terraform"]
        fn $name() {
            isolated(|| agree($seeds, 50));
        }
    )*};
}

slow! {
    seeds_from_10_end_as_under_plain_terraform: 10..20,
    seeds_from_20_end_as_under_plain_terraform: 20..30,
    seeds_from_30_end_as_under_plain_terraform: 30..40,
    seeds_from_40_end_as_under_plain_terraform: 40..50,
    seeds_from_50_end_as_under_plain_terraform: 50..60,
    seeds_from_60_end_as_under_plain_terraform: 60..70,
}
