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

/// Merges `ours` into the first file of `KUBECONFIG`, or else into `~/.kube/config`. Returns notes
/// for the user.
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
    // A new context in the first file would hide one of the same name in a later file.
    for file in later {
        let (_, document) = read(file)?;
        check_names_are_free(&document, ours, file)?;
    }
    let file = named.canonicalize().unwrap_or_else(|_| named.clone());
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder).map_err(|error| cannot_write(&file, &error))?;
    }
    let _lock = Lock::take(named)?;
    let (old, mut document) = read(&file)?;
    check_names_are_free(&document, ours, &file)?;
    add(&mut document, ours);
    let copy = replace(&file, &old, &to_yaml(&document)?)?;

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

/// Replaces the file's content. A backup is made first, because a file that is a mount point can
/// only be overwritten in place. The backup stays, and its path is returned, if the old content had
/// text that the new one loses.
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

/// Whether the content has a comment, a repeated key or a second document. Only a strict parser
/// objects to the last two.
fn has_text_that_kubectl_ignores(content: &[u8]) -> bool {
    content.contains(&b'#') || serde_saphyr::from_slice::<Option<Value>>(content).is_err()
}

fn cannot_write(file: &Path, error: &io::Error) -> Problem {
    Problem::failed(format!("cannot write {}: {error}", file.display()))
}

/// YAML has many ways to change a value's type, so the text is parsed again and compared.
pub fn to_yaml(document: &Value) -> Result<String> {
    let text = serde_saphyr::to_string(document).ok();
    let text = text.filter(|text| parse(text).as_ref() == Some(document));
    text.ok_or_else(|| Problem::failed("the kubeconfig cannot be written back unchanged"))
}

fn parse(text: &str) -> Option<Value> {
    parse_like_kubectl(text.as_bytes()).ok().flatten()
}

/// Returns the file's bytes and the parsed document. A missing file counts as an empty one.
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

/// The `--chdir` and `--env` arguments of a user's credential plugin. They tell for which folder
/// and environment an earlier merge added that user.
fn origin(user: &Value) -> Vec<&str> {
    let arguments = user["user"]["exec"]["args"]
        .as_array()
        .into_iter()
        .flatten();
    arguments
        .filter_map(Value::as_str)
        .filter(|argument| argument.starts_with("--chdir=") || argument.starts_with("--env="))
        .collect()
}

/// Refuses entries that have the names of ours, unless a merge for the same origin added them.
fn check_names_are_free(document: &Value, ours: &Value, file: &Path) -> Result<()> {
    let same_name_in = |list: &str| {
        let mut entries = document[list].as_array().into_iter().flatten();
        entries.find(|entry| entry["name"] == ours[list][0]["name"])
    };
    let own_user = &ours["users"][0];
    let user_is_ours = same_name_in("users").is_some_and(|user| origin(user) == origin(own_user));
    let context_is_ours = same_name_in("contexts")
        .is_none_or(|context| context["context"]["user"] == own_user["name"]);
    let is_earlier_merge = user_is_ours && context_is_ours;
    if !is_earlier_merge && LISTS.iter().any(|list| same_name_in(list).is_some()) {
        let file = file.display();
        let name = &ours["current-context"];
        return Err(
            Problem::usage(format!("{file} already has entries for another {name}"))
                .hint("choose a name with --context"),
        );
    }
    Ok(())
}

fn add(document: &mut Value, ours: &Value) {
    for list in LISTS {
        let mut entries = document[list].as_array().cloned().unwrap_or_default();
        let new = &ours[list][0];
        match entries
            .iter_mut()
            .find(|entry| entry["name"] == new["name"])
        {
            // An existing context stays as it is, because the user may have given it a namespace.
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
}

/// The lock file that kubectl also takes before it writes a kubeconfig.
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
