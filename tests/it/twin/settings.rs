//! Writes a workspace's `stages.toml`.

use super::code::Code;
use super::render::{address, module_address};

/// The value of `var.zone` in the environment that the runs use.
pub const ZONE: &str = "north";

pub fn text(code: &Code) -> String {
    let mut text = "[catalog]\n".to_owned();
    if let Some((group, cluster)) = code.cluster.and_then(|id| code.find(id)) {
        text += &format!("clusters = [{:?}]\n", address(group, cluster));
    }
    if code.has_automatic_stages {
        text += "providers = [\"hashicorp/null\"]\n";
    } else {
        text += &declared_stages(code);
    }
    if code.has_environments {
        text += &format!("[env.prod]\nvars = {{ zone = \"{ZONE}\" }}\n");
        text += "[env.dev]\nworkspace = \"dev\"\nvars = { zone = \"south\" }\n";
    }
    text
}

fn declared_stages(code: &Code) -> String {
    let mut text = String::new();
    for stage in 0..code.stages {
        let modules = code.modules().filter(|module| module.stage == Some(stage));
        let resources = code
            .resources()
            .filter(|(_, resource)| resource.stage == Some(stage));
        let mut targets = Vec::from_iter(modules.map(module_address));
        targets.extend(resources.map(|(group, resource)| address(group, resource)));
        let mut head = format!("[[stage]]\nname = \"s{stage}\"\n");
        // A hook may set the variable that a precondition reads, so `up` would rightly go on.
        if code.failing.is_none() {
            head += &format!("after_up = [[\"true\", \"s{stage}\"]]\n");
        }
        if stage + 1 == code.stages {
            text += &head;
        } else if !targets.is_empty() {
            text += &format!("{head}targets = {targets:?}\n");
        }
    }
    text
}
