//! The ways in which a user allows a run: the prompt, flags and approval files.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use sha2::{Digest, Sha256};

use super::Invocation;
use crate::engine::approval::{Approval, Subject};
use crate::engine::{Consent, Permission, Project};
use crate::model::hex;
use crate::model::problem::Problem;

/// The flags of `up` and `down`.
#[derive(Debug, Args)]
pub struct ConsentFlags {
    /// Apply without asking
    #[arg(long, conflicts_with = "approval")]
    auto_approve: bool,
    /// Apply what `plan --save-approval` wrote, and nothing more
    #[arg(long, value_name = "FILE")]
    approval: Option<PathBuf>,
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
            let approval = std::fs::read(self.path(file))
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
        let file = self.path(
            self.common
                .config
                .as_deref()
                .unwrap_or("stages.toml".as_ref()),
        );
        let digest = Sha256::new()
            .chain_update(&project.workspace.digest)
            .chain_update(
                project
                    .workspace
                    .attachments_digest(&project.config.terraform.dir),
            )
            .chain_update(std::fs::read(file).unwrap_or_default());
        hex(&digest.finalize())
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
