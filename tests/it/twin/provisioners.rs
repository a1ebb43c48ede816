//! Reads the log to which each run of a provisioner adds a line.

use std::collections::BTreeMap;

use super::code::{Id, block_of};

/// A provisioner's shell command. A password, if it has one, comes after the instance's name.
pub fn command(instance: &str) -> String {
    format!("echo {instance} = $PASSWORD >> ../{LOG}")
}

/// The file is beside the workspace, so that it is no input of a run.
pub const LOG: &str = "provisioners";

/// The instances whose provisioners ran, grouped by the password that they got. The passwords
/// themselves are random.
#[derive(Debug, PartialEq)]
pub struct Runs {
    without_password: Vec<String>,
    by_password: Vec<Vec<String>>,
}

impl Runs {
    pub fn read(log: &str) -> Self {
        let mut lines = Vec::from_iter(log.lines());
        lines.sort_unstable();
        let mut groups = BTreeMap::<&str, Vec<String>>::new();
        for line in lines {
            let (instance, password) = line.split_once(" =").expect(line);
            groups.entry(password).or_default().push(instance.into());
        }
        let without_password = groups.remove("").unwrap_or_default();
        let mut by_password = Vec::from_iter(groups.into_values());
        by_password.sort();
        Self {
            without_password,
            by_password,
        }
    }

    pub fn count(&self) -> usize {
        self.without_password.len() + self.by_password.concat().len()
    }

    /// Whether two different blocks got the same password.
    pub fn has_shared_password(&self) -> bool {
        let block = |instance: &String| -> Id { block_of(&format!(".{instance}")) };
        let mut groups = self.by_password.iter();
        groups.any(|group| group.iter().any(|one| block(one) != block(&group[0])))
    }
}

#[test]
fn logs_agree_if_the_same_instances_ran_as_often_and_share_the_same_passwords() {
    let runs = Runs::read("r1 a =\nr2 = x\nr3 = x\n");
    assert!(runs.has_shared_password());
    assert_eq!(runs, Runs::read("r3 = y\nr1 a =\nr2 = y\n"));
    assert_ne!(runs, Runs::read("r1 a =\nr2 = x\nr3 = y\n"));
    assert_ne!(runs, Runs::read("r1 a =\nr1 a =\nr2 = x\nr3 = x\n"));
}
