//! Tables of settings that do and do not lead to one state.

use std::path::Path;

use super::Comparison::{Different, Same, Undecided};
use super::environments::{Other, Own, Relation, check};
use super::root_modules::{Naming, OtherState, OwnModule, Sharing, judge};
use super::*;
use crate::model::Environment;
use crate::project::workspace::BackendSettings;

/// Each word is a setting, or a variable if its name is in capitals. `@NAME` is the workspace.
fn location(backend: &str, words: &str) -> StateLocation {
    let mut workspace = "default";
    let mut environment = Environment::new();
    let mut flags = Vec::new();
    for word in words.split_whitespace() {
        if let Some(name) = word.strip_prefix('@') {
            workspace = name;
        } else if word.starts_with(char::is_uppercase) {
            let (name, value) = word.split_once('=').unwrap();
            environment.insert(name.to_owned(), value.to_owned());
        } else {
            flags.push(word.to_owned());
        }
    }
    locate(&Inputs {
        backend,
        settings: &BackendSettings::of_flags(&flags, Path::new("/root")),
        environment: &environment,
        workspace,
        opentofu: true,
        real_path: &|path| Path::new("/root").join(path),
    })
}

#[test]
fn two_locations_are_compared_as_the_backend_would_resolve_them() {
    let gitlab = |project: &str| {
        format!("address=https://git.test/api/v4/projects/{project}/terraform/state/a")
    };
    let by_number = gitlab("7");
    let on_other_host = by_number.replace("git.test", "gitlab.internal");
    let by_path = gitlab("team%2Finfra");
    let job = "CI_PROJECT_ID=7 CI_PROJECT_PATH=team/infra";
    #[rustfmt::skip]
    let cases = [
        ("local", "", "", "path=terraform.tfstate workspace_dir=x", Same),
        ("local", "", "@a path=x", "path=terraform.tfstate.d/a/terraform.tfstate", Same),
        ("local", "@a", "workspace_dir=x", "workspace_dir=y", Different),
        ("http", "", "address=http://a.test/s", "address=https://u:p@A.test:443/s/", Same),
        ("http", "", "address=http://a.test/s", "TF_HTTP_ADDRESS=http://a.test/t", Different),
        ("http", "", "address=http://a.test/s", "address=http://b.test/s", Undecided),
        ("http", "", &by_number, &on_other_host, Undecided),
        ("http", "address=http://a.test/s", "@a", "@b TF_HTTP_ADDRESS=http://b.test/s", Same),
        ("http", "", "address=http://a.test/s?t=1", "address=http://a.test/s?t=2", Undecided),
        ("http", job, &by_number, &by_path, Same),
        ("http", "", &by_number, &by_path, Undecided),
        ("s3", "bucket=b", "@a key=k", "key=env:/a/k", Same),
        ("s3", "bucket=b key=k", "region=us-east-1", "region=eu-west-1 profile=p", Same),
        ("s3", "bucket=b key=k", "region=us-east-1", "region=cn-north-1", Different),
        ("s3", "bucket=b key=k", "", "endpoints={s3=\"https://minio.test\"}", Undecided),
        ("s3", "bucket=b", "@a", "@b", Different),
        ("s3", "key=k", "", "", Undecided),
        ("s3", "bucket=b key=k", "", "/no/such/file", Undecided),
        ("gcs", "bucket=b", "prefix=/p/", "prefix=p", Same),
        ("azurerm", "storage_account_name=s container_name=c", "@a key=k", "key=kenv:a", Same),
        ("oss", "bucket=b", "@a", "prefix=env:/a", Same),
        ("cos", "bucket=b", "@a", "key=a/terraform.tfstate", Same),
        ("oci", "bucket=b namespace=n region=r", "@a key=k", "key=tf-state-env/a/k", Same),
        ("consul", "path=p", "", "gzip=true", Same),
        ("consul", "", "@a path=p", "path=p-env:a", Same),
        ("consul", "path=p", "address=one.test", "address=two.test", Undecided),
        ("consul", "path=p", "", "datacenter=d", Undecided),
        ("pg", "", "conn_str=postgres://u@h/u", "PGHOST=h PGUSER=u", Same),
        ("pg", "conn_str=postgres://h/d", "", "PG_TABLE_NAME=t", Different),
        ("pg", "", "conn_str=postgres://h/d", "conn_str=postgres://h:6432/d", Undecided),
        ("kubernetes", "secret_suffix=s", "host=a.test", "host=b.test", Undecided),
        ("remote", "organization=o workspaces={prefix=\"p-\"}", "", "@a", Undecided),
        ("cloud", "organization=o", "", "@a", Undecided),
        ("cloud", "organization=o @a", "", "hostname=localterraform.com", Undecided),
        ("kubernetes", "host=h", "@a-b secret_suffix=c", "@a secret_suffix=b-c", Same),
        ("kubernetes", "secret_suffix=s", "config_context=a", "config_context=b", Undecided),
        ("remote", "organization=o workspaces={prefix=\"p-\"}", "@a", "@p-a", Same),
        ("cloud", "organization=o workspaces={name=\"n\"}", "@a", "@b", Same),
        ("cloud", "@a", "TF_CLOUD_ORGANIZATION=o", "TF_CLOUD_ORGANIZATION=p", Different),
        ("state_store", "", "@a", "@b", Different),
        ("state_store", "", "path=a", "path=b", Undecided),
    ];
    for (backend, both, one, other, expected) in cases {
        let [ours, theirs] = [one, other].map(|own| location(backend, &format!("{both} {own}")));
        assert_eq!(
            ours.compare(&theirs),
            expected,
            "{backend}: {one} | {other}"
        );
        assert_eq!(
            theirs.compare(&ours),
            expected,
            "{backend}: {other} | {one}"
        );
    }
}

