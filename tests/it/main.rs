//! The integration tests: stagectl against real programs. `tests/README.md` is the guide.

mod approvals;
mod aws;
mod cost;
mod environments;
mod examples;
mod failures;
mod gate;
mod gitlab_state;
mod graph;
mod help;
mod hooks;
mod inspect;
mod installation;
mod interrupts;
mod options;
mod pipeline;
mod refusals;
mod rig;
mod stages;
mod state_safety;
mod sweep;
mod teardown;
mod test_cloud;
mod up;
mod up_and_down;
mod waits;
