//! Decides from a series of probes whether a gate is open.

use std::time::Duration;

use crate::ports::cluster::{Fault, Layer};

/// How long a new grant may take to spread. Azure's role assignments are the slowest.
pub const GRANT_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Requirements {
    /// How many probes must succeed in a row. A new grant reaches the API servers behind a load
    /// balancer one by one.
    successes: u32,
    /// How long a 403 counts as a grant that is still spreading.
    grant_time: Duration,
    timeout: Duration,
}

impl Requirements {
    pub fn for_known_server(timeout: Duration) -> Self {
        Self {
            successes: 1,
            grant_time: Duration::ZERO,
            timeout,
        }
    }

    /// An identity that is confined to a namespace always gets a 403 from the probe. So if the
    /// provider already has objects in the state, a 403 is waited out only briefly.
    pub fn for_new_server(has_objects: bool, timeout: Duration) -> Self {
        let grant_time = if has_objects {
            Duration::from_secs(30)
        } else {
            GRANT_TIME
        };
        Self {
            successes: 3,
            grant_time,
            timeout,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// The probe succeeded, but more successes are needed.
    Confirm,
    Wait(Fault),
    Closed(Fault),
}

pub struct ProbeSeries {
    requirements: Requirements,
    successes: u32,
}

impl ProbeSeries {
    pub fn new(requirements: Requirements) -> Self {
        Self {
            requirements,
            successes: 0,
        }
    }

    pub fn judge(&mut self, probe: Result<(), Fault>, elapsed: Duration) -> Verdict {
        let Requirements {
            successes,
            grant_time,
            timeout,
        } = self.requirements;
        match probe {
            Ok(()) => {
                self.successes += 1;
                if self.successes >= successes {
                    Verdict::Open
                } else {
                    Verdict::Confirm
                }
            }
            // A lasting 403 opens the gate: the provider is authenticated, and may well have the
            // rights that its own objects need.
            Err(fault) if fault.layer == Layer::Forbidden && elapsed >= grant_time.min(timeout) => {
                Verdict::Open
            }
            Err(fault) if elapsed >= timeout => Verdict::Closed(fault),
            Err(fault) => {
                self.successes = 0;
                Verdict::Wait(fault)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges one probe a second: `.` succeeds, `1` is a 401 and `3` is a 403.
    fn verdicts(probes: &str) -> String {
        let seconds = Duration::from_secs;
        let mut series = ProbeSeries::new(Requirements {
            successes: 3,
            grant_time: seconds(3),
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
                match series.judge(probe, seconds(second)) {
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
