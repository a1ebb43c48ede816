//! The last screen before the question.
