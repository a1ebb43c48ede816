//! Runs a child so that it can finish its work, whatever happens to stagectl.
//!
//! The child has its own session, so a terminal's Ctrl-C or hang-up does not reach it. It writes to
//! a file and not to a pipe. If stagectl died, a pipe would end Terraform with SIGPIPE before it
//! had saved its state.

use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tokio::process::Command;
use tokio::time::Instant;

use super::follow::Follower;
use super::pid;
use crate::model::stop::{Stop, StopReason};

const POLL: Duration = Duration::from_millis(50);

/// How long stagectl waits after a signal before it interrupts the child. Some CI runners signal
/// every process, so the child gets time to say that it has been interrupted already. A second
/// interrupt would make Terraform quit without saving its state.
const INTERRUPT_DELAY: Duration = Duration::from_secs(2);

pub struct Detached {
    child: Box<dyn ChildWrapper>,
    log: Follower,
}

/// What a line of the child's output means for its supervision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Ordinary,
    InterruptReceived,
}

impl Detached {
    /// The caller has pointed the command's output at `log`.
    pub fn spawn(command: Command, log: &Path) -> io::Result<Self> {
        let log = Follower::open(log)?;
        let child = CommandWrap::from(command)
            .wrap(ProcessSession)
            .spawn()?
            .into_inner();
        Ok(Self { child, log })
    }

    /// Returns `None` once the child has been reaped, since another process may then have its ID.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits a moment for the child to exit, and passes its new lines to `on_line`.
    pub async fn poll(&mut self, on_line: &mut dyn FnMut(&str)) -> io::Result<Option<ExitStatus>> {
        let exited = tokio::time::timeout(POLL, self.child.wait()).await;
        // A log that cannot be read is no reason to abandon the child; `finish` reports it.
        let _ = self.log.catch_up(on_line);
        exited.ok().transpose()
    }

    pub fn finish(self, on_line: &mut dyn FnMut(&str)) -> io::Result<()> {
        self.log.finish(on_line)
    }

    /// Waits for the child to exit. After a stop request, the child gets one interrupt in all, and
    /// is never killed.
    pub async fn supervise(
        mut self,
        stop: &Stop,
        on_line: &mut dyn FnMut(&str) -> Line,
    ) -> io::Result<ExitStatus> {
        let mut interrupted = false;
        let mut interrupt_at = None;
        loop {
            let mut read = |line: &str| interrupted |= on_line(line) == Line::InterruptReceived;
            if let Some(status) = self.poll(&mut read).await? {
                return self.finish(&mut read).map(|()| status);
            }
            if interrupt_at.is_none() {
                interrupt_at = stop.reason().map(|reason| match reason {
                    StopReason::Signal => Instant::now() + INTERRUPT_DELAY,
                    StopReason::Deadline => Instant::now(),
                });
            }
            if !interrupted
                && interrupt_at.is_some_and(|time| Instant::now() >= time)
                && let Some(pid) = self.id().and_then(pid)
            {
                interrupted = true;
                // Only the child gets the signal, not its group. Terraform stops its providers
                // itself.
                let _ = kill(pid, Signal::SIGINT);
            }
        }
    }
}
