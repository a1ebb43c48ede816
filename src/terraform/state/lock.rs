//! Finds out who holds the state's lock, and tells the user while a call waits for it.

use std::fs::{self, File};
use std::path::Path;
use std::process::ExitStatus;

use jiff::Timestamp;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde_json::Value;

use super::local;
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::model::status::Lock;
use crate::project::workspace;
use crate::terraform::Driver;
use crate::terraform::call::arguments::{Arguments, lock};
use crate::terraform::call::json_log::JsonLog;

impl Driver<'_> {
    /// Runs a plan or an apply with `once`, and waits for the lock if need be.
    ///
    /// Terraform names a lock's holder only when it gives up, so the first attempt does not wait.
    /// An attempt that cannot get the lock has changed nothing, and is safe to repeat.
    pub(in crate::terraform) async fn stream(
        &self,
        arguments: Arguments,
        once: impl AsyncFn(Arguments) -> Result<(ExitStatus, JsonLog)>,
    ) -> Result<(ExitStatus, JsonLog)> {
        let Some(timeout) = self
            .settings
            .lock_timeout
            .filter(|timeout| timeout.as_secs() > 0)
        else {
            return once(arguments).await;
        };
        let mut without_waiting = arguments.clone();
        let lock_flag = lock(&self.settings);
        if let Some(flag) = without_waiting
            .iter_mut()
            .find(|argument| **argument == lock_flag)
        {
            *flag = "-lock-timeout=0s".into();
        }
        let (status, log) = once(without_waiting).await?;
        let mut errors = log.applied.errors.iter();
        let Some(refusal) = errors.find(|error| error.summary == "Error acquiring the state lock")
        else {
            return Ok((status, log));
        };
        if let Some(held) = lock_in_error(refusal) {
            let seconds = timeout.as_secs();
            let held = held.describe(Timestamp::now());
            let message = format!("waiting up to {seconds}s for the state's lock, which is {held}");
            self.events.emit(Event::Noted { message });
        }
        once(arguments).await
    }

    /// Reports the lock without taking it.
    pub(in crate::terraform) async fn look_at_lock(&self) -> Lock {
        if self.is_absent {
            return Lock::Free;
        }
        if let Some(state) = local::path(&self.settings) {
            return local_lock(&state).unwrap_or(Lock::Unknown);
        }
        let backend = workspace::backend(&self.settings.directory, self.settings.binary.opentofu);
        let Some(managed) = self.managed_state(backend.ok().flatten().as_ref()) else {
            return Lock::Unknown;
        };
        let Ok(states) = managed.list().await else {
            return Lock::Unknown;
        };
        let own = states.into_iter().find(|(name, _)| *name == managed.name);
        own.map_or(Lock::Free, |(_, lock)| lock)
    }
}

/// Asks the operating system whether the state file is locked. The `.lock.info` file alone proves
/// nothing, since it stays behind when Terraform is killed.
fn local_lock(state: &Path) -> Option<Lock> {
    if !state.exists() {
        return Some(Lock::Free);
    }
    let mut wanted = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(File::open(state).ok()?, FcntlArg::F_GETLK(&mut wanted)).ok()?;
    if wanted.l_type == libc::F_UNLCK as libc::c_short {
        return Some(Lock::Free);
    }
    let name = format!(".{}.lock.info", state.file_name()?.display());
    let text = fs::read(state.with_file_name(name)).unwrap_or_default();
    let info: Value = serde_json::from_slice(&text).unwrap_or_default();
    let field = |name: &str| info[name].as_str().map(str::to_owned);
    Some(Lock::Held {
        id: field("ID"),
        holder: field("Who"),
        since: field("Created").and_then(|time| time.parse().ok()),
    })
}

/// Reads the lock from Terraform's error. Returns None if the backend failed for another reason
/// than a lock that is held.
fn lock_in_error(refusal: &Diagnostic) -> Option<Lock> {
    let field = |name: &str| {
        let mut lines = refusal.detail.lines();
        let value = lines.find_map(|line| line.trim().strip_prefix(name))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let (_, rest) = refusal
        .detail
        .split_once("already locked: ID=")
        .unwrap_or_default();
    let id = rest
        .split_whitespace()
        .next()
        .map(str::to_owned)
        .or(field("ID:"))?;
    // In older versions, the `http` backend's "Lock Info" describes the lock that was requested,
    // and not the one that is held.
    if field("ID:").as_ref() != Some(&id) {
        return Some(Lock::Held {
            id: Some(id),
            holder: None,
            since: None,
        });
    }
    let since = field("Created:").and_then(|time| {
        let (time, _zone) = time.rsplit_once(' ')?;
        Timestamp::strptime("%Y-%m-%d %H:%M:%S%.f %z", time).ok()
    });
    let holder = field("Who:");
    let id = Some(id);
    Some(Lock::Held { id, holder, since })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_is_named_only_from_the_lock_that_is_in_the_way() {
        let described = |message: &str| {
            let detail = format!(
                "Error message: {message}\nLock Info:\n  ID:        7\n  Who:       ada@ci\n  \
                 Created:   2026-01-01 10:00:00.18673 +0000 UTC\n"
            );
            let refusal = Diagnostic {
                detail,
                ..Diagnostic::default()
            };
            lock_in_error(&refusal)
                .unwrap()
                .describe("2026-01-01T11:05:01Z".parse().unwrap())
        };
        assert_eq!(described("busy"), "held by ada@ci for 1h 5m (ID 7)");
        assert_eq!(described("already locked: ID=8"), "held (ID 8)");
        assert!(lock_in_error(&Diagnostic::default()).is_none());
    }
}
