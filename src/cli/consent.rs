//! The ways in which a user allows a run: the prompt, flags and approval files.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use sha2::{Digest, Sha256};

use super::Invocation;
use crate::engine::approval::{Approval, Subject};
use crate::engine::facts::request::{Consent, Permission};
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::Project;

/// Room for about a hundred thousand changes.
const MAX_APPROVAL_MIB: u64 = 16;

/// The flags of `up` and `down`.
#[derive(Debug, Args)]
pub struct ConsentFlags {
    /// Apply without asking
    #[arg(long, conflicts_with = "approval")]
    auto_approve: bool,
    /// Apply what `plan --save-approval` wrote, and nothing more
    #[arg(long, value_name = "FILE")]
    approval: Option<PathBuf>,
    /// Ask before each apply, and not once for the whole run
    #[arg(long, conflicts_with_all = ["auto_approve", "approval"])]
    pub ask_each_step: bool,
}

/// Works out, on demand, what an approval of this run is tied to.
pub type SubjectOf<'a> = &'a dyn Fn() -> Result<Subject, Problem>;

/// Reads a flag that can be given bare or with values.
pub fn permission(values: &[String]) -> Permission {
    let (bare, names): (Vec<_>, Vec<_>) = values.iter().cloned().partition(String::is_empty);
    Permission {
        unnamed: !bare.is_empty(),
        names,
    }
}

impl Invocation {
    pub fn consent(
        &self,
        flags: &ConsentFlags,
        subject: SubjectOf<'_>,
    ) -> Result<Consent, Problem> {
        if let Some(file) = &flags.approval {
            let approval = read_approval(&self.path(file))
                .map_err(|error| error.to_string())
                .and_then(|bytes| Approval::parse(&bytes))
                .map_err(|reason| {
                    Problem::usage(format!(
                        "cannot read the approval {}: {reason}",
                        file.display()
                    ))
                    .hint("make one with `stagectl plan --save-approval FILE`")
                })?;
            approval.check(&subject()?)?;
            return Ok(Consent::Approved(Box::new(approval)));
        }
        match (flags.auto_approve, std::io::stdin().is_terminal()) {
            (true, _) => Ok(Consent::Automatic),
            (false, true) => Ok(Consent::Prompt),
            (false, false) => Err(
                Problem::refused("there is no terminal to ask for consent on").hint(
                    "pass --auto-approve, or --approval FILE from `stagectl plan --save-approval \
                 FILE`",
                ),
            ),
        }
    }

    /// Covers `stages.toml` too, whose hooks run with the deployment's credentials.
    pub fn configuration_digest(&self, project: &Project) -> String {
        let digest = Sha256::new()
            .chain_update(&project.workspace.digest)
            .chain_update(
                project
                    .workspace
                    .attachments_digest(&project.config.terraform.dir),
            )
            .chain_update(std::fs::read(self.config_file()).unwrap_or_default());
        hex(&digest.finalize())
    }
}

fn read_approval(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = MAX_APPROVAL_MIB << 20;
    std::fs::File::open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)?;
    match bytes.len() as u64 > limit {
        true => Err(io::Error::other(format!(
            "it is larger than {MAX_APPROVAL_MIB} MiB"
        ))),
        false => Ok(bytes),
    }
}

pub fn check_confirmation(
    name: Option<&str>,
    protected: bool,
    confirmation: Option<&str>,
) -> Result<(), Problem> {
    let title = match (name, confirmation) {
        (_, Some(other)) if name != confirmation => {
            format!("--confirm {other} does not name the environment of this run")
        }
        (Some(name), None) if protected => format!("the environment {name} is protected"),
        _ => return Ok(()),
    };
    Err(Problem::refused(title).hint(match name {
        Some(name) => format!("to tear {name} down, pass --confirm {name}"),
        None => "choose the environment with --env".to_owned(),
    }))
}
