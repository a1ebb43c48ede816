//! The ways in which a user allows a run: the prompt, options and approval files.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Invocation;
use crate::engine::approval::{Approval, Subject};
use crate::engine::facts::request::Consent;
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::Project;

/// This limit leaves room for about a hundred thousand changes.
const MAX_APPROVAL_MIB: u64 = 16;

/// How the user allows `up` or `down` to apply. With no flag set, stagectl asks once.
pub struct ConsentOptions {
    pub auto_approve: bool,
    pub approval: Option<PathBuf>,
    pub ask_each_step: bool,
}

/// Works out, on demand, what an approval of this run is tied to.
pub type SubjectOf<'a> = &'a dyn Fn() -> Result<Subject, Problem>;

impl Invocation {
    pub fn consent(
        &self,
        options: &ConsentOptions,
        subject: SubjectOf<'_>,
    ) -> Result<Consent, Problem> {
        if let Some(file) = &options.approval {
            let approval = read_approval(&self.path(file)).map_err(|reason| {
                Problem::usage(format!(
                    "cannot read the approval {}: {reason}",
                    file.display()
                ))
                .hint("make one with `stagectl plan --save-approval FILE`")
            })?;
            approval.check(&subject()?)?;
            return Ok(Consent::Approved(Box::new(approval)));
        }
        if options.auto_approve {
            return Ok(Consent::Automatic);
        }
        if io::stdin().is_terminal() {
            return Ok(Consent::Prompt);
        }
        let hint =
            "pass --auto-approve, or --approval FILE from `stagectl plan --save-approval FILE`";
        Err(Problem::refused("there is no terminal on which to ask for confirmation").hint(hint))
    }

    /// A digest of the code, for an approval. It covers `stages.toml` too, because the hooks in
    /// that file run with the deployment's credentials.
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

fn read_approval(path: &Path) -> Result<Approval, String> {
    let mut bytes = Vec::new();
    let limit = MAX_APPROVAL_MIB << 20;
    std::fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > limit {
        return Err(format!("it is larger than {MAX_APPROVAL_MIB} MiB"));
    }
    Approval::parse(&bytes)
}

pub fn write_approval(file: &Path, approval: &Approval) -> Result<(), Problem> {
    serde_json::to_string_pretty(approval)
        .map_err(std::io::Error::from)
        .and_then(|text| std::fs::write(file, text + "\n"))
        .map_err(|error| {
            Problem::failed(format!(
                "cannot write the approval {}: {error}",
                file.display()
            ))
        })
}

/// Checks `--confirm`. A protected environment needs it, and it must name the run's environment.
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
