//! Which files may change during a run without stopping it.

use std::path::PathBuf;

use crate::engine::facts::inputs::Input::{self, *};
use crate::engine::facts::inputs::{Inputs, changed_by_hook, check};
use crate::model::problem::ProblemKind::{Failed, Refused};

/// Inputs with one file of this kind, or with none if `content` is empty.
fn file(kind: Input, content: &str) -> Inputs {
    if content.is_empty() {
        return Inputs::default();
    }
    let entry = (PathBuf::from("file"), (kind, content.to_owned()));
    Inputs::from_iter([entry])
}

#[test]
fn without_a_hook_only_a_new_values_file_or_a_file_in_the_state_may_change() {
    for (kind, before, now, is_written, passes) in [
        (Code, "a", "a", false, true),
        (Code, "a", "b", false, false),
        (Code, "a", "", false, false),
        (Code, "", "a", false, false),
        (Variables, "", "a", false, false),
        (Values, "", "a", false, true),
        (Values, "a", "b", false, false),
        (Values, "a", "b", true, true),
        (Values, "a", "", true, true),
    ] {
        let written = is_written.then(|| "file".into()).into_iter().collect();
        for (is_approved, refusal) in [(false, Failed), (true, Refused)] {
            let result = check(&file(kind, before), &file(kind, now), &written, is_approved);
            let found = result.err().map(|problem| problem.kind);
            assert_eq!(
                found,
                (!passes).then_some(refusal),
                "{kind:?} {before}>{now}"
            );
        }
    }
}

#[test]
fn under_an_approval_a_hook_may_change_all_but_code() {
    for (kind, now, is_approved, expected) in [
        (Code, "a", true, Ok(None)),
        (Code, "b", false, Ok(Some(Code))),
        (Code, "b", true, Err(Refused)),
        (Code, "", true, Err(Refused)),
        (Variables, "b", true, Ok(Some(Variables))),
        (Values, "b", true, Ok(Some(Values))),
    ] {
        let found = changed_by_hook(&file(kind, "a"), &file(kind, now), is_approved);
        assert_eq!(
            found.map_err(|problem| problem.kind),
            expected,
            "{kind:?} {now}"
        );
    }
}
