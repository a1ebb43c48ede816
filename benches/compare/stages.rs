//! Measures `stagectl stages`: beside `terraform graph`, and on workspaces of two sizes.

use crate::figures::{median, ratio, row, table};
use crate::measure::{peak_memory, time};
use crate::rig::Workspace;

const RUNS: usize = 9;
const PER_MODULE: usize = 50;

pub fn run() {
    let mut example = Workspace::copy_of("examples/eks");
    example.take_no_shortcuts();
    time(&example, "terraform init");
    let small = generated(500);
    let large = generated(5_000);
    let stages = |workspace| time(workspace, "stagectl stages").seconds * 1000.0;
    let graph = || time(&example, "terraform graph").seconds * 1000.0;

    table("`stages`", &["comparison", "first", "second", "ratio"]);
    let name = "`terraform graph` to `stages`, on examples/eks";
    compare(name, "ms", || (graph(), stages(&example)));
    compare("time, 5,000 to 500 resources", "ms", || {
        (stages(&large), stages(&small))
    });
    compare("memory, 5,000 to 500 resources", "MB", || {
        (peak_memory(&large, "stages"), peak_memory(&small, "stages"))
    });
}

fn compare(name: &str, unit: &str, pair: impl Fn() -> (f64, f64)) {
    let (first, second): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| pair()).unzip();
    let shown = |samples: &[f64]| format!("{:.0} {unit}", median(samples.iter().copied()));
    let ratio = ratio(&first, &second);
    row(&[name.to_owned(), shown(&first), shown(&second), ratio]);
}

/// The `eks` fixture and a chain of modules, each in its own folder. Within a module each resource
/// reads the one before it. The first half of the modules is in the cloud, the rest in the cluster.
fn generated(resources: usize) -> Workspace {
    let workspace = Workspace::fixture("eks");
    workspace.remove("stages.toml");
    let modules = resources / PER_MODULE;
    let mut calls = String::new();
    let mut input = "module.eks.cluster_id".to_owned();
    for module in 0..modules {
        let kind = if module < modules / 2 {
            "aws_iam_role"
        } else {
            "kubernetes_config_map_v1"
        };
        let mut code = "variable \"in\" {}\n".to_owned();
        let mut last = "var.in".to_owned();
        for index in 0..PER_MODULE {
            code +=
                &format!("resource \"{kind}\" \"r{index}\" {{\n  name = \"${{{last}}}-x\"\n}}\n");
            last = format!("{kind}.r{index}.id");
        }
        code += &format!("output \"out\" {{ value = {last} }}\n");
        workspace.write(&format!("m{module}/main.tf"), code);
        calls +=
            &format!("module \"m{module}\" {{\n  source = \"./m{module}\"\n  in = {input}\n}}\n");
        input = format!("module.m{module}.out");
    }
    workspace.write("calls.tf", calls);
    workspace
}
