//! Lets a version manager's shim choose the same Terraform for a scratch folder as for the root
//! module.
//!
//! A shim looks for its version file from a folder upwards. asdf, mise and tfenv reach the working
//! folder, so a call starts in the root module and names the scratch folder with `-chdir`. tenv
//! starts at the `-chdir` folder instead, so a scratch folder also lies below links to the hidden
//! files that the root module has above it. The links alone would not do, since mise trusts a file
//! only in its own folder.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use tokio::process::Command;

use super::folder::is_terraform_file;
use crate::terraform::Driver;
use crate::terraform::call::arguments::words;

const MOST_LINES_SHOWN: usize = 10;

impl Driver<'_> {
    /// Makes a new, empty folder that has the same hidden files above it as the root module.
    pub(in crate::terraform) fn create_scratch_folder(&self, name: &str) -> io::Result<PathBuf> {
        let mut above = Vec::from_iter(self.settings.directory.ancestors().skip(1));
        above.reverse();
        let mut folder = self.folder.path().join("scratch");
        for original in above {
            folder.extend(original.file_name());
            if !folder.exists() {
                fs::create_dir(&folder)?;
                link_hidden_files(original, &folder)?;
            }
        }
        folder.extend(self.folder.fresh(name).file_name());
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Takes a call that was prepared for a scratch folder, and gives one that starts in the root
    /// module. Do this last, since the relay goes by the prepared call's folder and subcommand.
    pub(in crate::terraform) fn start_from_root(&self, prepared: &Command) -> Command {
        let prepared = prepared.as_std();
        let mut command = Command::new(prepared.get_program());
        if let Some(scratch) = prepared.get_current_dir() {
            let mut flag = OsString::from("-chdir=");
            flag.push(scratch);
            command.arg(flag);
        }
        let variables = prepared.get_envs();
        command
            .args(prepared.get_args())
            .current_dir(&self.settings.directory)
            .env_clear()
            .envs(variables.filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::null());
        command
    }

    /// If Terraform does not even start for this folder, returns what is printed instead. That
    /// cannot quote a variable's value, since the call is `version` and is given none.
    pub(super) async fn reason_not_to_start(&self, scratch: &Path) -> Option<String> {
        let mut prepared = self.prepare(&words(&["version"]));
        prepared.current_dir(scratch).env("CHECKPOINT_DISABLE", "1");
        prepared.env_remove("TF_CLI_ARGS");
        for name in self.settings.environment.keys() {
            if name.starts_with("TF_VAR_") || name.starts_with("TF_CLI_ARGS") {
                prepared.env_remove(name);
            }
        }
        let output = self.start_from_root(&prepared).output().await.ok()?;
        if output.status.success() {
            return None;
        }
        let printed = [output.stdout, output.stderr].join(&b'\n');
        let printed = String::from_utf8_lossy(&printed);
        let printed = console::strip_ansi_codes(&printed);
        let lines = printed.lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty());
        let lines = Vec::from_iter(lines.take(MOST_LINES_SHOWN));
        (!lines.is_empty()).then(|| lines.join(" "))
    }
}

/// A folder that cannot be listed is passed over, as a home folder's parent often is.
pub(super) fn link_hidden_files(original: &Path, copy: &Path) -> io::Result<()> {
    for entry in fs::read_dir(original).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let text = name.to_string_lossy();
        if text.starts_with('.') && !is_terraform_file(&text) && entry.path().is_file() {
            symlink(entry.path(), copy.join(&name))?;
        }
    }
    Ok(())
}
