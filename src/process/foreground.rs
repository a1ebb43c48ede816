//! Runs a child on stagectl's own standard streams, and outlives it.
//!
//! A signal does not end stagectl while the child runs, so the caller can always clean up.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitStatus};

use nix::sys::signal::{Signal, kill};

use super::pid;
use super::signals::Signals;

/// What the child gets when stagectl receives a signal.
#[derive(Clone, Copy)]
pub enum Forward {
    /// The child gets the same signal, unless the terminal has already sent it there.
    EachSignal,
    /// The child gets SIGINT for the first signal, and nothing for later ones. A second interrupt
    /// could cost Terraform its state.
    OneInterrupt,
}

pub async fn run(
    command: Command,
    signals: &mut Signals,
    forward: Forward,
) -> io::Result<ExitStatus> {
    let mut child = tokio::process::Command::from(command).spawn()?;
    loop {
        let signal = tokio::select! {
            status = child.wait() => return status,
            signal = signals.next() => signal,
        };
        let Some(child_pid) = child.id().and_then(pid) else {
            continue;
        };
        match forward {
            Forward::EachSignal if comes_from_terminal(signal) => {}
            Forward::EachSignal => {
                let _ = kill(child_pid, signal);
            }
            Forward::OneInterrupt => {
                let _ = kill(child_pid, Signal::SIGINT);
                return child.wait().await;
            }
        }
    }
}

/// A terminal sends Ctrl-C and Ctrl-\ to the whole process group, which includes the child.
fn comes_from_terminal(signal: Signal) -> bool {
    matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && io::stdin().is_terminal()
}
