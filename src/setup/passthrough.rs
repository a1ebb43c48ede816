//! Runs a Terraform command that the user gives, on the chosen environment's state.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use nix::sys::stat::fstat;

use super::job_log::{self, Paused};
use super::state::IfAbsent;
use super::{Invocation, project};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;
use crate::process::foreground::{self, Forward};
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::{Signals, stop_on_signal};
use crate::project::config::Config;
use crate::project::workspace;
use crate::terraform::{Driver, Settings, SharedModules, passthrough};

/// On success this usually does not return, because Terraform replaces this process.
pub async fn run(
    words: &[OsString],
    if_absent: IfAbsent,
    invocation: &Invocation,
) -> Result<ExitStatus> {
    let config = invocation.config()?;
    let chosen = config.environment(invocation.environment_name())?;
    let settings = invocation.settings(&config, chosen.as_ref()).await?;
    if let Some(stream) = settings.first_stream() {
        let title = format!("{} can be read only once", stream.display());
        return Err(
            Problem::usage(title).hint("give a plain file, or give it to Terraform after --")
        );
    }
    let mut command = settings.passthrough_command(words);
    // Terraform inherits the lock that this holds.
    let mut modules = None;
    if passthrough::needs_init(words) {
        let evaluates = passthrough::evaluates(words);
        modules = initialize(invocation, &config, settings, if_absent, evaluates).await?;
    } else if passthrough::needs_only_modules(words) {
        project::get_modules(invocation, settings).await?;
    } else if passthrough::initializes_run_backend(words) {
        settings.record_local_backend();
    }
    if let Some(modules) = &modules {
        command.env("TF_DATA_DIR", &modules.data_directory);
    }
    start(command, invocation).await
}

async fn initialize(
    invocation: &Invocation,
    config: &Config,
    settings: Settings,
    if_absent: IfAbsent,
    shares_modules: bool,
) -> Result<Option<SharedModules>> {
    let folder = PrivateFolder::new()?;
    let stop = Stop::default();
    let notices = invocation.notices();
    let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;
    let backend = backend.as_ref();
    let mut driver = Driver::new(settings, &folder, &stop, &notices);
    let prepare = async {
        invocation
            .locate_state(config, &mut driver, backend, if_absent, &notices)
            .await?;
        if driver.is_absent {
            return Err(Problem::failed("there is no state").hint("run `stagectl up` first"));
        }
        driver.initialize().await?;
        if shares_modules {
            driver.share_modules().await?;
        }
        Ok(())
    };
    let prepared = stop_on_signal(None, &stop, &notices, prepare).await?;
    stop.check()?;
    prepared?;

    if if_absent == IfAbsent::Create {
        let workspace = driver.workspace_name();
        let state = driver.describe_state(backend);
        let message = format!("workspace {workspace}, state: {state}");
        notices.emit(Event::Noted { message });
    }
    Ok(driver.take_shared_modules())
}

/// Replaces this process with Terraform. A parent that passed signals on would repeat those that
/// are sent to the whole process group, and a second interrupt can cost Terraform its state.
///
/// The exception is a CI job whose runner must ignore commands in Terraform's output. There,
/// stagectl stays as the parent, to end the pause afterwards.
async fn start(mut terraform: Command, invocation: &Invocation) -> Result<ExitStatus> {
    let failed = |error| Problem::failed(format!("cannot run Terraform: {error}"));
    let mut marks = match job_log::pause_marks(&invocation.environment) {
        Some(marks) if can_pause_around_child() => marks,
        _ => return Err(failed(terraform.exec())),
    };
    // The mark must start a line, and `output --raw` does not end its own.
    marks.end.insert(0, '\n');
    let mut signals = Signals::catch()?;
    let _paused = Paused::new(marks);
    // In a process group of its own, Terraform gets only the one interrupt that is passed on.
    terraform.process_group(0);
    foreground::run(terraform, &mut signals, Forward::OneInterrupt)
        .await
        .map_err(failed)
}

/// The marks go to stderr, so they enclose the child's stdout only if both are the same file, as
/// after `2>&1`. Stdin must not be a terminal, which a child in its own group could not read.
fn can_pause_around_child() -> bool {
    let (Ok(stdout), Ok(stderr)) = (fstat(io::stdout()), fstat(io::stderr())) else {
        return false;
    };
    let is_same_file = stdout.st_dev == stderr.st_dev && stdout.st_ino == stderr.st_ino;
    is_same_file && !io::stdin().is_terminal()
}
