//! The edits that stagectl makes to a state: forgetting objects, putting them back, and clearing
//! empty identities.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::arguments::{batches, early_variables, lock, with_path, words};
use super::disk::file_problem;
use super::state_file::StoredResource;
use super::{Driver, local_state, plan_file};
use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::model::some_of;
use crate::ports::terraform::Plan;
use crate::process::private_folder::create_private;

impl Driver<'_> {
    /// Terraform makes no backup of a remote state. `state pull` decrypts, so it will not do for an
    /// encrypted one.
    async fn back_up(&self) -> Result<Option<PathBuf>, Problem> {
        let from_outside = self.settings.environment.get("TF_ENCRYPTION");
        let may_be_encrypted = self.settings.binary.opentofu
            && (self.code_encrypts || from_outside.is_some_and(|it| it.contains("state")));
        let source = match local_state::path(&self.settings) {
            _ if !may_be_encrypted => self.pull_state().await?,
            Some(file) => file,
            None => return Ok(None),
        };
        let backups = self.settings.directory.join(".terraform/stagectl/backups");
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let backup = backups.join(format!("{time}.tfstate"));
        copy_durably(&source, &backup).map_err(|error| {
            Problem::failed(format!(
                "cannot back up the state in {}: {error}",
                backups.display()
            ))
        })?;
        Ok(Some(backup))
    }

    pub(super) async fn remove_from_state(
        &self,
        addresses: &[InstanceAddress],
    ) -> Result<Option<PathBuf>, Problem> {
        let backup = (self.back_up().await).map_err(|it| it.note("nothing was forgotten"))?;
        let mut forgotten = 0;
        for batch in batches(addresses.iter().map(|address| address.to_string().into())) {
            let size = batch.len();
            let mut arguments = words(&["state", "rm"]);
            arguments.extend([
                lock(&self.settings),
                with_path("-backup=", &self.folder.fresh("backup")),
            ]);
            arguments.extend(early_variables(&self.settings, "state"));
            arguments.extend(batch);
            self.run(arguments).await.map_err(|problem| {
                problem.notes((forgotten > 0).then(|| {
                    let place =
                        |it: &PathBuf| format!("; the state from before is in {}", it.display());
                    let place = String::from_iter(backup.iter().map(place));
                    format!(
                        "{forgotten} of {} objects were forgotten{place}",
                        addresses.len()
                    )
                }))
            })?;
            forgotten += size;
        }
        Ok(backup)
    }

    pub(super) async fn put_back(
        &self,
        plan: &Plan,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<(), Problem> {
        let before = plan_file::state_before(&plan.file).map_err(file_problem)?;
        let pulled = fs::read(self.pull_state().await?).map_err(file_problem)?;
        let merged = serde_json::from_slice(&pulled)
            .ok()
            .and_then(|current| merge(current, &before, addresses))
            .ok_or_else(|| Problem::failed("the state is not in a known form"))?;
        self.push(&merged).await
    }

    pub(super) async fn remove_identities(
        &self,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<Option<PathBuf>, Problem> {
        let backup = self.back_up().await?;
        let cleared = (fs::read_to_string(self.pull_state().await?).map_err(file_problem))
            .map(|state| without_identities(&state, addresses))?
            .ok_or_else(|| {
                let names = some_of(addresses);
                Problem::failed(format!("the state has no empty identity for {names}"))
                    .note("it was left as it is")
                    .hint("upgrade the provider, which refuses to refresh that object")
            })?;
        self.push(&cleared).await?;
        Ok(backup)
    }

    async fn push(&self, state: &impl ToString) -> Result<(), Problem> {
        let file = self.folder.fresh("restored.tfstate");
        create_private(&file)
            .and_then(|mut file| file.write_all(state.to_string().as_bytes()))
            .map_err(file_problem)?;
        // Without `-force`, Terraform refuses this if the state has been written since the pull.
        let mut arguments = words(&["state", "push"]);
        arguments.push(lock(&self.settings));
        arguments.extend(early_variables(&self.settings, "state"));
        arguments.push(file.into());
        self.run(arguments).await
    }
}

fn copy_durably(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut copy = create_private(to)?;
    io::copy(&mut File::open(from)?, &mut copy)?;
    copy.sync_all()
}

/// Its members stay text, so that no number loses a digit.
type Members = BTreeMap<String, Box<RawValue>>;

/// The next state: the same, without the identities of these instances. None unless each is empty.
fn without_identities(state: &str, addresses: &BTreeSet<InstanceAddress>) -> Option<String> {
    fn member<T: DeserializeOwned>(members: &Members, name: &str) -> Option<T> {
        serde_json::from_str(members.get(name)?.get()).ok()
    }
    let mut state: Members = serde_json::from_str(state).ok()?;
    let heads: Vec<StoredResource> = member(&state, "resources")?;
    let mut resources: Vec<Members> = member(&state, "resources")?;
    let mut left = addresses.clone();
    for (resource, head) in resources.iter_mut().zip(heads) {
        let mut instances: Vec<Members> = member(resource, "instances")?;
        for instance in &mut instances {
            let key = member(instance, "index_key").unwrap_or_default();
            let address = head.address(&key).ok()?;
            let identity = member::<BTreeMap<String, Value>>(instance, "identity");
            if addresses.contains(&address)
                && identity.is_some_and(|it| it.values().all(Value::is_null))
            {
                instance.remove("identity");
                left.remove(&address);
            }
        }
        resource.insert("instances".into(), to_raw_value(&instances).ok()?);
    }
    let serial = member::<u64>(&state, "serial")? + 1;
    state.insert("serial".into(), to_raw_value(&serial).ok()?);
    state.insert("resources".into(), to_raw_value(&resources).ok()?);
    (serde_json::to_string(&state).ok()).filter(|_| left.is_empty())
}

/// The next state after `current`: the same, with these instances from `before`.
fn merge(
    mut current: Value,
    before: &Value,
    addresses: &BTreeSet<InstanceAddress>,
) -> Option<Value> {
    current["serial"] = (current["serial"].as_u64()? + 1).into();
    let resources = current["resources"].as_array_mut()?;
    for old in before["resources"].as_array()? {
        let stored = StoredResource::deserialize(old).ok()?;
        let is_wanted = |instance: &&Value| {
            stored
                .address(&instance["index_key"])
                .is_ok_and(|address| addresses.contains(&address))
        };
        let lost: Vec<Value> = old["instances"]
            .as_array()?
            .iter()
            .filter(is_wanted)
            .cloned()
            .collect();
        let is_same = |new: &&mut Value| {
            ["module", "mode", "type", "name"]
                .iter()
                .all(|key| new[key] == old[key])
        };
        match resources.iter_mut().find(is_same) {
            Some(new) => new["instances"].as_array_mut()?.extend(lost),
            None if lost.is_empty() => {}
            None => {
                let mut new = old.clone();
                new["instances"] = lost.into();
                resources.push(new);
            }
        }
    }
    Some(current)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(serial: u64, resources: &[(&str, &[u64])]) -> Value {
        let resources: Vec<_> = resources
            .iter()
            .map(|(name, keys)| {
                let instances: Vec<_> = keys.iter().map(|key| json!({"index_key": key})).collect();
                json!({"mode": "managed", "type": "t", "name": name, "instances": instances})
            })
            .collect();
        json!({"serial": serial, "resources": resources})
    }

    #[test]
    fn only_a_named_and_empty_identity_is_cleared_and_all_else_keeps_its_text() {
        let state = |serial: u64, first: &str| {
            let big = r#""attributes":{"n":123456789012345678901234567890}"#;
            let instances = format!(
                r#"{{{big},{first}"index_key":0}},{{"identity":{{"a":null}},"index_key":1}},{{"identity":{{"a":"b","c":null}},"index_key":2}}"#
            );
            format!(
                r#"{{"resources":[{{"instances":[{instances}],"mode":"managed","name":"a","type":"t"}}],"serial":{serial}}}"#
            )
        };
        let before = state(1, r#""identity":{"a":null},"#);
        let clear = |address: &str| without_identities(&before, &[address.parse().unwrap()].into());
        assert_eq!(clear("t.a[0]"), Some(state(2, "")));
        assert_eq!([clear("t.a[2]"), clear("t.b")], [None, None]);
    }

    #[test]
    fn only_the_named_instances_come_back() {
        let before = state(1, &[("a", &[0, 1]), ("b", &[0, 1]), ("c", &[0])]);
        let addresses = ["t.a[1]", "t.b[0]"]
            .map(|text| text.parse().unwrap())
            .into();
        let merged = merge(state(5, &[("a", &[0])]), &before, &addresses);
        assert_eq!(merged, Some(state(6, &[("a", &[0, 1]), ("b", &[0])])));
    }
}
