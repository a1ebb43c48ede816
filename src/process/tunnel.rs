//! Keeps a tunnel's command running beside Terraform.
//!
//! The command has its own session, so that a Ctrl-C does not cut the connection of an apply that
//! is still finishing.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use secrecy::{ExposeSecret, SecretString};

use super::follow::Follower;
use super::pid;
use super::private_folder::create_private;
use super::user_command::Launcher;
use crate::ports::host::{CommandFailure, Tunnel};

/// How long the tunnel's processes get to exit after each signal.
const GRACE: Duration = Duration::from_secs(1);
const LINES_KEPT: usize = 10;

struct Running {
    child: Box<dyn ChildWrapper>,
    /// This is `None` once the group has been ended, since another group may then have its ID.
    group: Option<Pid>,
    log: PathBuf,
    kubeconfig: PathBuf,
}

pub fn start(
    launcher: &Launcher<'_>,
    words: &[String],
    kubeconfig: Option<&SecretString>,
) -> Result<Box<dyn Tunnel>, CommandFailure> {
    match Running::spawn(launcher, words, kubeconfig) {
        Ok(running) => Ok(Box::new(running)),
        Err(error) => Err(CommandFailure::NotStarted(error.to_string())),
    }
}

impl Running {
    fn spawn(
        launcher: &Launcher<'_>,
        words: &[String],
        content: Option<&SecretString>,
    ) -> io::Result<Self> {
        let log = launcher.folder.fresh("tunnel.log");
        let kubeconfig = launcher.folder.fresh("kubeconfig");
        let mut command = launcher.command(words)?;
        if let Some(content) = content {
            create_private(&kubeconfig)?.write_all(content.expose_secret().as_bytes())?;
            command.env("KUBECONFIG", &kubeconfig);
        }
        let output = create_private(&log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let child = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
        let child = child.into_inner();
        Ok(Self {
            group: child.id().and_then(pid),
            child,
            log,
            kubeconfig,
        })
    }

    /// Blocks until the group is gone, so that its port is free for whatever comes next.
    fn end(&mut self) {
        let Some(group) = self.group.take() else {
            return;
        };
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let _ = killpg(group, signal);
            let limit = Instant::now() + GRACE;
            while Instant::now() < limit {
                let _ = self.child.try_wait();
                if killpg(group, None).is_err() {
                    return;
                }
                sleep(Duration::from_millis(5));
            }
        }
    }
}

impl Tunnel for Running {
    fn has_ended(&mut self) -> bool {
        let has_ended = !matches!(self.child.try_wait(), Ok(None));
        if has_ended {
            self.end();
        }
        has_ended
    }

    fn last_output(&self) -> Vec<String> {
        let mut lines = VecDeque::new();
        let mut keep = |line: &str| {
            if !line.trim().is_empty() {
                lines.push_back(line.to_owned());
            }
            if lines.len() > LINES_KEPT {
                lines.pop_front();
            }
        };
        let _ = Follower::open(&self.log).and_then(|log| log.finish(&mut keep));
        lines.into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
        // The private folder may be kept after a failure, and these files must not stay in it.
        let _ = fs::remove_file(&self.kubeconfig);
        let _ = fs::remove_file(&self.log);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use nix::unistd::getsid;

    use super::*;
    use crate::model::event::{Event, Events};
    use crate::model::stop::Stop;
    use crate::process::private_folder::PrivateFolder;

    struct IgnoredEvents;

    impl Events for IgnoredEvents {
        fn emit(&self, _: Event) {}
    }

    fn started(folder: &PrivateFolder, words: &[&str]) -> Result<Box<dyn Tunnel>, CommandFailure> {
        let launcher = Launcher {
            directory: Path::new("/"),
            environment: &[("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into(),
            folder,
            stop: &Stop::default(),
            events: &IgnoredEvents,
        };
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        start(&launcher, &words, Some(&"the kubeconfig".into()))
    }

    fn wait_until(mut condition: impl FnMut() -> bool) {
        let limit = Instant::now() + Duration::from_mins(5);
        while !condition() {
            assert!(Instant::now() < limit);
            sleep(Duration::from_millis(5));
        }
    }

    #[tokio::test]
    async fn a_tunnel_has_its_own_session_and_a_private_kubeconfig_that_ends_with_it() {
        let folder = PrivateFolder::new().unwrap();
        let script = "echo $$; echo $KUBECONFIG >&2; exec sleep 600";
        let mut tunnel = started(&folder, &["sh", "-c", script]).unwrap();
        wait_until(|| tunnel.last_output().len() == 2);
        let [id, file] = tunnel.last_output().try_into().unwrap();
        let id = Pid::from_raw(id.parse().unwrap());
        assert_eq!(getsid(Some(id)), Ok(id));
        assert_eq!(fs::read_to_string(&file).unwrap(), "the kubeconfig");
        let mode = fs::metadata(&file).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0);
        assert!(!tunnel.has_ended());

        drop(tunnel);
        assert!(getsid(Some(id)).is_err() && !Path::new(&file).exists());
    }

    #[tokio::test]
    async fn a_tunnels_children_end_with_it_even_if_they_ignore_sigterm() {
        let folder = PrivateFolder::new().unwrap();
        let pipe = folder.fresh("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let script = "(trap '' TERM; exec sleep 600 >\"$0\") & wait";
        let tunnel = started(&folder, &["sh", "-c", script, pipe.to_str().unwrap()]).unwrap();
        let mut held = fs::File::open(pipe).unwrap();
        drop(tunnel);
        let reader = std::thread::spawn(move || io::copy(&mut held, &mut io::sink()));
        // The pipe ends when its last writer does.
        wait_until(|| reader.is_finished());
    }

    #[tokio::test]
    async fn an_ended_tunnel_leaves_its_last_lines_and_a_missing_program_does_not_start() {
        let folder = PrivateFolder::new().unwrap();
        let mut tunnel = started(&folder, &["sh", "-c", "seq 30; printf lost; exit 1"]).unwrap();
        wait_until(|| tunnel.has_ended());
        let lines = tunnel.last_output();
        assert_eq!((&*lines[0], &*lines[9]), ("22", "lost"));

        let missing = started(&folder, &["./no-such-program"]);
        assert!(matches!(missing, Err(CommandFailure::NotStarted(_))));
    }
}
