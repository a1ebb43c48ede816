//! Finds the Terraform or OpenTofu program and tells which it is.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::model::Environment;
use crate::model::problem::Problem;

const OLDEST: (u32, u32) = (1, 9);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    pub path: PathBuf,
    pub opentofu: bool,
    pub version: (u32, u32),
    /// The name and the full version, such as `Terraform 1.15.5`.
    pub title: String,
}

impl Binary {
    /// Whether `apply` must be given the variables again. A saved plan lacks the ephemeral ones,
    /// and OpenTofu compares the others with the plan. Earlier versions refuse variables together
    /// with a saved plan.
    pub fn applies_with_variables(&self) -> bool {
        let first_version = if self.opentofu { (1, 11) } else { (1, 10) };
        self.version >= first_version
    }

    /// Whether a destroy that only forgets an object, under `destroy = false`, ends with an error
    /// unless it is given `-suppress-forget-errors`.
    pub fn fails_after_forgetting(&self) -> bool {
        self.opentofu && self.version >= (1, 12)
    }

    /// Whether a subcommand that makes no plan takes variables. OpenTofu reads them for the
    /// backend, module sources and encryption; Terraform reads `const` ones for module sources.
    pub fn takes_early_variables(&self, subcommand: &str) -> bool {
        let loads_modules = matches!(
            subcommand,
            "init" | "get" | "show" | "state" | "graph" | "providers" | "validate"
        );
        self.opentofu || (self.version >= (1, 15) && loads_modules)
    }
}

pub fn find(wanted: Option<&Path>) -> Result<PathBuf, Problem> {
    let found = match wanted {
        Some(name) => which::which(name).map_err(|_| format!("cannot find `{}`", name.display())),
        None => which::which("terraform")
            .or_else(|_| which::which("tofu"))
            .map_err(|_| "neither `terraform` nor `tofu` is on PATH".to_owned()),
    };
    found.map_err(|title| {
        Problem::usage(title).hint(
            "install Terraform or OpenTofu, or name the program with --terraform or with `binary` \
             under [terraform] in stages.toml",
        )
    })
}

/// Runs `version` in the root module, where a version manager such as tfenv finds its settings.
pub async fn identify(
    path: PathBuf,
    directory: &Path,
    environment: &Environment,
) -> Result<Binary, Problem> {
    let output = tokio::process::Command::new(&path)
        .arg("version")
        .current_dir(directory)
        .env_clear()
        .envs(
            environment
                .iter()
                .filter(|(name, _)| !name.starts_with("TF_CLI_ARGS")),
        )
        // Without this, Terraform would look online for a newer version.
        .env("CHECKPOINT_DISABLE", "1")
        .stdin(Stdio::null())
        .output()
        .await
        .map_err(|error| Problem::usage(format!("cannot run `{}`: {error}", path.display())))?;
    let Some(binary) = parse(&path, &String::from_utf8_lossy(&output.stdout)) else {
        return Err(Problem::usage(format!(
            "`{}` is neither Terraform nor OpenTofu",
            path.display()
        ))
        .notes(String::from_utf8_lossy(&output.stderr).lines().take(5))
        .hint("check what its `version` command prints"));
    };
    if binary.version < OLDEST {
        return Err(Problem::usage(format!("{} is too old", binary.title))
            .hint(format!("use version {}.{} or later", OLDEST.0, OLDEST.1)));
    }
    Ok(binary)
}

fn parse(path: &Path, output: &str) -> Option<Binary> {
    output.lines().find_map(|line| {
        let (name, number) = line.trim().split_once(" v")?;
        let mut parts = number.split('.').map(str::parse);
        let version = (parts.next()?.ok()?, parts.next()?.ok()?);
        matches!(name, "Terraform" | "OpenTofu").then(|| Binary {
            path: path.to_owned(),
            opentofu: name == "OpenTofu",
            version,
            title: format!("{name} {number}"),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_after_the_output_of_a_version_manager() {
        let read =
            |output| parse(Path::new("x"), output).map(|found| (found.opentofu, found.version));
        assert_eq!(
            read("Using v1.2.3\nOpenTofu v1.11.5\non linux"),
            Some((true, (1, 11)))
        );
        assert_eq!(read("Terraform v1.10.0-beta1\n"), Some((false, (1, 10))));
        assert_eq!(read("Terragrunt v1.0.6\n"), None);
    }
}
