//! The values that a plan gives resources and outputs, before and after.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use serde::Deserialize;
use serde_json::Value;

use super::address::{InstanceAddress, ModulePath};

/// Each resource that a plan creates, updates or replaces, and each output that it has evaluated.
pub type Edits = BTreeMap<Edited, Edit>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edited {
    Resource(InstanceAddress),
    /// An output of the root module. It is treated as a resource with the one attribute `value`.
    Output(String),
}

/// The one attribute of an output.
pub const OUTPUT_VALUE: &str = "value";

/// The values of one resource or output. They hold secrets.
///
/// The three fields of marks have the shape of the values, with `true` for each part that they mark.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// Null if the object is created or replaced.
    pub before: Value,
    /// The values of the object that is replaced, if there is one.
    pub replaced: Value,
    pub after: Value,
    pub after_unknown: Value,
    pub before_sensitive: Value,
    pub after_sensitive: Value,
    /// The parts that force a replacement. Each is given by the names and indexes that lead to it.
    pub replace_paths: Vec<Vec<Value>>,
}

impl Edit {
    /// Whether the object is created or replaced, rather than updated in place.
    pub fn is_new(&self) -> bool {
        self.before.is_null()
    }
}

/// The part of a path that leads from plain Terraform's data directory to those of the environments.
pub const ENVIRONMENTS_FOLDER: &str = "/stagectl/env/";

/// The signs that the `path.module` of an environment's downloaded modules may be in its state.
#[derive(Default)]
pub struct ModulePathUse {
    /// The state names an environment's data directory, as release 0.2.0 left it.
    pub is_old_path_stored: bool,
    /// The downloaded modules that do more with their path than read files.
    pub passed_on_by: BTreeSet<ModulePath>,
    /// Files have been written into the modules, which a plan with the old paths would not see.
    pub has_written_files: bool,
}

/// A plan's values with nothing left out, and where its downloaded modules are.
#[derive(Default)]
pub struct ModulePathEdits {
    /// How `path.module` starts, such as `.terraform/modules/`.
    pub folder: String,
    /// How `abspath(path.module)` starts.
    pub absolute_folder: String,
    /// Here a replaced object keeps its `before`.
    pub edits: Edits,
}

/// A change to one text among an object's attributes. It may hold secrets.
#[derive(Clone)]
pub struct TextEdit {
    /// The names and indexes that lead to the text.
    pub place: Vec<Value>,
    pub old: String,
    pub new: String,
}

impl Display for Edited {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(address) => address.fmt(f),
            Self::Output(name) => write!(f, "output.{name}"),
        }
    }
}
