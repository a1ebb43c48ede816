//! The integration tests: stagectl against real programs. `tests/README.md` is the guide.

mod approvals;
mod environments;
mod examples;
mod gate;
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
mod test_cloud;
mod up_and_down;
mod waits;
