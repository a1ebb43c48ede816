//! Finds the environment and folder that Terraform runs with, and checks whether they rule the
//! relay out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::{getegid, geteuid};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::net::unix::UCred;

use super::provider::ProcessContext;
use crate::model::Environment;
use crate::terraform::call::attachment::REATTACH;

const ELSEWHERE: &str = "Terraform runs in a sandbox, in another folder or as another user";

/// Reads the environment and folder from the Terraform process itself, since a wrapper may have
/// given it other credentials than stagectl has.
pub fn context_of(caller: UCred) -> io::Result<ProcessContext> {
    let pid = caller.pid().ok_or(io::ErrorKind::Unsupported)?;
    let is_same_user = caller.uid() == geteuid().as_raw() && caller.gid() == getegid().as_raw();
    if !is_same_user || !shares_our_namespaces(pid) {
        return Err(io::Error::other(ELSEWHERE));
    }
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
    let directory = process.cwd().ok_or_else(|| io::Error::other(ELSEWHERE))?;
    Ok(ProcessContext {
        directory: directory.to_owned(),
        variables,
    })
}

/// `attachments` is unique to the call, and so proves that this is the right process.
pub fn check_is_this_call(
    context: &ProcessContext,
    attachments: &str,
    directory: &Path,
) -> io::Result<()> {
    let environment = context.environment();
    let is_this_call = environment
        .get(REATTACH)
        .is_some_and(|value| value == attachments);
    if !is_this_call || context.directory != directory.canonicalize()? {
        return Err(io::Error::other(ELSEWHERE));
    }
    match reason_not_to_relay(&environment, &context.directory) {
        Some(reason) => Err(io::Error::other(reason)),
        None => Ok(()),
    }
}

/// Whether the process sees the same network and files as a provider that stagectl starts. Only
/// Linux has namespaces, so this is always true elsewhere.
fn shares_our_namespaces(pid: i32) -> bool {
    let link = |process: &str, name| fs::read_link(format!("/proc/{process}/{name}")).ok();
    let mut names = ["ns/net", "ns/mnt", "ns/user", "root"].into_iter();
    names.all(|name| link(&pid.to_string(), name) == link("self", name))
}

/// The reason why Terraform must start the providers itself, if there is one.
pub fn reason_not_to_relay(environment: &Environment, directory: &Path) -> Option<String> {
    let set = environment.iter().filter(|(_, value)| !value.is_empty());
    let mut names = set.map(|(name, _)| name.as_str());
    // Providers' logs are written only if Terraform starts them. A beta switch changes the schema
    // of the Azure provider, so a cached schema would be wrong.
    let switch = names.find(|name| {
        let logs_providers = ["TF_LOG", "TF_LOG_PROVIDER"].contains(name);
        let is_azure_beta = name.starts_with("ARM_") && name.contains("_BETA");
        logs_providers || is_azure_beta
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

/// Every CLI configuration file that Terraform or OpenTofu may read.
fn configuration_files(environment: &Environment) -> Vec<PathBuf> {
    let path = |name: &str| {
        let value = environment.get(name).filter(|value| !value.is_empty());
        value.map(PathBuf::from)
    };
    if let Some(only) = path("TF_CLI_CONFIG_FILE").or_else(|| path("TERRAFORM_CONFIG")) {
        return vec![only];
    }
    let home = path("HOME").or_else(std::env::home_dir).unwrap_or_default();
    let opentofu = path("XDG_CONFIG_HOME").map(|folder| folder.join("opentofu"));
    let folders = opentofu.into_iter().chain([home.join(".terraform.d")]);
    let entries = folders.flat_map(fs::read_dir).flatten().flatten();
    let in_folders = entries.filter(|entry| {
        let name = entry.file_name().display().to_string();
        name == "tofurc" || name.contains(".tfrc")
    });
    let in_home = [".terraformrc", ".tofurc"].map(|name| home.join(name));
    in_folders
        .map(|entry| entry.path())
        .chain(in_home)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dev_overrides_are_found_in_every_cli_configuration_file() {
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
            let home = home.path();
            let file = home.join(file);
            let environment = Environment::from([
                ("HOME".into(), home.display().to_string()),
                (variable.into(), home.join(value).display().to_string()),
            ]);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, "provider_installation {}").unwrap();
            assert_eq!(reason_not_to_relay(&environment, home), None);
            fs::write(&file, "provider_installation { dev_overrides {} }").unwrap();
            assert!(
                reason_not_to_relay(&environment, home).is_some(),
                "{file:?}"
            );
        }
    }

    #[test]
    fn provider_logging_and_azure_beta_switches_rule_the_relay_out() {
        for (name, value, is_ruled_out) in [
            ("TF_LOG", "debug", true),
            ("TF_LOG", "", false),
            ("TF_LOG_PROVIDER", "debug", true),
            ("TF_LOG_CORE", "debug", false),
            ("ARM_FIVEPOINTZERO_BETA", "true", true),
            ("ARM_CLIENT_ID", "a", false),
        ] {
            let variables = [(name, value), ("TF_CLI_CONFIG_FILE", "/dev/null")];
            let environment = variables.map(|(name, value)| (name.into(), value.into()));
            let reason = reason_not_to_relay(&environment.into(), Path::new("/"));
            assert_eq!(reason.is_some(), is_ruled_out, "{name}={value}");
        }
    }
}
