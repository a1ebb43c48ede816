//! Decides from a series of probes whether a gate is open.

use std::time::Duration;

use crate::ports::cluster::{Fault, Layer};

#[derive(Clone, Copy)]
pub struct Demands {
    /// In a row: a new grant reaches the API servers behind a load balancer one by one.
    pub successes: u32,
    /// How long a 403 counts as a grant that is still spreading.
    pub authorization: Duration,
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// A success, but not yet enough of them.
    Confirm,
    Wait(Fault),
    Closed(Fault),
}

pub struct Watch {
    demands: Demands,
    successes: u32,
    waited: bool,
}

impl Watch {
    pub fn new(demands: Demands) -> Self {
        Self {
            demands,
            successes: 0,
            waited: false,
        }
    }

    pub fn has_waited(&self) -> bool {
        self.waited
    }

    pub fn judge(&mut self, probe: Result<(), Fault>, elapsed: Duration) -> Verdict {
        let Demands {
            successes,
            authorization,
            timeout,
        } = self.demands;
        match probe {
            Ok(()) => {
                self.successes += 1;
                if self.successes >= successes {
                    Verdict::Open
                } else {
                    Verdict::Confirm
                }
            }
            // The caller is authenticated, and may well have the rights that its objects need.
            Err(fault)
                if fault.layer == Layer::Forbidden && elapsed >= authorization.min(timeout) =>
            {
                Verdict::Open
            }
            Err(fault) if elapsed >= timeout => Verdict::Closed(fault),
            Err(fault) => {
                (self.successes, self.waited) = (0, true);
                Verdict::Wait(fault)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One probe a second: `.` succeeds, `1` is a 401 and `3` a 403.
    fn verdicts(probes: &str) -> String {
        let seconds = Duration::from_secs;
        let mut watch = Watch::new(Demands {
            successes: 3,
            authorization: seconds(3),
            timeout: seconds(6),
        });
        let fault = |layer| {
            Err(Fault {
                layer,
                detail: String::new(),
            })
        };
        (0..)
            .zip(probes.chars())
            .map(|(second, probe)| {
                let probe = match probe {
                    '1' => fault(Layer::Unauthorized),
                    '3' => fault(Layer::Forbidden),
                    _ => Ok(()),
                };
                match watch.judge(probe, seconds(second)) {
                    Verdict::Open => 'O',
                    Verdict::Confirm => 'c',
                    Verdict::Wait(_) => 'w',
                    Verdict::Closed(_) => 'X',
                }
            })
            .collect()
    }

    #[test]
    fn a_failure_starts_the_count_of_successes_again() {
        assert_eq!(verdicts("..1..."), "ccwccO");
    }

    #[test]
    fn a_403_is_waited_out_for_a_bounded_time_and_a_401_closes_the_gate() {
        assert_eq!(verdicts("3333"), "wwwO");
        assert_eq!(verdicts("1111111"), "wwwwwwX");
    }
}
