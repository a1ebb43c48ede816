//! The integration tests: stagectl against real programs. `tests/README.md` is the guide.

mod rig;
mod test_cloud;
mod up_and_down;
