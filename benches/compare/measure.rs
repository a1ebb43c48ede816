//! Runs one command line in a workspace, for its time or for its memory.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::{sleep, yield_now};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::rig::{STAGECTL, Workspace};

#[derive(Clone, Copy)]
pub struct Sample {
    pub succeeded: bool,
    pub seconds: f64,
    /// With that of all its children.
    pub cpu_seconds: f64,
    /// The Terraform calls that start providers, diffs aside.
    pub calls: usize,
}

/// The line is for `sh`. `stagectl` stands for the one that was just built.
pub fn attempt(workspace: &Workspace, line: &str) -> Sample {
    let mut command = shell(
        workspace,
        &format!("stagectl() {{ \"$0\" \"$@\"; }}; {line}"),
    );
    let started = Instant::now();
    let cpu_before = cpu_seconds_of_children();
    let succeeded = command.status().unwrap().success();
    let seconds = started.elapsed().as_secs_f64();
    let ending = if succeeded { "done" } else { "failed" };
    eprintln!("$ {line}\n{}[{ending} in {seconds:.3} s]", said(workspace));
    Sample {
        succeeded,
        seconds,
        cpu_seconds: cpu_seconds_of_children() - cpu_before,
        calls: workspace.costly_calls().len(),
    }
}

fn cpu_seconds_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0
}

#[track_caller]
pub fn time(workspace: &Workspace, line: &str) -> Sample {
    let sample = attempt(workspace, line);
    assert!(sample.succeeded, "`{line}` failed");
    sample
}

/// The most resident memory, in MB, that stagectl itself had. Its children do not count, which
/// rules out `getrusage`: so the kernel's high-water mark is read for as long as it runs.
pub fn peak_memory(workspace: &Workspace, arguments: &str) -> f64 {
    // In a process namespace, `/proc` knows a process by another number than its parent does.
    let start = format!("read p _ </proc/self/stat; echo $p >../pid; exec \"$0\" {arguments}");
    fs::write(workspace.beside("pid"), "").unwrap();
    let mut child = shell(workspace, &start).spawn().unwrap();
    let started = Instant::now();
    let mut kilobytes = 0.0;
    loop {
        let pid = fs::read_to_string(workspace.beside("pid")).unwrap();
        let status = fs::read_to_string(format!("/proc/{}/status", pid.trim())).unwrap_or_default();
        if let Some(mark) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            kilobytes = mark.trim_end_matches("kB").trim().parse().unwrap();
        }
        if let Some(exit) = child.try_wait().unwrap() {
            let seconds = started.elapsed().as_secs();
            eprintln!(
                "$ stagectl {arguments}\n{}[{exit} in {seconds} s]",
                said(workspace)
            );
            assert!(exit.success(), "`stagectl {arguments}` failed");
            assert!(kilobytes > 0.0, "its memory could not be read");
            return kilobytes * 1024.0 / 1e6;
        }
        match started.elapsed() < Duration::from_secs(1) {
            true => yield_now(),
            false => sleep(Duration::from_millis(1)),
        }
    }
}

/// `$0` is stagectl.
fn shell(workspace: &Workspace, line: &str) -> Command {
    workspace.forget_calls();
    let output = File::create(workspace.beside("output")).unwrap();
    let mut command = workspace.command("sh");
    command.args(["-c", line, STAGECTL]).stdin(Stdio::null());
    command.stdout(output.try_clone().unwrap()).stderr(output);
    command
}

/// All that the latest command has printed.
pub fn output(workspace: &Workspace) -> String {
    String::from_utf8_lossy(&fs::read(workspace.beside("output")).unwrap()).into_owned()
}

/// The end of that.
fn said(workspace: &Workspace) -> String {
    let output = output(workspace);
    output[output.floor_char_boundary(output.len().saturating_sub(20_000))..].to_owned()
}
