//! What is taken from a job, and the pipeline.
