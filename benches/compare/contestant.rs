//! The ways to run a workspace that the benchmark compares, and the commands of each in each case.

use crate::rig::repository;
use crate::site::Kind;

pub const NETWORK: &str = "-target=module.network";
const CLUSTER: &str = "-target=module.cluster";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contestant {
    Stagectl,
    Plain,
    Script,
    Terragrunt,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    FirstBuild,
    NoChange,
    ColdCache,
    OneChange,
    Teardown,
}

impl Case {
    pub fn name(self) -> &'static str {
        match self {
            Self::FirstBuild => "first build",
            Self::NoChange => "no change",
            Self::ColdCache => "no change, cold cache",
            Self::OneChange => "one in-cluster change",
            Self::Teardown => "teardown",
        }
    }
}

impl Contestant {
    pub const ALL: [Self; 4] = [Self::Stagectl, Self::Plain, Self::Script, Self::Terragrunt];

    pub fn takes_part_in(self, case: Case) -> bool {
        case != Case::ColdCache || matches!(self, Self::Stagectl | Self::Plain)
    }

    pub fn command_line(self, case: Case, kind: Kind) -> String {
        match (self, case) {
            (Self::Stagectl, Case::Teardown) => "stagectl down --auto-approve -v".into(),
            (Self::Stagectl, Case::ColdCache) => {
                "export STAGECTL_CACHE_DIR=$(mktemp -d); stagectl up --auto-approve -v".into()
            }
            (Self::Stagectl, _) => "stagectl up --auto-approve -v".into(),
            (Self::Plain, Case::FirstBuild) => {
                "terraform init && terraform apply -auto-approve".into()
            }
            (Self::Plain, Case::NoChange | Case::ColdCache) => "terraform plan".into(),
            (Self::Plain, Case::OneChange) => {
                "terraform plan -out=../plan && terraform apply ../plan".into()
            }
            (Self::Plain, Case::Teardown) => "terraform destroy -auto-approve".into(),
            // An untargeted destroy would fail at the end, on a provider without its cluster.
            (Self::Script, Case::Teardown) => {
                script("destroy", [kind.in_cluster(), CLUSTER, NETWORK])
            }
            (Self::Script, _) => script("apply", [NETWORK, CLUSTER, ""]),
            (Self::Terragrunt, Case::Teardown) => "terragrunt run --all destroy".into(),
            (Self::Terragrunt, _) => "terragrunt run --all apply".into(),
        }
    }
}

pub fn script(subcommand: &str, stages: [&str; 3]) -> String {
    let script = repository("benches/compare/targeted.sh");
    let start = [script.to_str().unwrap(), subcommand];
    shlex::try_join(start.into_iter().chain(stages)).unwrap()
}
