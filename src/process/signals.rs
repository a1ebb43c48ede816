//! Turns signals and the deadline into one request to stop.

use std::convert::Infallible;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::model::stop::{Stop, StopReason};

/// Runs `work` to its end. If a signal arrives or the deadline passes meanwhile, this requests a
/// stop through `stop`, and the work decides how to end. It fails only if signals cannot be caught.
pub async fn stop_on_signal<T>(
    deadline: Option<Duration>,
    stop: &Stop,
    events: &dyn Events,
    work: impl Future<Output = T>,
) -> Result<T, Problem> {
    let watch = Signals::catch()?.watch(deadline, stop, events);
    tokio::select! {
        biased;
        never = watch => match never {},
        result = work => Ok(result),
    }
}

pub struct Signals([Signal; 4]);

impl Signals {
    /// From here on, SIGINT, SIGTERM, SIGHUP and SIGQUIT no longer end this process.
    pub fn catch() -> Result<Self, Problem> {
        let catch = |kind| {
            signal(kind).map_err(|error| Problem::failed(format!("cannot catch signals: {error}")))
        };
        Ok(Self([
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
            catch(SignalKind::hangup())?,
            catch(SignalKind::quit())?,
        ]))
    }

    pub async fn next(&mut self) -> nix::sys::signal::Signal {
        use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        let [interrupt, terminate, hangup, quit] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => SIGINT,
            _ = terminate.recv() => SIGTERM,
            _ = hangup.recv() => SIGHUP,
            _ = quit.recv() => SIGQUIT,
        }
    }

    /// Requests a stop at the first signal or at the deadline, and only reports later signals.
    async fn watch(
        mut self,
        deadline: Option<Duration>,
        stop: &Stop,
        events: &dyn Events,
    ) -> Infallible {
        let end = Instant::now() + deadline.unwrap_or_default();
        let (reason, cause) = tokio::select! {
            signal = self.next() => (StopReason::Signal, format!("{signal} received")),
            () = tokio::time::sleep_until(end), if deadline.is_some() => {
                (StopReason::Deadline, "deadline reached".to_owned())
            }
        };
        stop.request(reason);
        let mut message = format!("{cause}: stopping once Terraform has saved its state");
        loop {
            events.emit(Event::StopRequested { message });
            self.next().await;
            message = "still stopping: a second interrupt could cost Terraform its state, so it \
                       is not passed on"
                .to_owned();
        }
    }
}
