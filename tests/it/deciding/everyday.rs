//! What `status`, `stages` and a run's messages tell.
