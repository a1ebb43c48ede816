//! Adds a context to the user's kubeconfig, and replaces nothing but what an earlier merge added.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::kubernetes::parse_like_kubectl;
use crate::model::problem::{Problem, Result};
use crate::model::{Environment, quoted};
use crate::process::private_folder::create_private;
use crate::process::whole_file::{self, Readers};

/// Returns what the user should know.
pub fn into_users_file(ours: &Value, environment: &Environment) -> Result<Vec<String>> {
    let variable = |name| environment.get(name).map_or("", String::as_str);
    let mut files = Vec::from_iter(std::env::split_paths(variable("KUBECONFIG")));
    files.retain(|file| !file.as_os_str().is_empty());
    if files.is_empty() && !variable("HOME").is_empty() {
        files.push(Path::new(variable("HOME")).join(".kube/config"));
    }
    let [named, later @ ..] = files.as_slice() else {
        return Err(Problem::usage("neither KUBECONFIG nor HOME is set"));
    };
    if fs::metadata(named).is_ok_and(|found| !found.is_file()) {
        let title = format!(
            "{} is not a regular file, so it cannot hold a context",
            named.display()
        );
        return Err(Problem::usage(title).hint("put a regular file first in KUBECONFIG"));
    }
    // A context in the first file would hide one of the same name in these.
    for file in later {
        add(&mut read(file)?.1, ours, file)?;
    }
    let file = named.canonicalize().unwrap_or_else(|_| named.clone());
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder).map_err(|error| cannot_write(&file, &error))?;
    }
    let _lock = Lock::take(named)?;
    let (old, mut document) = read(&file)?;
    add(&mut document, ours, &file)?;
    let copy = replace(&file, &old, &yaml(&document)?)?;

    let name = ours["current-context"].as_str().unwrap_or_default();
    let mut notes = vec![format!("{} has the context {name}", file.display())];
    if document["current-context"] != name {
        let name = quoted(name);
        notes.push(format!(
            "to switch to it: kubectl config use-context {name}"
        ));
    }
    if let Some(copy) = copy {
        notes.push(format!(
            "comments and other text that kubectl ignores are kept in {}",
            copy.display()
        ));
    }
    Ok(notes)
}

/// Makes a copy first, since a file that is mounted by itself can only be overwritten in place.
/// Returns the copy if it stays, which it does if the new content lacks some of the old.
fn replace(file: &Path, old: &[u8], new: &str) -> Result<Option<PathBuf>> {
    if old == new.as_bytes() {
        return Ok(None);
    }
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let copy = file.with_added_extension(format!("before-{time}"));
    whole_file::write(&copy, old, Readers::Owner).map_err(|error| cannot_write(&copy, &error))?;

    if let Err(error) = whole_file::write(file, new.as_bytes(), Readers::AsBeforeOrOwner) {
        let problem = cannot_write(file, &error);
        if fs::read(file).unwrap_or_default() != old {
            return Err(problem.note(format!("its old content is in {}", copy.display())));
        }
        let _ = fs::remove_file(&copy);
        return Err(problem.note("it is unchanged"));
    }
    if has_text_that_kubectl_ignores(old) {
        return Ok(Some(copy));
    }
    let _ = fs::remove_file(&copy);
    Ok(None)
}

/// A comment, or what only a strict parser objects to: a repeated key or a second document.
fn has_text_that_kubectl_ignores(content: &[u8]) -> bool {
    content.contains(&b'#') || serde_saphyr::from_slice::<Option<Value>>(content).is_err()
}

fn cannot_write(file: &Path, error: &io::Error) -> Problem {
    Problem::failed(format!("cannot write {}: {error}", file.display()))
}

/// Reads back what it has written, since YAML has many ways to change a value's type.
pub fn yaml(document: &Value) -> Result<String> {
    let text = serde_saphyr::to_string(document).ok();
    let text = text.filter(|text| parse(text).as_ref() == Some(document));
    text.ok_or_else(|| Problem::failed("the kubeconfig cannot be written back unchanged"))
}

fn parse(text: &str) -> Option<Value> {
    parse_like_kubectl(text.as_bytes()).ok().flatten()
}

/// The file's content and its meaning. A missing file counts as an empty one.
fn read(file: &Path) -> Result<(Vec<u8>, Value)> {
    let cannot = |reason: String| {
        Problem::failed(format!("cannot read {}: {reason}", file.display())).note("it is unchanged")
    };
    let content = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| cannot(error.to_string()))?,
    };
    let document = parse_like_kubectl(&content)
        .map_err(|reason| cannot(format!("it {reason}")))?
        .unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}));
    let is_list = |key: &&str| document[key].is_null() || document[key].is_array();
    if !document.is_object() || !LISTS.iter().all(is_list) {
        return Err(cannot("it is not a kubeconfig".to_owned()));
    }
    Ok((content, document))
}

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

