//! Measures stagectl beside its alternatives. `scripts/benchmark` runs this, and
//! `benches/README.md` has the method.

#![allow(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run should panic"
)]

mod contestant;
mod figures;
mod gate;
mod measure;
mod memory;
mod profile;
mod race;
mod remote;
mod replay;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;
mod site;
mod small;
mod stages;
mod state;
mod terragrunt;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread::available_parallelism;

use clap::{Parser, ValueEnum};

use site::Kind;

#[derive(Parser)]
#[command(bin_name = "scripts/benchmark")]
struct Arguments {
    /// Without any, all of them
    parts: Vec<Part>,
    /// How often the infrastructure is built and torn down
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// All contestants on examples/local
    Local,
    /// All contestants on examples/eks, with the real AWS provider against moto
    Aws,
    /// stagectl and plain Terraform on that workspace, with its state in a stand-in for GitLab
    Remote,
    /// The motivating deployment at ten times its speed
    Replay,
    /// How soon the gate opens once the credentials work
    Gate,
    /// `stages` beside `terraform graph`, and on large workspaces
    Stages,
    /// Small providers, with the relay and without
    Small,
    /// CPU time beside plain Terraform's, on a large state
    State,
    /// stagectl's own memory on large states and long logs
    Memory,
}

fn main() -> ExitCode {
    let Arguments { parts, rounds, .. } = Arguments::parse();
    if let Some(again) = rig::isolation::isolated_restart() {
        return restart(again);
    }
    println!("{}", hardware());
    let all = Part::value_variants();
    for part in if parts.is_empty() { all } else { &parts } {
        match part {
            Part::Local => race::run(Kind::Local, rounds.into()),
            Part::Aws => race::run(Kind::Aws, rounds.into()),
            Part::Remote => remote::run(),
            Part::Replay => replay::run(rounds.div_ceil(2).into()),
            Part::Gate => gate::run(),
            Part::Stages => stages::run(),
            Part::Small => small::run(),
            Part::State => state::run(),
            Part::Memory => memory::run(),
        }
    }
    ExitCode::SUCCESS
}

/// Runs the benchmark again, in isolation. The figures go to stdout, and the programs' output to a
/// log.
fn restart(mut again: Command) -> ExitCode {
    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmark.log");
    eprintln!("Each command and its output go to {}", log.display());
    again.args(std::env::args_os().skip(1));
    again.stderr(File::create(&log).unwrap());
    if again.status().unwrap().success() {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: the benchmark failed; the end of that log says why");
    ExitCode::FAILURE
}

fn hardware() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").expect("the benchmark needs Linux");
    let model = processors
        .lines()
        .find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let model = model.map_or("unknown", |(_, model)| model);
    format!("{} cores, {model}", available_parallelism().unwrap())
}
