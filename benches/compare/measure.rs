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
    /// The CPU time of the command and of all its children.
    pub cpu_seconds: f64,
    /// The number of Terraform calls that start providers, not counting diffs.
    pub calls: usize,
}

/// Runs a command line in `sh`. The word `stagectl` in it stands for the binary that was just
/// built.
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

/// The peak resident memory of stagectl itself, in MB. `getrusage` would count its children too, so
/// this polls the kernel's high-water mark for as long as stagectl runs.
pub fn peak_memory(workspace: &Workspace, arguments: &str) -> f64 {
    // In a process namespace, a process has another ID in `/proc` than the one that its parent
    // sees.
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
        if started.elapsed() < Duration::from_secs(1) {
            yield_now();
        } else {
            sleep(Duration::from_millis(1));
        }
    }
}

/// A shell that runs `line`, with stagectl's path as `$0`.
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

/// The end of the latest command's output.
fn said(workspace: &Workspace) -> String {
    let output = output(workspace);
    output[output.floor_char_boundary(output.len().saturating_sub(20_000))..].to_owned()
}
