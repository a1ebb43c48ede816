//! Decides from a series of probes whether a gate is open, and which rights it waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::address::{Blocks, InstanceAddress, ProviderAddress, ResourceAddress};
use crate::model::change::Change;
use crate::model::state::State;
use crate::ports::cluster::{Fault, Layer};
use crate::project::Project;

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

/// Chooses one new object to stand for all those of its provider and type.
///
/// An object that depends on another change of the plan may get its right from that change, such
/// as a script, a namespace or a role binding. Waiting before the apply would then be in vain, so
/// such an object is chosen only `with_dependents`.
pub fn write_samples<'p>(
    project: &'p Project,
    state: &'p State,
    changes: &'p [Change],
    with_dependents: bool,
) -> BTreeMap<(&'p ProviderAddress, &'p str), &'p InstanceAddress> {
    let managed = changes.iter().filter(|change| change.address.is_managed());
    let changed: Blocks = managed.map(|change| change.address.block()).collect();
    let follows_a_change = |block: &ResourceAddress| {
        let mut ancestors = project.workspace.with_ancestors([block]);
        ancestors.remove(block);
        !ancestors.is_disjoint(&changed)
    };
    let mut blocks = changed.clone();
    blocks.retain(|block| project.cluster_provider(block).is_some());
    blocks.retain(|block| with_dependents || !follows_a_change(block));
    let mut samples = BTreeMap::new();
    for change in changes {
        let address = &change.address;
        if change.action.creates() && blocks.contains(&address.block()) {
            for provider in project.possible_providers(state, address) {
                samples.insert((provider, address.resource.r#type.as_str()), address);
            }
        }
    }
    samples
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::decisions::project;
    use crate::model::change::Action;

    #[test]
    fn no_right_is_awaited_that_the_same_plan_may_grant() {
        let code = r#"resource "terraform_data" "grant" {}
            resource "helm_release" "app" { depends_on = [terraform_data.grant] }"#;
        let project = project(code, "");
        for (created, with_dependents, expected) in [
            ("helm_release.app", false, 1),
            ("terraform_data.grant helm_release.app", false, 0),
            ("terraform_data.grant helm_release.app", true, 1),
        ] {
            let create = |address: &str| Change::new(address.parse().unwrap(), Action::Create);
            let changes = Vec::from_iter(created.split(' ').map(create));
            let state = State::default();
            let samples = write_samples(&project, &state, &changes, with_dependents);
            assert_eq!(samples.len(), expected, "{created}");
        }
    }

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
