//! The order of teardown, for people and for programs.

use serde_json::json;

use super::Format;
use super::text::{contents, grouped, wrapped};
use crate::model::problem::{Problem, Result};
use crate::project::split::TeardownStep;
use crate::project::workspace::Workspace;

const CAVEAT: &str = "This goes by the code alone. The state also shows controllers such as \
    Karpenter, which go after the other in-cluster objects. For the exact order, use `stagectl plan \
    --destroy`.";

pub fn render(workspace: &Workspace, steps: &[TeardownStep], format: Format) -> Result<String> {
    match format {
        Format::Text => Ok(text(workspace, steps)),
        Format::Json => Ok(format!(
            "{:#}\n",
            json!({"format_version": 1, "steps": steps})
        )),
        Format::Toml | Format::Mermaid => {
            Err(Problem::usage("--destroy cannot be shown in this format")
                .hint("use --format text or --format json"))
        }
    }
}

fn text(workspace: &Workspace, steps: &[TeardownStep]) -> String {
    let all = workspace.resources.iter();
    let built = all.filter(|(block, resource)| block.is_managed() && !resource.disabled);
    let sizes = grouped(built.map(|(block, _)| block));
    let mut text = String::new();
    for (number, step) in (1..).zip(steps) {
        if step.follows_drain {
            text += "Drain of what holds cloud resources outside the state\n";
        }
        let stage = step.stage.replace(char::is_control, " ");
        text += &wrapped(
            "",
            2,
            &format!("Step {number}, stage {stage}: {}", step.purpose),
        );
        for line in contents(&grouped(&step.resources), &sizes) {
            text += &wrapped("    - ", 8, &line);
        }
    }
    text + "\n" + &wrapped("", 0, CAVEAT)
}
