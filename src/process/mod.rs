//! Supervises child processes.
