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
use crate::rig::Access;
use crate::site::{Kind, Site};

/// In seconds. The fractions keep them out of step with the probes.
const WAITS: [f64; 5] = [0.1, 3.3, 8.5, 20.7, 45.9];

pub fn run() {
    let Site {
        cloud, workspace, ..
    } = &Site::new(Kind::Aws, 0);
    let cloud = cloud.as_ref().unwrap();
    time(workspace, "stagectl up --auto-approve --through cluster");
    let columns = ["access is granted after", "the gate opens after a further"];
    table("The gate", &columns);
    for wait in WAITS {
        cloud.set_access(Access::Revoked);
        let mut up = workspace.start("up --auto-approve --format json");
        up.wait_for("\"gate_waited\"");
        sleep(Duration::from_secs_f64(wait));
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
        let lag = opened.duration_since(granted).as_secs_f64();
        row(&[format!("{wait} s"), format!("{lag:.2} s")]);
    }
}
