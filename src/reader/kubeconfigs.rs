//! Gives the providers the kubeconfigs that the state has as `local_file` resources.
//!
//! On a new machine such a file is missing, and no refresh or destroy brings it back. In a checkout
//! that serves several environments it is that of whichever ran last.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Reader;
use crate::decide::inputs::kubeconfig_in;
use crate::model::problem::Result;
use crate::ports::host::Afterwards;

/// Those that are missing, or lead elsewhere than the state's.
pub fn amiss(reader: &Reader<'_>) -> BTreeMap<PathBuf, String> {
    let mut files = stored(reader);
    files.retain(|path, content| !is_in_place(reader, path, content));
    files
}

/// Puts them where Terraform reads them.
pub fn place(reader: &Reader<'_>, afterwards: Afterwards) -> Result<()> {
    let amiss = amiss(reader);
    for path in stored(reader).keys() {
        let content = amiss.get(path).map(String::as_str);
        reader.ports.host.claim(path, content, afterwards)?;
        if content.is_some() {
            let name = path.strip_prefix(&reader.context.root).unwrap_or(path);
            reader.note(format!("took {} from the state", name.display()));
        }
    }
    Ok(())
}

fn stored(reader: &Reader<'_>) -> BTreeMap<PathBuf, String> {
    let (root, state) = (&reader.context.root, &reader.state);
    let is_needed = reader.project.cluster_providers().next().is_some()
        || !reader.project.providers_of(state.managed()).is_empty();
    let files = state.managed().filter(|_| is_needed);
    let files =
        files.filter_map(|file| Some((root.join(file.text("filename")?), kubeconfig_in(file)?)));
    files.collect()
}

/// A file that leads to the same server stays, since someone may have renewed its credentials.
fn is_in_place(reader: &Reader<'_>, path: &std::path::Path, content: &str) -> bool {
    let server = |text: &str| {
        let cluster = reader.ports.network.cluster_from_kubeconfig(text).ok()?;
        Some((cluster.endpoint().to_owned(), cluster.authorities()))
    };
    (reader.ports.host.read(path)).is_some_and(|found| {
        found == content || server(&found).is_some_and(|it| Some(it) == server(content))
    })
}
