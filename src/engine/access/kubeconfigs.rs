//! Gives the providers the kubeconfigs that the state has as `local_file` resources.
//!
//! On a new machine such a file is missing, and no refresh or destroy brings it back. In a checkout
//! that serves several environments, the file belongs to the environment that ran last.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Access;
use crate::engine::facts::inputs::kubeconfig_in;
use crate::model::problem::Result;
use crate::ports::host::Afterwards;

/// Returns the kubeconfigs whose files are missing, or lead to another server than the state's.
pub fn missing_or_stale(access: &Access<'_>) -> BTreeMap<PathBuf, String> {
    let mut files = stored(access);
    files.retain(|path, content| !is_in_place(access, path, content));
    files
}

/// Writes the state's kubeconfigs where Terraform reads them, and locks them for this run.
pub fn place(access: &Access<'_>, afterwards: Afterwards) -> Result<()> {
    let missing_or_stale = missing_or_stale(access);
    for path in stored(access).keys() {
        let content = missing_or_stale.get(path).map(String::as_str);
        access.ports.host.claim(path, content, afterwards)?;
        if content.is_some() {
            let name = path.strip_prefix(&access.context.root).unwrap_or(path);
            access.note(format!(
                "using the state's copy of the kubeconfig {}",
                name.display()
            ));
        }
    }
    Ok(())
}

fn stored(access: &Access<'_>) -> BTreeMap<PathBuf, String> {
    let root = &access.context.root;
    let state = &access.state;
    let is_needed = access.project.cluster_providers().next().is_some()
        || !access.project.providers_of(state.managed()).is_empty();
    if !is_needed {
        return BTreeMap::new();
    }
    state
        .managed()
        .filter_map(|file| Some((root.join(file.text("filename")?), kubeconfig_in(file)?)))
        .collect()
}

/// A file that leads to the same server stays, since someone may have renewed its credentials.
fn is_in_place(access: &Access<'_>, path: &std::path::Path, content: &str) -> bool {
    let server = |text: &str| {
        let cluster = access.ports.network.cluster_from_kubeconfig(text).ok()?;
        Some((cluster.endpoint().to_owned(), cluster.ca_certificates()))
    };
    let Some(on_disk) = access.ports.host.read(path) else {
        return false;
    };
    on_disk == content || server(&on_disk).is_some_and(|found| Some(found) == server(content))
}
