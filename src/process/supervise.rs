//! Runs a child so that nothing that happens to stagectl can cost it its work.
//!
//! The child has its own session, so a terminal's Ctrl-C or hang-up does not reach it. It writes to
//! a file, since a pipe whose reader died would end it with SIGPIPE before it saved its state.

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

/// Some CI runners signal every process. The child gets this long to say that it has been
/// interrupted already, because a second interrupt makes Terraform quit without saving.
const ECHO_TIME: Duration = Duration::from_secs(2);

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

    /// None once the child has been reaped, when the number could be another's.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits a moment for the child, and hands over what it has written.
    pub async fn poll(&mut self, on_line: &mut dyn FnMut(&str)) -> io::Result<Option<ExitStatus>> {
        let exited = tokio::time::timeout(POLL, self.child.wait()).await;
        // A log that cannot be read is no reason to abandon the child; `finish` reports it.
        let _ = self.log.catch_up(on_line);
        exited.ok().transpose()
    }

    pub fn finish(self, on_line: &mut dyn FnMut(&str)) -> io::Result<()> {
        self.log.finish(on_line)
    }

    /// Waits for the child to exit. After a stop it gets one interrupt in all, and is never killed.
    pub async fn supervise(
        mut self,
        stop: &Stop,
        on_line: &mut dyn FnMut(&str) -> Line,
    ) -> io::Result<ExitStatus> {
        let mut interrupted = false;
        let mut due = None;
        loop {
            let mut read = |line: &str| interrupted |= on_line(line) == Line::InterruptReceived;
            if let Some(status) = self.poll(&mut read).await? {
                return self.finish(&mut read).map(|()| status);
            }
            due = due.or_else(|| {
                stop.reason().map(|reason| match reason {
                    StopReason::Signal => Instant::now() + ECHO_TIME,
                    StopReason::Deadline => Instant::now(),
                })
            });
            if !interrupted
                && due.is_some_and(|due| Instant::now() >= due)
                && let Some(pid) = self.id().and_then(pid)
            {
                interrupted = true;
                // Only to the child itself: it stops its providers in its own time.
                let _ = kill(pid, Signal::SIGINT);
            }
        }
    }
}
