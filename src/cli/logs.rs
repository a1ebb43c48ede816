//! `stagectl logs`

use super::stdout::print_escaped;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::report::kept_log;
use crate::setup::Invocation;

pub fn run(invocation: &Invocation) -> Result<u8> {
    let config = invocation.config()?;
    // This refuses a missing or unknown environment.
    config.environment(invocation.environment_name())?;
    let Some(file) = kept_log::files(&invocation.data_directory(&config)).pop() else {
        return Err(Problem::failed("no run has left a log here")
            .note("`up`, `down` and `plan` keep one for each environment, in this checkout"));
    };
    let text = std::fs::read(&file)
        .map_err(|error| Problem::failed(format!("cannot read {}: {error}", file.display())))?;
    let message = format!("from {}", file.display());
    invocation.notices().emit(Event::Noted { message });
    print_escaped(&String::from_utf8_lossy(&text), invocation)
}
