//! Kills an abandoned command together with all that it started.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::pid;

/// A process group, which is killed when this is dropped.
pub struct Group(Option<Pid>);

impl Group {
    pub fn led_by(child_id: Option<u32>) -> Self {
        Self(child_id.and_then(pid))
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(leader) = self.0 {
            let _ = killpg(leader, signal);
        }
    }

    /// Leaves the group's processes running.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}
