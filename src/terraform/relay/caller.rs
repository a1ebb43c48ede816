//! What Terraform runs with, and whether that rules the relay out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::{getegid, geteuid};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::net::unix::UCred;

use super::provider::Surroundings;
use crate::model::Environment;

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";

/// They are read from the process itself, since a wrapper may have given it other credentials than
/// stagectl has. `attachments` is unique to the call, and shows that this is the right process.
pub fn surroundings_of(
    caller: UCred,
    attachments: &str,
    directory: &Path,
) -> io::Result<Surroundings> {
    let pid = caller.pid().ok_or(io::ErrorKind::Unsupported)?;
    let is_like_us = has_our_view(pid)
        && (caller.uid(), caller.gid()) == (geteuid().as_raw(), getegid().as_raw());
    let mut system = System::new().map_err(io::Error::other)?;
    let pid = Pid::from_u32(pid.cast_unsigned());
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_environ(UpdateKind::Always)
        .with_cwd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let process = system.process(pid).ok_or(io::ErrorKind::NotFound)?;
    let variables = Vec::from_iter(process.environ().iter().filter_map(|pair| {
        let mut halves = pair.as_bytes().splitn(2, |byte| *byte == b'=');
        let mut half = || Some(OsStr::from_bytes(halves.next()?).to_owned());
        half().zip(half())
    }));
    let texts = Environment::from_iter(
        variables
            .iter()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string())),
    );
    let directory = directory.canonicalize()?;
    let is_this_call = texts.get(REATTACH).is_some_and(|it| it == attachments);
    if !(is_like_us && is_this_call && process.cwd() == Some(&directory)) {
        return Err(io::Error::other(
            "Terraform runs in a sandbox, in another folder or as another user",
        ));
    }
    match objection(&texts, &directory) {
        Some(objection) => Err(io::Error::other(objection)),
        None => Ok(Surroundings {
            directory,
            variables,
        }),
    }
}

/// Whether it has the network and the files that a provider of ours would. Only Linux has others.
fn has_our_view(pid: i32) -> bool {
    let link = |process: &str, name| fs::read_link(format!("/proc/{process}/{name}")).ok();
    let mut names = ["ns/net", "ns/mnt", "ns/user", "root"].into_iter();
    names.all(|name| link(&pid.to_string(), name) == link("self", name))
}

/// Why providers must be left to Terraform, if they must.
pub fn objection(environment: &Environment, directory: &Path) -> Option<String> {
    let set = environment.iter().filter(|(_, value)| !value.is_empty());
    let mut names = set.map(|(name, _)| name.as_str());
    // Their logs pass through Terraform. And a beta switch changes the schema of Azure's.
    let switch = names.find(|name| {
        ["TF_LOG", "TF_LOG_PROVIDER"].contains(name)
            || name.starts_with("ARM_") && name.contains("_BETA")
    });
    if let Some(name) = switch {
        return Some(format!("{name} is set"));
    }
    let mut files = configuration_files(environment).into_iter();
    let overriding = files.find(|file| {
        let text = fs::read(directory.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&text).contains("dev_overrides")
    });
    overriding.map(|file| format!("{} has dev_overrides", file.display()))
}

/// All that Terraform or OpenTofu may read.
fn configuration_files(environment: &Environment) -> Vec<PathBuf> {
    let path = |name: &str| {
        let value = environment.get(name).filter(|it| !it.is_empty());
        value.map(PathBuf::from)
    };
    if let Some(only) = path("TF_CLI_CONFIG_FILE").or_else(|| path("TERRAFORM_CONFIG")) {
        return vec![only];
    }
    let home = path("HOME").or_else(std::env::home_dir).unwrap_or_default();
    let opentofu = path("XDG_CONFIG_HOME").map(|it| it.join("opentofu"));
    let folders = opentofu.into_iter().chain([home.join(".terraform.d")]);
    let entries = folders.flat_map(fs::read_dir).flatten().flatten();
    let in_folders = entries.filter(|entry| {
        let name = entry.file_name().display().to_string();
        name == "tofurc" || name.contains(".tfrc")
    });
    let in_home = [".terraformrc", ".tofurc"].map(|name| home.join(name));
    in_folders.map(|it| it.path()).chain(in_home).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_are_found_wherever_they_may_be_written() {
        for (variable, value, file) in [
            ("HOME", "", ".terraformrc"),
            ("HOME", "", ".tofurc"),
            ("HOME", "", ".terraform.d/dev.tfrc"),
            ("HOME", "", ".terraform.d/dev.tfrc.json"),
            ("XDG_CONFIG_HOME", "c", "c/opentofu/tofurc"),
            ("TF_CLI_CONFIG_FILE", "rc", "rc"),
            ("TERRAFORM_CONFIG", "rc", "rc"),
        ] {
            let home = tempfile::tempdir().unwrap();
            let (home, file) = (home.path(), home.path().join(file));
            let environment = Environment::from([
                ("HOME".into(), home.display().to_string()),
                (variable.into(), home.join(value).display().to_string()),
            ]);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, "provider_installation {}").unwrap();
            assert_eq!(objection(&environment, home), None);
            fs::write(&file, "provider_installation { dev_overrides {} }").unwrap();
            assert!(objection(&environment, home).is_some(), "{file:?}");
        }
    }

    #[test]
    fn a_provider_s_log_and_a_beta_schema_rule_the_relay_out() {
        for (name, value, objects) in [
            ("TF_LOG", "debug", true),
            ("TF_LOG", "", false),
            ("TF_LOG_PROVIDER", "debug", true),
            ("TF_LOG_CORE", "debug", false),
            ("ARM_FIVEPOINTZERO_BETA", "true", true),
            ("ARM_CLIENT_ID", "a", false),
        ] {
            let variables = [(name, value), ("TF_CLI_CONFIG_FILE", "/dev/null")];
            let environment = variables.map(|(name, value)| (name.into(), value.into()));
            let objection = objection(&environment.into(), Path::new("/"));
            assert_eq!(objection.is_some(), objects, "{name}={value}");
        }
    }
}
