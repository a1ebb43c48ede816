//! Puts every fault into every step of `up` and `down`. Following the printed advice and running
//! again must always recover.
//!
//! A round builds the `eks` fixture and tears it down, on GitLab's managed state. Each run gets
//! past the step in which the previous run was stopped, and is itself stopped in a later step.

use std::env;

use nix::sys::signal::{Signal, kill};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::Action::{self, Create, Delete};
use crate::rig::{Cloud, Finished, StateServer, Workspace, wait_until, with_cloud};

const NETWORK: &[&str] = &["aws_vpc.main", "aws_subnet.private", "aws_nat_gateway.main"];
const CLUSTER: &[&str] = &[
    "aws_iam_role.main",
    "aws_eks_cluster.main",
    "aws_eks_node_group.main",
    "aws_eks_access_entry.main",
    "aws_eks_access_policy_association.main",
];
const ADD_ON: &[&str] = &["aws_eks_addon.storage"];
/// Helm keeps its record of a release in a Secret.
const OBJECTS: &[&str] = &["configmaps.default", "secrets.default"];

/// What each step of `up` works on. `down` takes the same steps in reverse.
const STEPS: [&[&str]; 4] = [NETWORK, CLUSTER, ADD_ON, OBJECTS];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Terminate,
    Kill,
    FailResource,
    FailStateWrite,
}

const FAULTS: [Fault; 4] = [
    Fault::Terminate,
    Fault::Kill,
    Fault::FailResource,
    Fault::FailStateWrite,
];

#[derive(Clone, Copy, Debug)]
struct Case {
    action: Action,
    resource: &'static str,
    fault: Fault,
    /// A failing create leaves its resource behind, tainted.
    taints: bool,
}

/// Four rounds, which between them put each fault into each step once.
fn rounds() -> [Vec<Case>; 4] {
    let seed = env::var("SWEEP_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    let up = STEPS.map(|step| (Create, step));
    let down = STEPS.map(|step| (Delete, step));
    let mut rounds = [const { Vec::new() }; 4];
    for (action, step) in up.into_iter().chain(down.into_iter().rev()) {
        let choices = (
            Just(FAULTS).prop_shuffle(),
            prop::array::uniform4((prop::sample::select(step), any::<bool>())),
        );
        let (faults, places) = choices.new_tree(&mut runner).unwrap().current();
        for ((round, fault), (resource, taints)) in rounds.iter_mut().zip(faults).zip(places) {
            let taints = taints && action == Create;
            round.push(Case {
                action,
                resource,
                fault,
                taints,
            });
        }
    }
    rounds
}

#[test]
#[ignore = "slow: six runs on a whole cluster"]
fn a_sample_of_faults_converges() {
    let cases = [
        (Create, "aws_eks_cluster.main", Fault::FailStateWrite),
        (Create, "configmaps.default", Fault::Terminate),
        (Delete, "configmaps.default", Fault::FailResource),
        (Delete, "aws_subnet.private", Fault::Kill),
    ];
    let cases = cases.map(|(action, resource, fault)| Case {
        action,
        resource,
        fault,
        taints: false,
    });
    with_cloud("eks", |workspace, cloud| {
        Sweep::new(workspace, cloud).round(&cases);
    });
}

#[test]
#[ignore = "takes minutes"]
fn every_fault_in_every_step_converges() {
    with_cloud("eks", |workspace, cloud| {
        let split = workspace.stagectl("stages --format json").exits(0).stdout;
        assert_eq!(split.matches("\"gates\"").count(), STEPS.len(), "{split}");
        let sweep = Sweep::new(workspace, cloud);
        let rounds = rounds();
        for round in &rounds {
            sweep.round(round);
        }
        eprintln!("{} cases converged", rounds.concat().len());
    });
}

struct Sweep<'a> {
    workspace: &'a Workspace,
    cloud: &'a Cloud,
    server: StateServer,
}

fn command(action: Action) -> &'static str {
    match action {
        Delete => "down --auto-approve",
        _ => "up --auto-approve",
    }
}

