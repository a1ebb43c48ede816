//! Lets a Terraform that a data source or a provisioner starts work as it does without the relay.
//!
//! It would inherit `TF_REATTACH_PROVIDERS`, and its `init` would then leave the relayed providers
//! out. So a shim that drops the variable comes first on Terraform's `PATH`. One that is started by
//! its full path misses the shim, and the relay serves it if the provider's version suits it.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::examined::{ExaminedProvider, without_host};
use super::job::Offer;
use crate::model::quoted;
use crate::project::workspace::{self, LoadOptions, locked_providers};
use crate::terraform::call::attachment::REATTACH;

/// This file exists once the call's own Terraform has connected. Before that, a shim is called only
/// by a wrapper that starts that Terraform, which must keep the variable.
const MARK: &str = "running";

/// Returns the `PATH` that Terraform is to get, or None if it keeps its own.
pub fn install_shims(
    offer: &Offer,
    attachments: &str,
    folder: &Path,
) -> io::Result<Option<String>> {
    let shims = folder.join("bin");
    let shims_text = shims.to_str().filter(|text| !text.contains(':'));
    let (Some(search_path), Some(shims_text)) = (&offer.search_path, shims_text) else {
        return Ok(None);
    };
    let restore = match &offer.user_attachments {
        Some(value) => format!("{REATTACH}={}", quoted(value)),
        None => format!("unset {REATTACH}"),
    };
    let entry = quoted(format!("{shims_text}:"));
    let attachments = quoted(attachments);
    let mark = quoted(folder.join(MARK).display());
    let mut names = BTreeSet::from(["terraform".as_ref(), "tofu".as_ref()]);
    names.extend(offer.program.file_name());
    fs::create_dir(&shims)?;
    for name in names {
        // A script may look which of the programs is installed, so a missing one gets no shim.
        let Ok(real) = which::which_in(name, Some(search_path), folder) else {
            continue;
        };
        let script = format!(
            "#!/bin/sh\n\
             entry={entry}\n\
             case $PATH in *\"$entry\"*) PATH=${{PATH%%\"$entry\"*}}${{PATH#*\"$entry\"}} ;; esac\n\
             if [ -e {mark} ] && [ \"${REATTACH}\" = {attachments} ]; then {restore}; fi\n\
             exec {} \"$@\"\n",
            quoted(real.display()),
        );
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o700);
        options
            .open(shims.join(name))?
            .write_all(script.as_bytes())?;
    }
    Ok(Some(format!("{shims_text}:{search_path}")))
}

pub fn note_that_terraform_runs(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(MARK), "")
}

/// Terraform checks neither the lock file nor a version constraint for a provider that runs
/// already. Another version could upgrade the nested workspace's state for good.
pub fn check_version(provider: &ExaminedProvider, directory: &Path) -> io::Result<()> {
    let mut locked = locked_providers(directory).into_iter();
    let suits = match locked.find(|locked| locked.source == provider.source) {
        Some(locked) => locked.version == provider.version,
        None => {
            let options = LoadOptions {
                data_dir: ".terraform".into(),
                opentofu: provider.source.starts_with("registry.opentofu.org/"),
            };
            let source = without_host(&provider.source);
            workspace::load(directory, &options)
                .is_ok_and(|code| code.allows_version(source, &provider.version))
        }
    };
    if suits {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the workspace in {} may need another version than {}; start that Terraform by its name \
         and not by its path, or unset {REATTACH} for it",
        directory.display(),
        provider.version,
    )))
}
