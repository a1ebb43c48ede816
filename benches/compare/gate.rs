//! Measures how long the gate stays closed after the credentials have begun to work.
//!
//! It uses the AWS workspace, where a renewal is slow enough to get in the way.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::figures::{row, table};
use crate::measure::time;
use crate::rig::{Access, Running};
use crate::site::{Kind, Site};

/// How long access is withheld, in seconds. The fractions keep the waits out of step with the
/// probes.
const WAITS: [f64; 4] = [0.1, 3.3, 8.5, 30.7];

pub fn run() {
    let site = Site::new(Kind::Aws, 0);
    time(
        &site.workspace,
        "stagectl up --auto-approve --through cluster",
    );
    table("The gate", &["access is granted", "the gate opens after"]);
    for wait in WAITS {
        let lag = lag(&site, |_| sleep(Duration::from_secs_f64(wait)));
        row(&[format!("{wait} s into the wait"), format!("{lag:.1} s")]);
    }
    let worst = lag(&site, |up| up.wait_for("\"refreshing\""));
    row(&["as a renewal begins".into(), format!("{worst:.1} s")]);
}

/// Grants access once `wait` returns, and gives the seconds until the last gate opens.
fn lag(site: &Site, wait: impl FnOnce(&mut Running)) -> f64 {
    let cloud = site.cloud.as_ref().unwrap();
    cloud.set_access(Access::Revoked);
    let mut up = site.workspace.start("up --auto-approve --format json");
    up.wait_for("\"gate_waited\"");
    wait(&mut up);
    let granted = Timestamp::now();
    cloud.set_access(Access::Granted);
    up.wait_until("both providers' gates are open", |up| {
        up.output().matches("\"gate_opened\"").count() >= 2
    });
    // The step is now being planned anew, so nothing has been applied.
    up.signal(Signal::SIGINT);
    let events = up.finish().stdout;
    let last = events
        .lines()
        .rfind(|line| line.contains("\"gate_opened\""));
    let last: Value = serde_json::from_str(last.unwrap()).unwrap();
    let opened: Timestamp = last["time"].as_str().unwrap().parse().unwrap();
    opened.duration_since(granted).as_secs_f64()
}