impl<'a> Sweep<'a> {
    fn new(workspace: &'a mut Workspace, cloud: &'a Cloud) -> Self {
        // Otherwise a retry would heal some faults before there is any advice to follow.
        let stages = workspace.read("stages.toml");
        workspace.write("stages.toml", stages + "\n[retry]\nmax_attempts = 1\n");
        let server = StateServer::attach(workspace);
        Self {
            workspace,
            cloud,
            server,
        }
    }

    fn round(&self, cases: &[Case]) {
        self.converge(Create, cases);
        assert_eq!(self.server.state().addresses().len(), 11);
        let objects = [
            "configmap/default/app",
            "configmap/default/settings",
            "release/default/app",
        ];
        assert_eq!(self.cloud.cluster("main").objects(), objects);
        let state = self.server.state();
        assert_eq!(
            state.instance("helm_release.app")["attributes"]["status"],
            "deployed"
        );

        self.converge(Delete, cases);
        assert_eq!(self.server.state().addresses(), [""; 0]);
        for entry in self.cloud.ledger().entries(Delete) {
            assert_eq!(
                entry.objects_left, [""; 0],
                "{} went too early",
                entry.resource
            );
        }
    }

    fn converge(&self, action: Action, cases: &[Case]) {
        for case in cases.iter().filter(|case| case.action == action) {
            eprintln!("== {case:?}");
            let stopped = self.run_into(case);
            self.workspace.paste(&stopped.advice());
            self.assert_nothing_is_lost();
        }
        self.workspace.stagectl(command(action)).exits(0);
        self.assert_nothing_is_lost();
    }

    /// Runs stagectl until it meets the fault, and then removes the fault's cause.
    fn run_into(&self, case: &Case) -> Finished {
        let fault = self.cloud.on(case.action, case.resource);
        if let Fault::FailResource = case.fault {
            if case.taints {
                fault.times(1).fail_afterwards("a fault of the sweep");
            } else {
                fault.times(1).fail("a fault of the sweep");
            }
            let failed = self.workspace.stagectl(command(case.action));
            // A 403 may be a grant that is still spreading, so `up` tries again if the attempt has
            // completed the step's other object.
            let is_retried = case.action == Create
                && OBJECTS.contains(&case.resource)
                && failed.stderr.contains("so it does not count");
            if is_retried {
                return failed.exits(0);
            }
            return failed.exits(1).says("command again");
        }
        let hold = fault.hold();
        let mut run = self.workspace.start(command(case.action));
        hold.wait_for(&mut run);
        match case.fault {
            Fault::Terminate => {
                run.signal(Signal::SIGTERM);
                run.wait_until("Terraform is interrupted", |_| {
                    self.workspace.private_text().contains("Interrupt received")
                });
                hold.release();
                run.finish().exits(130).says("command again")
            }
            Fault::Kill => {
                run.signal(Signal::SIGKILL);
                let killed = run.finish().exits(-9);
                hold.release();
                let mut calls = self.workspace.calls().into_iter();
                let apply = calls.rfind(|call| call.subcommand == "apply").unwrap();
                wait_until("Terraform exits", || kill(apply.pid, None).is_err());
                killed
            }
            _ => {
                self.server.refuse_writes(true);
                hold.release();
                let failed = run.finish().exits(1).says("could not save its state");
                self.server.refuse_writes(false);
                failed
            }
        }
    }

    /// The cloud refuses a second resource of one name, so a duplicate would fail a run.
    #[track_caller]
    fn assert_nothing_is_lost(&self) {
        let state = self.server.state();
        let in_cloud = state.addresses().into_iter().filter_map(|address| {
            let kind = address.split('.').find(|part| part.starts_with("aws_"))?;
            let name = state.instance(&address)["attributes"]["name"].as_str()?;
            Some(format!("{kind}.{name}"))
        });
        let mut recorded: Vec<_> = in_cloud.collect();
        recorded.sort();
        assert_eq!(recorded, self.cloud.resources());
        if recorded.iter().any(|name| name == "aws_eks_cluster.main") {
            for object in self.cloud.cluster("main").objects() {
                let owner = if object.ends_with("/app") {
                    "helm_release.app"
                } else {
                    "kubernetes_config_map_v1.settings"
                };
                assert!(state.holds(owner), "the state has lost {object}");
            }
        }
        assert!(!self.server.is_locked(), "the lock was left");
        assert!(!self.workspace.path("errored.tfstate").exists());
    }
}
