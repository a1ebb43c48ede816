//! Decides whether a run's state is proven to belong to its environment alone.
//!
//! A run cannot tell whether a variable or a flag is given to it alone, or to every environment.
//! For example, `TF_HTTP_ADDRESS` may be set for one job or for the whole project. So each other
//! environment is located twice, with and without this run's variables and flags. If that does not
//! set the states apart, a setting that holds this environment's name does, and so does `own_state
//! = true`.

use super::{Comparison, Source, StateLocation, names};
use crate::model::problem::{Problem, Result};

/// The environment of this run.
pub struct Own<'a> {
    pub name: &'a str,
    pub state_name: Option<&'a str>,
    /// The heading of its table in `stages.toml`, as in `env.prod`.
    pub table: String,
    /// Whether the user has declared, with `own_state = true`, that nothing else uses this state.
    pub own_state: bool,
    pub location: StateLocation,
}

/// An environment with whose state the run's state is compared.
pub struct Other {
    pub name: String,
    pub state_name: Option<String>,
    pub relation: Relation,
    /// Its state according to the files alone.
    pub written: StateLocation,
    /// Its state if it got this run's flags and variables too.
    pub with_our_inputs: StateLocation,
    /// Its state according to its last `init` in this checkout. That may be out of date, so it can
    /// show that a state is shared, but never that it is not.
    pub remembered: StateLocation,
}

/// Why the other environment is compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Declared,
    /// A made-up environment that stands for all other matches of this pattern, which is the run's
    /// own.
    Sibling(String),
    /// An environment that matches a pattern, and whose name occurs in the run's settings. It may
    /// not exist.
    Mentioned,
}

pub fn check(own: &Own<'_>, others: &[Other]) -> Result<()> {
    for other in others {
        for theirs in [&other.written, &other.remembered] {
            if own.location.compare(theirs) == Comparison::Same {
                return Err(shared(own, other));
            }
        }
    }
    if own.location.init_chooses_workspace && !others.is_empty() {
        return Err(no_workspace(own));
    }
    let mut first_unproven = None;
    for other in others {
        if other.relation == Relation::Mentioned || is_elsewhere(&own.location, other) {
            continue;
        }
        // The other environment cannot run until it names a workspace, and is checked then.
        if other.with_our_inputs.init_chooses_workspace {
            continue;
        }
        let clues = clues(&own.location, other);
        match first_named(&clues, own, others) {
            Named::Own => {}
            Named::Other(named, setting) => {
                let note = format!("this run's `{setting}` holds the name of {}", named.name);
                return Err(shared(own, named).note(note));
            }
            Named::Nobody if own.own_state => {}
            Named::Nobody => {
                first_unproven.get_or_insert_with(|| not_shown(own, other, &clues));
            }
        }
    }
    first_unproven.map_or(Ok(()), Err)
}

/// Whether one part differs, whichever of this run's inputs the other environment gets too.
fn is_elsewhere(ours: &StateLocation, other: &Other) -> bool {
    let theirs = other.written.parts.iter().zip(&other.with_our_inputs.parts);
    let mut parts = ours.parts.iter().zip(theirs);
    parts.any(|(ours, (written, with_our_inputs))| {
        ours.compare(with_our_inputs) == Comparison::Different
            && ours.compare(written) != Comparison::Same
    })
}

/// The settings that would set the two states apart if they were this environment's alone.
fn clues<'a>(ours: &'a StateLocation, other: &Other) -> Vec<&'a Source> {
    let theirs = other.written.parts.iter().zip(&other.with_our_inputs.parts);
    let mut clues = Vec::new();
    for (part, (written, with_our_inputs)) in ours.parts.iter().zip(theirs) {
        if part.compare(written) == Comparison::Same {
            continue;
        }
        let is_undecided = part.compare(with_our_inputs) == Comparison::Undecided;
        for source in &part.sources {
            let is_written_for_both = written.sources.contains(source);
            let comes_from_outside = with_our_inputs.sources.contains(source);
            if !is_written_for_both && (comes_from_outside || is_undecided) {
                clues.push(source);
            }
        }
    }
    clues
}

enum Named<'a> {
    Own,
    /// Another environment, and the setting that holds its name.
    Other(&'a Other, &'static str),
    Nobody,
}

/// Finds the environment that the clues name. The most specific setting that holds a name decides,
/// so `dev.tfstate` may lie in the bucket `prod-states`. If that setting holds both this
/// environment's name and another's, the other counts.
fn first_named<'a>(clues: &[&Source], own: &Own<'_>, others: &'a [Other]) -> Named<'a> {
    let mut known = vec![own.name];
    known.extend(own.state_name);
    let mut owners = vec![None; known.len()];
    for other in others {
        if other.relation == Relation::Declared {
            known.push(&other.name);
            known.extend(other.state_name.as_deref());
            owners.resize(known.len(), Some(other));
        }
    }
    for clue in clues {
        let held = names::held_in(&clue.text, &known);
        if let Some(other) = held.iter().find_map(|index| owners[*index]) {
            return Named::Other(other, clue.setting);
        }
        if !held.is_empty() {
            return Named::Own;
        }
    }
    Named::Nobody
}

fn shared(own: &Own<'_>, other: &Other) -> Problem {
    let problem = match &other.relation {
        Relation::Sibling(pattern) => Problem::usage(format!(
            "all environments that match `{pattern}` would share one state"
        ))
        .hint(if own.location.may_have_workspaces() {
            "put ${env} into `workspace`, or into the setting that names the state"
        } else {
            "put ${env} into `state_name`, or into the address in `backend_config`"
        }),
        Relation::Declared | Relation::Mentioned => Problem::usage(format!(
            "the environments {} and {} would share one state",
            own.name, other.name
        ))
        .hint(
            "leave the one that is deployed as it is, and give the other its own `workspace`, its \
             own key or path in `backend_config`, or in GitLab its own `state_name`",
        ),
    };
    problem
        .note(
            "`backend_config` works only with a `backend` block, and `state_name` only with \
         GitLab's managed state",
        )
        .note("--backend-config, and variables such as TF_STATE_NAME, win over stages.toml")
}

fn no_workspace(own: &Own<'_>) -> Problem {
    Problem::usage(format!(
        "nothing shows that the environment {} has a workspace of its own",
        own.name
    ))
    .note("this backend has no default workspace, so `init` may select another environment's")
    .hint(format!(
        "write workspace = \"NAME\" under [{}], or set TF_WORKSPACE for this environment alone",
        own.table
    ))
}

/// The message does not repeat any setting's value, since an address may hold a token.
fn not_shown(own: &Own<'_>, other: &Other, clues: &[&Source]) -> Problem {
    let both = match &other.relation {
        Relation::Sibling(pattern) => format!("that match `{pattern}`"),
        Relation::Declared | Relation::Mentioned => format!("{} and {}", own.name, other.name),
    };
    let cause = match clues.first() {
        Some(clue) => format!(
            "this run's `{}` does not hold the name `{}`, and the other's may lead to the same \
             place, through a project-wide variable or under another name",
            clue.setting, own.name
        ),
        None => "no setting that stagectl can read tells them apart".to_owned(),
    };
    Problem::usage(format!(
        "nothing shows that the environments {both} have different states"
    ))
    .note(cause)
    .hint("give each its own `workspace`, `backend_config` or, in GitLab, `state_name`")
    .hint(format!(
        "or, if you have checked that only {} uses this state, write own_state = true under [{}]",
        own.name, own.table
    ))
}
