//! What happens when a cluster refuses an apply all the same, and what else keeps a gate honest.

mod attempts;
mod pending;
mod shims;
mod write_access;

const UP: &str = "up --auto-approve --report report.json";
const NO_RETRIES: &str = "[retry]\nmax_attempts = 1\n";
