//! Faults on demand, which make an action on one resource fail, take long or block.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Action;
use super::world::World;
use crate::rig::Running;

pub(super) struct Fault {
    pub action: Action,
    pub resource: String,
    pub times: usize,
    pub effect: Effect,
}

#[derive(Clone)]
pub(super) enum Effect {
    Fail(String),
    FailAfterwards(String),
    Take(Duration),
    Hold(Arc<Barrier>),
}

#[derive(Default)]
pub(super) struct Barrier {
    pub reached: AtomicBool,
    pub released: OnceLock<()>,
}

/// Chooses the effect of a fault. The fault is permanent unless [`Self::times`] limits it.
#[must_use]
pub struct FaultBuilder<'a> {
    pub(super) world: &'a World,
    pub(super) action: Action,
    pub(super) resource: String,
    pub(super) times: usize,
}

impl FaultBuilder<'_> {
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Fails and changes nothing.
    pub fn fail(self, message: &str) {
        self.add(Effect::Fail(message.into()));
    }

    /// Takes effect and then fails, which leaves a new resource tainted.
    pub fn fail_afterwards(self, message: &str) {
        self.add(Effect::FailAfterwards(message.into()));
    }

    /// Takes this long on the cloud's clock, so that tokens age. Without a pace, the clock jumps.
    pub fn take(self, duration: Duration) {
        self.add(Effect::Take(duration));
    }

    /// Blocks before taking effect, until the hold is released.
    #[must_use = "dropping a hold releases it"]
    pub fn hold(self) -> Hold {
        let barrier = Arc::default();
        self.add(Effect::Hold(Arc::clone(&barrier)));
        Hold(barrier)
    }

    fn add(self, effect: Effect) {
        let Self {
            world,
            action,
            resource,
            times,
        } = self;
        world.lock().faults.push(Fault {
            action,
            resource,
            times,
            effect,
        });
    }
}

/// Keeps an action in flight, so that a test can act at exactly that point.
pub struct Hold(Arc<Barrier>);

impl Hold {
    /// Waits until `run` has started the action.
    #[track_caller]
    pub fn wait_for(&self, run: &mut Running) {
        run.wait_until("the held action starts", |_| self.0.reached.load(SeqCst));
    }

    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.released.get_or_init(|| ());
    }
}
