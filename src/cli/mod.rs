//! The command line: arguments, wiring and exit codes.

/// Runs `stagectl` with this process's arguments and returns its exit code.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
