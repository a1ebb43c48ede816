//! The token that keeps all code but the `Writer` from writing.
//!
//! The ports name this type, although they know nothing else of the engine. It cannot be defined in
//! `ports`, because Rust can restrict a constructor only to a module that contains the type.

/// Each method of a port that changes a state, a cluster or a cloud asks for one.
pub struct Permit(());

impl Permit {
    pub(super) fn new() -> Self {
        Self(())
    }

    /// For the tests of a port's implementation, which run without the engine.
    #[cfg(test)]
    pub fn for_a_test() -> Self {
        Self::new()
    }
}
