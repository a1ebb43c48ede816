//! Dangerous changes are named before the question.

mod refused_deletes;
mod renames;
mod upgrades;

const UP: &str = "up --auto-approve";
