//! Prints a command's result.

use std::io::{self, ErrorKind, Write};

use super::exit;
use crate::model::problem::{Problem, Result};
use crate::setup::{Invocation, job_log};

/// If a reader such as `head` closes the pipe early, the command still succeeds.
pub fn print(text: &[u8]) -> Result<u8> {
    let mut stdout = io::stdout();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Problem::failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(exit::DONE),
    }
}

/// Prints a result that holds text from Terraform, a hook or a cluster. In a CI job, the text is
/// escaped so that the runner finds no commands in it.
pub fn print_escaped(text: &str, invocation: &Invocation) -> Result<u8> {
    print(job_log::escape(text, &invocation.environment).as_bytes())
}
