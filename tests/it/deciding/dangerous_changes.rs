//! Dangerous changes are named before the question.
