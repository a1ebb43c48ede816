//! Which fields count as drift, and what a repair changes.
