//! Waiting for a condition, so that no test depends on the machine's speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a hung test should ever reach this, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(600);

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

pub(super) fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
    true
}
