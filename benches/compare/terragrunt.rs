//! Rearranges an example into three Terragrunt units with the same resources.

use std::fs;

use crate::measure::time;
use crate::rig::{Workspace, tool};

/// The first two units hold the modules of the same names. The last unit holds everything else.
const UNITS: [&str; 3] = ["network", "cluster", "apps"];

pub fn make_units(workspace: &mut Workspace) {
    std::os::unix::fs::symlink(tool("terragrunt"), workspace.beside("bin/terragrunt")).unwrap();
    workspace.set_env("TG_TF_PATH", "terraform");
    workspace.set_env("TG_NON_INTERACTIVE", "true");
    let root = workspace.read("main.tf");
    time(workspace, "mkdir ../example && mv ./* ../example");
    for (index, unit) in UNITS.into_iter().enumerate() {
        time(workspace, &format!("cp -R ../example {unit}"));
        if unit != "apps" {
            // This file overrides resources that only the last unit has.
            let _ = fs::remove_file(workspace.path(&format!("{unit}/charts_override.tf")));
        }
        let earlier = &UNITS[..index];
        workspace.write(&format!("{unit}/main.tf"), code(&root, unit, earlier));
        let state = workspace.beside(&format!("{unit}.tfstate"));
        let mut settings = format!(
            "remote_state {{\n  backend = \"local\"\n  config = {{ path = {state:?} }}\n}}\n"
        );
        let mut inputs = Vec::new();
        for other in earlier {
            settings += &format!("dependency \"{other}\" {{ config_path = \"../{other}\" }}\n");
            inputs.push(format!("{other} = dependency.{other}.outputs.all"));
        }
        settings += &format!("inputs = {{ {} }}\n", inputs.join(", "));
        workspace.write(&format!("{unit}/terragrunt.hcl"), settings);
    }
}

/// The unit's blocks of the example's root module. Earlier units' outputs arrive as variables.
fn code(root: &str, unit: &str, earlier: &[&str]) -> String {
    let calls = |block: &str, name: &str| block.contains(&format!("module \"{name}\" {{"));
    let belongs = |block: &&str| match unit {
        "apps" => !earlier.iter().any(|other| calls(block, other)),
        _ => {
            calls(block, unit) || block.contains("variable \"") || block.contains("provider \"aws")
        }
    };
    let mut code: String = root.split_inclusive("\n}\n").filter(belongs).collect();
    for other in earlier {
        code = code.replace(&format!("module.{other}."), &format!("var.{other}."));
        code += &format!("variable \"{other}\" {{ type = any }}\n");
    }
    if unit != "apps" {
        code += &format!("output \"all\" {{\n  value = module.{unit}\n  sensitive = true\n}}\n");
    }
    code + "terraform {\n  backend \"local\" {}\n}\n"
}