/// Checks the state of `dev` against `prod` and `dev-eu`. `written` has the settings in the files:
/// first those of `dev`, then those that the other two share.
fn outcome(backend: &str, written: [&str; 2], outside: &str, own_state: bool) -> &'static str {
    let [ours, theirs] = written;
    let own = Own {
        name: "dev",
        state_name: Some("sandbox"),
        table: "env.dev".to_owned(),
        own_state,
        location: location(backend, &format!("{ours} {outside}")),
    };
    let others = ["prod", "dev-eu"].map(|name| Other {
        name: name.to_owned(),
        state_name: None,
        relation: Relation::Declared,
        written: location(backend, theirs),
        remembered: location(backend, theirs),
        with_our_inputs: location(backend, &format!("{theirs} {outside}")),
    });
    match check(&own, &others) {
        Ok(()) => "apart",
        Err(problem) if problem.title.starts_with("nothing shows") => "not shown",
        Err(_) => "shared",
    }
}

#[test]
fn an_address_from_outside_must_hold_the_environment_s_name_and_no_other() {
    for (address, expected) in [
        ("s.test/shop-dev", "apart"),
        ("s.test/SANDBOX", "apart"),
        ("s.test/s?name=dev", "apart"),
        ("dev.s.test/shop", "apart"),
        ("prod.s.test/dev", "apart"),
        ("s.test/non-prod/dev", "apart"),
        ("s.test/shop", "not shown"),
        ("s.test/devices", "not shown"),
        ("states.example.dev/shop", "not shown"),
        ("dev:secret@s.test/shop", "not shown"),
        (
            "dev.s.test/api/v4/projects/7/terraform/state/shop",
            "not shown",
        ),
        ("s.test/prod", "shared"),
        ("s.test/dev-eu", "shared"),
        ("s.test/prod/dev", "shared"),
        ("dev.s.test/prod", "shared"),
    ] {
        let outside = format!("TF_HTTP_ADDRESS=https://{address}");
        assert_eq!(
            outcome("http", ["", ""], &outside, false),
            expected,
            "{address}"
        );
        let with_own_state = if expected == "shared" {
            "shared"
        } else {
            "apart"
        };
        assert_eq!(
            outcome("http", ["", ""], &outside, true),
            with_own_state,
            "{address}"
        );
    }
}