fn add(document: &mut Value, ours: &Value, file: &Path) -> Result<()> {
    let namesake = |list: &str| {
        let mut entries = document[list].as_array().into_iter().flatten();
        entries.find(|entry| entry["name"] == ours[list][0]["name"])
    };
    // The plugin's folder and environment tell whose entries these are.
    let origin = |user: &Value| {
        let arguments = user["user"]["exec"]["args"]
            .as_array()
            .into_iter()
            .flatten();
        let arguments = arguments.filter_map(Value::as_str);
        let chosen = arguments.filter(|it| it.starts_with("--chdir=") || it.starts_with("--env="));
        Vec::from_iter(chosen.map(str::to_owned))
    };
    let own_user = &ours["users"][0];
    let is_ours = namesake("users").is_some_and(|user| origin(user) == origin(own_user))
        && namesake("contexts").is_none_or(|it| it["context"]["user"] == own_user["name"]);
    if !is_ours && LISTS.iter().any(|list| namesake(list).is_some()) {
        let file = file.display();
        let name = &ours["current-context"];
        return Err(
            Problem::usage(format!("{file} already has entries for another {name}"))
                .hint("choose a name with --context"),
        );
    }
    for list in LISTS {
        let mut entries = document[list].as_array().cloned().unwrap_or_default();
        let new = &ours[list][0];
        match entries.iter_mut().find(|it| it["name"] == new["name"]) {
            // The user may have given it a namespace.
            Some(_) if list == "contexts" => {}
            Some(old) => old.clone_from(new),
            None => entries.push(new.clone()),
        }
        document[list] = entries.into();
    }
    if document["current-context"]
        .as_str()
        .is_none_or(str::is_empty)
    {
        document["current-context"] = ours["current-context"].clone();
    }
    Ok(())
}

/// The file by which kubectl keeps its writers apart.
struct Lock(PathBuf);

impl Lock {
    fn take(file: &Path) -> Result<Self> {
        let lock = file.with_added_extension("lock");
        create_private(&lock).map_err(|error| {
            Problem::failed(format!("cannot create {}: {error}", lock.display()))
                .hint("if it exists and no other program is writing the kubeconfig, delete it")
        })?;
        Ok(Self(lock))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEIRS: &str = "# mine\ncurrent-context: '007'\npreferences: {colors: true}\n\
        contexts:\n- {name: '007', context: {cluster: 'no', user: '1e3'}}\n\
        users:\n- {name: '1e3', user: {token: '0123', extensions: [{name: x}]}}\nclusters: null\n";

    fn ours(name: &str, folder: &str, server: &str) -> Value {
        let entry = format!("stagectl-{name}");
        json!({
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": entry, "user": entry}}],
            "clusters": [{"name": entry, "cluster": {"server": server}}],
            "users": [{"name": entry, "user": {"exec": {"args": [format!("--chdir={folder}")]}}}],
        })
    }

    #[test]
    fn a_merge_keeps_all_that_is_the_users_and_renews_only_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("real");
        let link = folder.path().join("link");
        fs::write(&file, THEIRS).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let environment = [("KUBECONFIG".to_owned(), link.display().to_string())].into();
        let merge = |ours| into_users_file(&ours, &environment);

        let notes = merge(ours("dev", "/a", "old")).unwrap();
        let copy = notes.last().unwrap().rsplit(' ').next().unwrap();
        assert_eq!(fs::read_to_string(copy).unwrap(), THEIRS);
        merge(ours("dev", "/a", "new")).unwrap();
        let (text, now) = read(&file).unwrap();
        let mut expected = parse(THEIRS).unwrap();
        let added = ours("dev", "/a", "new");
        expected["clusters"] = json!([]);
        for list in LISTS {
            expected[list]
                .as_array_mut()
                .unwrap()
                .push(added[list][0].clone());
        }
        assert_eq!(now, expected);
        assert!(link.is_symlink());

        assert!(merge(ours("dev", "/other", "x")).is_err());
        assert!(merge(ours("007", "/a", "x")).is_err());
        assert_eq!(fs::read(&file).unwrap(), text);
        for damaged in ["users: [", "- a", "users: 3"] {
            fs::write(&file, damaged).unwrap();
            assert!(merge(ours("dev", "/a", "x")).is_err(), "{damaged}");
            assert_eq!(fs::read_to_string(&file).unwrap(), damaged);
        }
    }
}
