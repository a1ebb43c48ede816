//! Adds a context to the user's kubeconfig, and replaces nothing but what an earlier merge added.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::model::problem::{Problem, Result};
use crate::model::{Environment, quoted};
use crate::process::private_folder::create_private;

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
    // A context in the first file would hide one of the same name in these.
    for file in later {
        add(&mut read(file)?.1, ours, file)?;
    }
    let file = named.canonicalize().unwrap_or_else(|_| named.clone());
    let failed =
        |error: io::Error| Problem::failed(format!("cannot write {}: {error}", file.display()));
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty());
    let folder = folder.unwrap_or(".".as_ref());
    fs::create_dir_all(folder).map_err(failed)?;
    let _lock = Lock::take(named)?;
    let (text, mut document) = read(&file)?;
    add(&mut document, ours, &file)?;
    let merged = yaml(&document)?;

    let name = ours["current-context"].as_str().unwrap_or_default();
    let mut notes = vec![format!("{} has the context {name}", file.display())];
    if document["current-context"] != name {
        let name = quoted(name);
        notes.push(format!(
            "to switch to it: kubectl config use-context {name}"
        ));
    }
    if text.contains('#') && text != merged {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let copy = file.with_added_extension(format!("before-{time}"));
        (create_private(&copy).and_then(|mut it| it.write_all(text.as_bytes()))).map_err(failed)?;
        notes.push(format!("its comments are kept in {}", copy.display()));
    }
    replace(&file, folder, &merged).map_err(failed)?;
    Ok(notes)
}

/// Reads back what it has written, since YAML has many ways to change a value's type.
pub fn yaml(document: &Value) -> Result<String> {
    let text = serde_saphyr::to_string(document).ok();
    let text = text.filter(|text| parse(text).as_ref() == Some(document));
    text.ok_or_else(|| Problem::failed("the kubeconfig cannot be written back unchanged"))
}

fn parse(text: &str) -> Option<Value> {
    serde_saphyr::from_str(text).ok()
}

/// The parser's error is not shown, since it quotes the file.
fn read(file: &Path) -> Result<(String, Value)> {
    let cannot = |reason: String| {
        Problem::failed(format!("cannot read {}: {reason}", file.display())).note("it is unchanged")
    };
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| cannot(error.to_string()))?,
    };
    let is_list = |value: &Value| value.is_null() || value.is_array();
    let document = match parse(&text) {
        _ if text.trim().is_empty() => json!({"apiVersion": "v1", "kind": "Config"}),
        Some(it) if it.is_object() && LISTS.iter().all(|list| is_list(&it[list])) => it,
        _ => return Err(cannot("it is not a kubeconfig".to_owned())),
    };
    Ok((text, document))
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
        let (file, name) = (file.display(), &ours["current-context"]);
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
    if (document["current-context"].as_str()).is_none_or(str::is_empty) {
        document["current-context"] = ours["current-context"].clone();
    }
    Ok(())
}

/// A reader sees the old file or the new one.
fn replace(file: &Path, folder: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(text.as_bytes())?;
    if let Ok(old) = fs::metadata(file) {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    Ok(new.persist(file).map(drop)?)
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
        let (file, link) = (folder.path().join("real"), folder.path().join("link"));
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
            (expected[list].as_array_mut().unwrap()).push(added[list][0].clone());
        }
        assert_eq!(now, expected);
        assert!(link.is_symlink());

        assert!(merge(ours("dev", "/other", "x")).is_err());
        assert!(merge(ours("007", "/a", "x")).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
        for damaged in ["users: [", "- a", "users: 3", "a: 1\n---\nb: 2"] {
            fs::write(&file, damaged).unwrap();
            assert!(merge(ours("dev", "/a", "x")).is_err(), "{damaged}");
            assert_eq!(fs::read_to_string(&file).unwrap(), damaged);
        }
    }
}
