//! A pipeline's manual runs.
