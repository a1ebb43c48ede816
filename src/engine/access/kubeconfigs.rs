//! Gives the providers the kubeconfigs that the state has as `local_file` resources.
//!
//! On a new machine such a file is missing, and no refresh or destroy brings it back. In a checkout
//! that serves several environments it is that of whichever ran last.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Access;
use crate::engine::facts::inputs::kubeconfig_in;
use crate::model::problem::Result;
use crate::ports::host::Afterwards;

/// Those that are missing, or lead elsewhere than the state's.
pub fn amiss(access: &Access<'_>) -> BTreeMap<PathBuf, String> {
    let mut files = stored(access);
    files.retain(|path, content| !is_in_place(access, path, content));
    files
}

/// Puts them where Terraform reads them.
pub fn place(access: &Access<'_>, afterwards: Afterwards) -> Result<()> {
    let amiss = amiss(access);
    for path in stored(access).keys() {
        let content = amiss.get(path).map(String::as_str);
        access.ports.host.claim(path, content, afterwards)?;
        if content.is_some() {
            let name = path.strip_prefix(&access.context.root).unwrap_or(path);
            access.note(format!("took {} from the state", name.display()));
        }
    }
    Ok(())
}

fn stored(access: &Access<'_>) -> BTreeMap<PathBuf, String> {
    let root = &access.context.root;
    let state = &access.state;
    let is_needed = access.project.cluster_providers().next().is_some()
        || !access.project.providers_of(state.managed()).is_empty();
    let files = state.managed().filter(|_| is_needed);
    let files =
        files.filter_map(|file| Some((root.join(file.text("filename")?), kubeconfig_in(file)?)));
    files.collect()
}

/// A file that leads to the same server stays, since someone may have renewed its credentials.
fn is_in_place(access: &Access<'_>, path: &std::path::Path, content: &str) -> bool {
    let server = |text: &str| {
        let cluster = access.ports.network.cluster_from_kubeconfig(text).ok()?;
        Some((cluster.endpoint().to_owned(), cluster.authorities()))
    };
    access.ports.host.read(path).is_some_and(|found| {
        found == content || server(&found).is_some_and(|it| Some(it) == server(content))
    })
}