#[test]
fn a_name_counts_only_in_a_setting_that_could_set_the_states_apart() {
    let contexts = ["config_context=dev", "config_context=live"];
    for (backend, written, outside, expected) in [
        ("s3", ["key=a", "key=b"], "bucket=prod-states", "apart"),
        ("s3", ["", ""], "bucket=prod-states key=dev", "apart"),
        ("s3", ["key=dev", "key=b"], "bucket=b key=c", "not shown"),
        ("s3", ["key=dev", "key=dev"], "bucket=b", "not shown"),
        (
            "s3",
            ["bucket=b key=a", "bucket=b key=a"],
            "profile=dev",
            "shared",
        ),
        (
            "s3",
            ["bucket=b key=a", "bucket=b key=c"],
            "key=c",
            "shared",
        ),
        ("s3", ["bucket=b key=dev", "/no/such/file"], "", "apart"),
        ("s3", ["bucket=b key=a", "/no/such/file"], "", "not shown"),
        ("kubernetes", contexts, "", "apart"),
        (
            "pg",
            ["conn_str=postgres://dev-db/s", "conn_str=postgres://db/s"],
            "",
            "apart",
        ),
        (
            "pg",
            ["conn_str=postgres://db:6432/s", "conn_str=postgres://db/s"],
            "",
            "not shown",
        ),
        ("kubernetes", [contexts[0]; 2], "", "not shown"),
    ] {
        let found = outcome(backend, written, outside, false);
        assert_eq!(found, expected, "{backend} {written:?} {outside}");
    }
}

#[test]
fn an_environment_must_name_its_workspace_where_init_would_choose_one() {
    for (backend, block) in [
        ("remote", "organization=o workspaces={prefix=\"app-\"}"),
        ("cloud", "organization=o workspaces={tags=[\"app\"]}"),
    ] {
        let named = format!("{block} @live");
        let named = named.as_str();
        for (written, outside, own_state, expected) in [
            ([block, named], "", false, "not shown"),
            ([block, named], "", true, "not shown"),
            ([block, named], "@dev", false, "apart"),
            ([block, block], "@live", false, "not shown"),
            ([named, block], "", false, "apart"),
        ] {
            let found = outcome(backend, written, outside, own_state);
            assert_eq!(found, expected, "{backend} {written:?} {outside}");
        }
    }
}

#[test]
fn another_root_module_shares_a_state_for_certain_only_if_the_files_say_so() {
    use Naming::{FromOutside, InFiles};
    use Sharing::{Certain, No, Possible, Unlikely};
    let state = |name: &str| location("http", &format!("address=https://s.test/{name}"));
    let default = || Naming::Default("prod".to_owned());
    // The other's words are its state's name, `named` if its files set that, and `own`.
    for (naming, ours, theirs, expected) in [
        (default(), "prod", "prod", Certain),
        (default(), "prod own", "prod named", Certain),
        (default(), "prod", "net named", No),
        (default(), "prod", "", Possible),
        (InFiles, "prod", "prod named", Certain),
        (InFiles, "prod own", "prod named", No),
        (InFiles, "prod own", "prod named own", Certain),
        (InFiles, "prod", "prod", Possible),
        (InFiles, "app", "prod", No),
        (FromOutside, "prod", "prod named", Possible),
        (FromOutside, "shop", "prod", Possible),
        (FromOutside, "shop own", "prod", No),
        (FromOutside, "infra", "prod", Possible),
        (FromOutside, "app-net", "prod", Possible),
        (FromOutside, "app-prod", "prod", Unlikely),
    ] {
        let name = ours.split(' ').next().unwrap();
        let other = theirs.split_whitespace().next().map(|written| {
            let with_our_inputs = if naming == FromOutside { name } else { written };
            vec![OtherState {
                written: state(written),
                with_our_inputs: state(with_our_inputs),
                is_named_in_files: theirs.contains("named"),
                own_state: theirs.contains("own"),
            }]
        });
        let own = OwnModule {
            folder: "infra/app".to_owned(),
            table: "terraform".to_owned(),
            naming,
            own_state: ours.contains("own"),
            location: state(name),
        };
        let found = judge(&own, "infra/net", other.as_deref());
        assert_eq!(found, expected, "{:?}: {ours} | {theirs}", own.naming);
    }
}

#[test]
fn a_state_s_name_must_hold_each_folder_that_sets_its_root_module_apart() {
    for (folder, other_folder, name, expected) in [
        ("prod/app", "dns", "prod", Sharing::Possible),
        ("prod/app", "dns", "prod-app", Sharing::Unlikely),
        ("envs/prod", "envs/staging", "prod", Sharing::Unlikely),
    ] {
        let own = OwnModule {
            folder: folder.to_owned(),
            table: "terraform".to_owned(),
            naming: Naming::FromOutside,
            own_state: false,
            location: location("http", &format!("address=https://s.test/{name}")),
        };
        assert_eq!(
            judge(&own, other_folder, None),
            expected,
            "{name} in {folder}"
        );
    }
}
