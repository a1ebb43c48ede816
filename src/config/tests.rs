//! Reading `stages.toml`.
