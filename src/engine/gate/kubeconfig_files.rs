//! Writes a kubeconfig that is a `local_file` again on a machine that lacks it.
//!
//! Without it the providers cannot even refresh, and no refresh or destroy brings it back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::engine::Run;
use crate::model::address::ResourceAddress;
use crate::model::problem::Problem;
use crate::model::state::Instance;

pub fn is_local_file(block: &ResourceAddress) -> bool {
    block.is_managed()
        && matches!(
            block.resource.r#type.as_str(),
            "local_file" | "local_sensitive_file"
        )
}

fn kubeconfig(file: &Instance) -> Option<String> {
    let plain = file
        .text("content")
        .or(file.text("sensitive_content"))
        .map(str::to_owned);
    let decoded =
        || String::from_utf8(BASE64_STANDARD.decode(file.text("content_base64")?).ok()?).ok();
    plain.or_else(decoded).filter(|text| {
        ["clusters", "contexts", "server"]
            .iter()
            .all(|key| text.contains(key))
    })
}

impl Run<'_> {
    pub(in crate::engine) fn write_missing_kubeconfigs(&self) -> Result<(), Problem> {
        if self.project.cluster_providers().next().is_none() {
            return Ok(());
        }
        for file in self
            .state()
            .managed()
            .filter(|instance| is_local_file(&instance.address.block()))
        {
            if let (Some(name), Some(content)) = (file.text("filename"), kubeconfig(file)) {
                match self
                    .ports
                    .host
                    .write_if_missing(&self.context.root.join(name), content.as_bytes())
                {
                    Ok(true) => self.note(format!(
                        "wrote {name} again, from {} in the state",
                        file.address
                    )),
                    Ok(false) => {}
                    Err(problem) => self.warn(problem.title),
                }
            }
        }
        Ok(())
    }
}
