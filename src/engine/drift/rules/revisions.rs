//! Judges the newest revision of a Helm release: who made it, and whether it has the code's values.

use std::collections::BTreeSet;

use crate::engine::approval::values::is_known;
use crate::engine::facts::releases::{VALUE_ARGUMENTS, is_helm_provider};
use crate::model::address::InstanceAddress;
use crate::model::drift::{Drift, Drifted, Field};
use crate::model::edits::Edit;
use crate::model::state::Instance;
use crate::ports::cluster::HelmRecord;
use crate::project::Project;

/// Whether an apply made this revision. stagectl writes to a record when it marks one as failed.
pub fn is_by_terraform(record: &HelmRecord) -> bool {
    let has_provider = record.writers.iter().any(|writer| is_helm_provider(writer));
    let mut writers = record.writers.iter();
    has_provider && writers.all(|writer| is_helm_provider(writer) || writer == "stagectl")
}

/// The earlier revision that a rollback has to restore: the last that an apply has deployed. An
/// imported release has none, so there it is the state's, if the values can be compared as well.
pub fn last_sound(release: &Instance, records: &[HelmRecord], has_values: bool) -> Option<u32> {
    let earlier = || {
        records
            .iter()
            .rev()
            .filter(|record| record.status == "superseded")
    };
    // Whoever supersedes a record writes to it too.
    let applied = earlier().find(|record| record.writers.iter().any(|name| is_helm_provider(name)));
    let stored = stored_revision(release).filter(|_| has_values);
    let imported = earlier().find(|record| stored == Some(record.revision.into()));
    applied.or(imported).map(|record| record.revision)
}

fn stored_revision(release: &Instance) -> Option<u64> {
    let places = ["/metadata/revision", "/metadata/0/revision"];
    places
        .iter()
        .find_map(|place| release.attributes.pointer(place)?.as_u64())
}

/// Whether `ignore_changes` leaves the release's values to someone else.
pub fn ignores_values(project: &Project, release: &InstanceAddress) -> bool {
    let Some(resource) = project.workspace.resources.get(&release.block()) else {
        return false;
    };
    let ignored = &resource.ignored_arguments;
    let ignores_all = ignored.contains("name") && ignored.contains("chart");
    let listed = &resource.ignore_changes;
    ignores_all || VALUE_ARGUMENTS.iter().any(|name| listed.contains(*name))
}

/// Whether the plan shows all the values that it would give a release.
pub fn has_known_values(edit: &Edit) -> bool {
    let mut names = VALUE_ARGUMENTS.iter();
    names.all(|name| is_known(edit, name))
}

/// Adds to `drift` what a deployed revision shows. After a `helm upgrade` by hand the objects match
/// the new manifest, and the provider plans nothing. The next apply stores the new revision number,
/// and from then on only the values show it.
///
/// A rollback to what Terraform has deployed is not `is_by_hand`. `changed_keys` is None if
/// the values could not be compared.
pub fn judge(
    release: &Instance,
    revision: u32,
    is_by_hand: bool,
    changed_keys: Option<BTreeSet<String>>,
    drift: &mut Drift,
) {
    let address = &release.address;

    if changed_keys.is_none() && is_by_hand {
        let reason = format!(
            "Terraform did not make revision {revision}, and the values in the code are write-only \
             or in a form that stagectl cannot read"
        );
        drift.skip(format!("the values of {address}"), reason);
    }

    let mut fields = Vec::new();
    let mut left = "Helm made that revision outside Terraform; roll the release back, or accept it \
                    with `terraform apply -refresh-only`";
    if let Some(stored) = stored_revision(release)
        && stored != u64::from(revision)
        && is_by_hand
    {
        fields.push(Field {
            wanted: Some(stored.to_string()),
            found: Some(revision.to_string()),
            ..Field::named("revision")
        });
    }
    for key in changed_keys.unwrap_or_default() {
        fields.push(Field::named(key));
        left = "the provider does not compare values; roll the release back, or put them into the code";
    }
    if fields.is_empty() {
        return;
    }
    let is_release =
        |drifted: &&mut Drifted| drifted.address == *address && drifted.object.is_none();
    match drift.drifted.iter_mut().find(is_release) {
        // The plan undoes another edit of this release, and that upgrade also sets the values.
        Some(drifted) => drifted.fields.extend(fields),
        None => drift.drifted.push(Drifted {
            left: Some(left.to_owned()),
            ..Drifted::new(address, fields)
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::tests::decisions::{project, state};

    #[test]
    fn ignore_changes_covers_values_that_are_blocks_or_are_not_in_the_code() {
        for (body, ignored, expected) in [
            ("set {\n name = 1\n}", "[set]", true),
            ("", "[values]", true),
            ("values = []", "[values[0]]", true),
            ("name = 1\n chart = 1", "all", true),
            ("values = []", "[version]", false),
        ] {
            let code = format!(
                "resource \"helm_release\" \"app\" {{\n{body}\n\
                 lifecycle {{ ignore_changes = {ignored} }}\n}}"
            );
            let address = "helm_release.app".parse().unwrap();
            assert_eq!(
                ignores_values(&project(&code, ""), &address),
                expected,
                "{code}"
            );
        }
    }

    #[test]
    fn other_values_are_drift_and_another_revision_only_if_terraform_did_not_make_it() {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let mut release = state(&project).instances[0].clone();
        release.attributes = json!({"metadata": {"revision": 1}});
        let provider = "terraform-provider-helm_v3.1.2_x5";
        let auth = Some(vec!["values.auth"]);
        for (revision, writers, keys, expected, is_checked) in [
            (1, vec![provider], Some(vec![]), "", true),
            (3, vec![provider, "stagectl"], Some(vec![]), "", true),
            (2, vec!["helm"], Some(vec![]), "revision", true),
            (2, vec![], auth.clone(), "revision values.auth", true),
            (1, vec!["helm"], auth.clone(), "values.auth", true),
            (1, vec![provider], auth, "values.auth", true),
            (1, vec![provider], None, "", true),
            (1, vec!["helm"], None, "", false),
        ] {
            let record = HelmRecord {
                revision,
                status: "deployed".to_owned(),
                writers: writers.into_iter().map(str::to_owned).collect(),
            };
            let keys = keys.map(|keys| keys.into_iter().map(str::to_owned).collect());
            let mut drift = Drift::default();
            judge(
                &release,
                revision,
                !is_by_terraform(&record),
                keys,
                &mut drift,
            );
            let fields = drift.drifted.iter().flat_map(|drifted| &drifted.fields);
            let paths = Vec::from_iter(fields.map(|field| field.path.as_str()));
            assert_eq!(paths.join(" "), expected, "{record:?}");
            assert_eq!(drift.not_checked.is_empty(), is_checked, "{record:?}");
        }
    }
}
