//! `drift` exits 0 only when it has compared everything, and everything matches.
