//! Helm's `sql` driver, which keeps the records of releases outside the cluster.

use super::daemon::{Postgresql, free_ports};
use crate::rig::Action::Delete;
use crate::rig::with_cloud;

#[test]
#[ignore = "slow: a whole cluster and a database"]
fn down_uninstalls_a_release_whose_records_are_in_a_database() {
    with_cloud("eks", |workspace, cloud| {
        let [port] = free_ports();
        let database = Postgresql::start(port);
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
        workspace.set_env("HELM_DRIVER", "sql");
        workspace.set_env("HELM_DRIVER_SQL_CONNECTION_STRING", url);
        let records = || database.query("select count(*) from releases_v1");
        workspace.stagectl("up --auto-approve").exits(0);
        assert_eq!(records(), "1");

        workspace
            .stagectl("down --auto-approve")
            .exits(0)
            .says("could not be checked");
        assert_eq!(records(), "0");
        assert_eq!(cloud.resources(), [""; 0]);
        assert!(
            cloud
                .ledger()
                .entries(Delete)
                .all(|entry| entry.objects_left.is_empty())
        );
    });
}
