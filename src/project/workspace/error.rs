//! Why a configuration cannot be loaded.

use std::path::PathBuf;

use super::folder::MAX_FILE_MIB;
use crate::model::address::ModulePath;
use crate::model::problem::{Problem, Snippet};

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{} holds no Terraform configuration", folder.display())]
    Empty { folder: PathBuf },
    #[error("{} is larger than the limit of {MAX_FILE_MIB} MiB", path.display())]
    TooLarge { path: PathBuf },
    #[error("{} is saved as UTF-16", path.display())]
    Utf16 { path: PathBuf },
    #[error("{module} {reason}")]
    NotInstalled {
        module: ModulePath,
        reason: &'static str,
        snippet: Box<Snippet>,
    },
    #[error("these depend on each other in a cycle: {}", members.join(", "))]
    Cycle {
        members: Vec<String>,
        snippet: Option<Box<Snippet>>,
    },
    #[error("{message}")]
    Invalid {
        message: String,
        hint: &'static str,
        snippet: Box<Snippet>,
    },
}

impl WorkspaceError {
    /// Whether running `init` would fix the error.
    pub fn needs_init(&self) -> bool {
        matches!(self, Self::NotInstalled { .. })
    }
}

impl From<WorkspaceError> for Problem {
    fn from(error: WorkspaceError) -> Self {
        let problem = Self::usage(error.to_string());
        match error {
            WorkspaceError::Unreadable { .. } => {
                problem.hint("check that it exists and that you may read it")
            }
            WorkspaceError::Empty { .. } => {
                problem.hint("run stagectl in the root module's folder, or name that with `-C DIR`")
            }
            WorkspaceError::TooLarge { .. } => {
                problem.hint("split the file, or move its data to one that `file()` reads")
            }
            WorkspaceError::Utf16 { .. } => problem.hint("save it as UTF-8"),
            WorkspaceError::NotInstalled { snippet, .. } => problem
                .at(*snippet)
                .hint("run `terraform init` or `tofu init`"),
            WorkspaceError::Cycle { snippet, .. } => Self { snippet, ..problem }
                .hint("remove one of the references or `depends_on` entries between them"),
            WorkspaceError::Invalid { hint, snippet, .. } => problem.at(*snippet).hint(hint),
        }
    }
}
