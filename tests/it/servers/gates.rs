//! Without any `stages.toml`, a server's resources wait for the server, and are destroyed before
//! it.

use std::fs;
use std::time::Duration;

use super::daemon::{Daemon, Postgresql, Vault, free_ports};
use super::{assert_no_retries, down_empties_the_server_first, wait_for_order};
use crate::rig::{Running, Workspace, isolated};

const UP: &str = "up --auto-approve --report report.json";
const APPLY: &str = "apply -auto-approve";

/// The provider reads this while it plans, when its address is still unknown.
const READ_AT_PLAN: &str = r#"data "postgresql_schemas" "all" { database = "postgres" }"#;

fn start_sealed_and_unseal(workspace: &Workspace, up: &mut Running, port: u16) -> Vault {
    let vault = Vault::start(workspace, port);
    let key = vault.initialize();
    up.wait_for("is sealed");
    vault.unseal(&key);
    vault
}

fn a_vault_that_starts_after(delay: Duration) {
    let (workspace, port) = Vault::workspace();
    let mut up = workspace.start(UP);
    wait_for_order(&workspace, &mut up, 1);
    up.wait_for("TCP");
    std::thread::sleep(delay);
    let vault = start_sealed_and_unseal(&workspace, &mut up, port);
    up.finish().exits(0);
    assert!(vault.has_policy("app"));
    assert_no_retries(&workspace);

    workspace.write("old-server-runs", "");
    let mut up = workspace.start(&format!("{UP} --var generation=2"));
    wait_for_order(&workspace, &mut up, 2);
    drop(vault);
    workspace.remove("old-server-runs");
    let vault = start_sealed_and_unseal(&workspace, &mut up, port);
    up.finish().exits(0);
    assert!(vault.has_policy("app"), "the new server is refilled");
    assert_no_retries(&workspace);

    workspace.write("terraform.tfvars", "generation = 2");
    down_empties_the_server_first(&workspace);
}

#[test]
fn a_late_and_sealed_vault_is_waited_for_and_refilled_when_it_is_replaced() {
    isolated(|| a_vault_that_starts_after(Duration::ZERO));
}

#[test]
#[ignore = "slow: the server starts 20 seconds late"]
fn a_vault_that_starts_20_seconds_late_is_waited_for() {
    isolated(|| a_vault_that_starts_after(Duration::from_secs(20)));
}

#[test]
fn postgresql_is_waited_for_until_it_listens_and_accepts_connections() {
    isolated(|| {
        let [port] = free_ports();
        let workspace = Postgresql::workspace(port, port);
        let mut up = workspace.start(UP);
        wait_for_order(&workspace, &mut up, 1);
        up.wait_for("TCP");
        let server = Postgresql::start_in_recovery(port);
        up.wait_for("accepts no connections");
        server.end_recovery();
        up.finish().exits(0);
        assert!(server.has_role("app"));
        assert_no_retries(&workspace);
        down_empties_the_server_first(&workspace);
    });
}

#[test]
fn a_provider_that_cannot_plan_without_its_address_comes_in_a_later_step() {
    isolated(|| {
        let [port] = free_ports();
        let workspace = Postgresql::workspace(port, port);
        workspace.write("read.tf", READ_AT_PLAN);
        let mut up = workspace.start(UP);
        wait_for_order(&workspace, &mut up, 1);
        let server = Postgresql::start(port);
        up.finish().exits(0);
        assert!(server.has_role("app"));
        assert!(workspace.state().holds("data.postgresql_schemas.all"));
        assert_no_retries(&workspace);
        down_empties_the_server_first(&workspace);
    });
}

/// Makes the PostgreSQL provider `example/ledger`, a name that no catalogue has.
fn rename_the_provider(workspace: &Workspace) {
    let registry = workspace.beside("providers/registry.terraform.io");
    let renamed = registry.join("example/ledger");
    fs::create_dir(registry.join("example")).unwrap();
    fs::rename(registry.join("cyrilgdn/postgresql"), &renamed).unwrap();
    for entry in walkdir::WalkDir::new(renamed).min_depth(3) {
        let program = entry.unwrap().into_path();
        fs::rename(
            &program,
            program.with_file_name("terraform-provider-ledger"),
        )
        .unwrap();
    }
    workspace.edit("main.tf", "cyrilgdn/postgresql", "example/ledger");
}

fn forward(workspace: &Workspace, from: u16, to: u16) -> Daemon {
    let mut command = workspace.command("python3");
    command.args(["forward.py", &from.to_string(), &to.to_string()]);
    Daemon::start(&mut command, from)
}

#[test]
fn a_provider_that_is_in_no_catalogue_gets_a_cut_and_a_tcp_gate() {
    isolated(|| {
        // The port opens only when the server behind it is ready, which is all that TCP can show.
        let [port, own_port] = free_ports();
        let workspace = Postgresql::workspace(port, own_port);
        rename_the_provider(&workspace);
        let server = Postgresql::start(own_port);
        let mut up = workspace.start(UP);
        up.wait_for(&format!("TCP: 127.0.0.1 port {port}"));
        assert_eq!(workspace.state().addresses(), ["terraform_data.server"]);
        let _open = forward(&workspace, port, own_port);
        up.finish().exits(0).says("only TCP was tried");
        assert!(server.has_role("app"));
        assert_no_retries(&workspace);
        down_empties_the_server_first(&workspace);
    });
}

#[test]
#[ignore = "slow: shows only that the fixture needs a gate"]
fn plain_terraform_fails_on_a_vault_that_is_late_sealed_or_replaced() {
    isolated(|| {
        let (workspace, port) = Vault::workspace();
        workspace.write("../home/.vault-token", "not-issued-yet");
        workspace.terraform(APPLY).exits(1).says("refused");
        let vault = Vault::start(&workspace, port);
        let key = vault.initialize();
        workspace.terraform(APPLY).exits(1).says("Vault is sealed");
        vault.unseal(&key);
        workspace.terraform(APPLY).exits(0);
        assert!(vault.has_policy("app"));

        let replace = format!("{APPLY} -var generation=2");
        workspace.terraform(&replace).exits(1).says("address");
        assert!(!workspace.path("ordered-2").exists());
        down_empties_the_server_first(&workspace);
    });
}

#[test]
#[ignore = "slow: shows only that the fixture needs a gate"]
fn plain_terraform_fails_on_a_postgresql_that_is_unknown_late_or_starting() {
    isolated(|| {
        let [port, own_port] = free_ports();
        let workspace = Postgresql::workspace(port, own_port);
        rename_the_provider(&workspace);
        workspace.write("read.tf", READ_AT_PLAN);
        workspace.terraform(APPLY).exits(1).says("error connecting");
        assert!(!workspace.path("ordered-1").exists());

        workspace.remove("read.tf");
        workspace.terraform(APPLY).exits(1).says("refused");
        let server = Postgresql::start_in_recovery(own_port);
        let _open = forward(&workspace, port, own_port);
        let recovering = workspace.terraform(APPLY).exits(1);
        recovering.says("the database system is");
        server.end_recovery();
        workspace.terraform(APPLY).exits(0);
        assert!(server.has_role("app"));
        down_empties_the_server_first(&workspace);
    });
}
