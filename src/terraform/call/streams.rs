//! Keeps a copy of each input that can be read only once, such as `--var-file <(sops -d FILE)`.
//!
//! A second call of Terraform would find such a file empty, and plan with the variables' defaults.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::disk::file_problem;
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::{PrivateFolder, create_private};
use crate::terraform::{Settings, Variables};

/// Whether the file can be read only once. A path such as `/dev/stdin` counts even if it leads to a
/// plain file, since Terraform does not get stagectl's stdin.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|start| path.starts_with(start))
        || path
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

impl Settings {
    pub fn first_stream(&self) -> Option<&Path> {
        let files = self.variables.iter().filter_map(|given| match given {
            Variables::File(file) => Some(file.as_path()),
            Variables::Pair(_) => None,
        });
        let mut files = files.chain(self.backend_config.iter().map(Path::new));
        files.find(|file| is_stream(file))
    }

    pub async fn copy_streams(
        &mut self,
        folder: &PrivateFolder,
        stop: &Stop,
    ) -> Result<(), Problem> {
        for given in &mut self.variables {
            if let Variables::File(file) = given
                && is_stream(file)
            {
                *file = copy(file, folder, stop).await?;
            }
        }
        for setting in &mut self.backend_config {
            let given = self.directory.join(setting.as_str());
            if !setting.contains('=') && is_stream(&given) {
                let file = copy(&given, folder, stop).await?;
                *setting = file.display().to_string();
            }
        }
        Ok(())
    }
}

async fn copy(stream: &Path, folder: &PrivateFolder, stop: &Stop) -> Result<PathBuf, Problem> {
    let content = stop.unless_stopped(tokio::fs::read(stream)).await?;
    let content = content
        .map_err(|error| Problem::usage(format!("cannot read {}: {error}", stream.display())))?;
    // The copy keeps the file's name, since Terraform recognises JSON by its extension.
    let file = folder.fresh(&stream.file_name().unwrap_or_default().to_string_lossy());
    create_private(&file)
        .and_then(|mut file| file.write_all(&content))
        .map_err(file_problem)?;
    Ok(file)
}
