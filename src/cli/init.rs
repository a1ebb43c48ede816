//! `stagectl init`

use super::stdout::print_escaped;
use crate::model::problem::Result;
use crate::setup::{Invocation, starter};

pub async fn run(invocation: &Invocation) -> Result<u8> {
    let written = starter::write(invocation).await?;
    let mut text = format!("wrote {}\n", written.file.display());
    match written.environments.first() {
        None => text += "read it, and then run: stagectl plan\n",
        Some(first) => {
            text += &format!("environments: {}\n", written.environments.join(", "));
            text += &format!("read it, and then run: stagectl plan --env {first}\n");
        }
    }
    print_escaped(&text, invocation)
}
