//! Decides whether another root module of the repository may use a run's `http` state.
//!
//! The name of a GitLab-managed state says nothing of a folder, so two root modules easily get the
//! same one. If the files give both that name, the run is refused. If the name comes from outside,
//! a run cannot see what the other root module's jobs get. Then the state's resources decide, in
//! `engine/safety/default_state.rs`.

use super::{Comparison, StateLocation, names};
use crate::model::problem::Problem;

/// What has chosen a run's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Naming {
    /// Nothing has, so the state has this default name.
    Default(String),
    InFiles,
    /// A variable, a flag, or an `init` by hand.
    FromOutside,
}

/// The root module of this run.
pub struct OwnModule {
    /// The path from the repository's root.
    pub folder: String,
    /// The heading of the table in `stages.toml` that names its state.
    pub table: String,
    pub naming: Naming,
    pub own_state: bool,
    pub location: StateLocation,
}

/// The state of one environment of another root module.
pub struct OtherState {
    /// Where it is according to the files alone.
    pub written: StateLocation,
    /// Where it would be with this run's flags and variables.
    pub with_our_inputs: StateLocation,
    pub is_named_in_files: bool,
    pub own_state: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    No,
    /// The name comes from outside, but holds the name of this root module's folder.
    Unlikely,
    Possible,
    Certain,
}

/// `states` is None if the files of the other root module, in `folder`, cannot be read.
pub fn judge(own: &OwnModule, folder: &str, states: Option<&[OtherState]>) -> Sharing {
    let mut may_be_shared = states.is_none();
    for state in states.unwrap_or_default() {
        if own.location.compare(&state.written) == Comparison::Same && must_yield(own, state) {
            return Sharing::Certain;
        }
        for theirs in [&state.written, &state.with_our_inputs] {
            may_be_shared |= own.location.compare(theirs) != Comparison::Different;
        }
    }
    if !may_be_shared || own.own_state {
        Sharing::No
    } else if own.naming == Naming::FromOutside && is_named_for_own_folder(own, folder) {
        Sharing::Unlikely
    } else {
        Sharing::Possible
    }
}

/// Whether this run is refused, given that the other's files lead to its state.
fn must_yield(own: &OwnModule, other: &OtherState) -> bool {
    match own.naming {
        Naming::Default(_) => true,
        // If the other has only the default name, its runs are the ones that are refused. If both
        // have `own_state`, the key was copied with the folder, and proves nothing.
        Naming::InFiles => other.is_named_in_files && (!own.own_state || other.own_state),
        // The other's jobs may set a name too, which wins over its files.
        Naming::FromOutside => false,
    }
}

/// Whether the state's name holds each folder that is only in this root module's path, and none
/// that is only in the other's. One is not enough, since `prod` is often a folder and a state's name.
fn is_named_for_own_folder(own: &OwnModule, other_folder: &str) -> bool {
    fn only_in<'a>(path: &'a str, other: &str) -> Vec<&'a str> {
        let is_distinct =
            |name: &&str| *name != "." && !other.split('/').any(|theirs| theirs == *name);
        path.split('/').filter(is_distinct).collect()
    }
    let mut folders = only_in(&own.folder, other_folder);
    let own_count = folders.len();
    folders.extend(only_in(other_folder, &own.folder));
    let mut held = Vec::new();
    for source in &own.location.parts[0].sources {
        held.extend(names::held_in(&source.text, &folders));
    }
    let holds_all_own = own_count > 0 && (0..own_count).all(|index| held.contains(&index));
    holds_all_own && held.iter().all(|index| *index < own_count)
}

/// The error for a state that the root module in `folder` has too. stagectl cannot tell which of
/// the two owns it.
pub fn shared(own: &OwnModule, folder: &str) -> Problem {
    const DANGER: &str = "`up` in one would destroy what the other has built";
    let both = format!("this root module and the one in `{folder}`");
    let table = &own.table;
    let Naming::Default(name) = &own.naming else {
        return Problem::usage(format!("{both} would share one state"))
            .note(DANGER)
            .hint(
                "leave the one that is deployed as it is, and give the other its own `state_name` \
                 or address",
            )
            .hint(format!(
                "or, if `{folder}` is no longer run, write own_state = true under [{table}], in \
                 this root module only"
            ));
    };
    Problem::usage(format!("{both} would share the state `{name}`"))
        .note(format!(
            "`{name}` is the default name, and the one that this root module has used so far"
        ))
        .note(format!("{DANGER}, so only one of them may keep it"))
        .hint(format!(
            "if this root module is deployed, keep its state: set state_name = \"{name}\" under \
             [{table}]"
        ))
        .hint(format!(
            "only if it has built nothing yet, give it a new, empty state: set state_name = \
             \"NAME-{name}\" under [{table}]"
        ))
}
