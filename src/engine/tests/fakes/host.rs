//! A fake machine with files and a log, whose commands succeed and whose user says yes. Its calls
//! are recorded as `run migrate` and `ask`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use secrecy::SecretString;

use super::World;
use crate::engine::access::Source;
use crate::engine::facts::inputs::{Input, Inputs};
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::ports::host::{Afterwards, CommandFailure, Host, Tunnel, UserCommand};
use crate::project::Project;

#[async_trait(?Send)]
impl Host for World {
    async fn confirm(&self, _: &str) -> bool {
        self.call("ask").await.is_none()
    }

    async fn run(&self, command: &UserCommand<'_>) -> Result<String, CommandFailure> {
        let text = format!("run {}", command.arguments.join(" "));
        self.call(text).await.map_or(Ok(String::new()), |status| {
            let status = status.to_owned();
            let last_line = String::new();
            Err(CommandFailure::Unsuccessful { status, last_line })
        })
    }

    fn start_tunnel(
        &self,
        _: &[String],
        _: Option<&SecretString>,
    ) -> Result<Box<dyn Tunnel>, CommandFailure> {
        Err(CommandFailure::NotStarted(
            "the fake has no tunnels".to_owned(),
        ))
    }

    fn is_on_path(&self, _: &str) -> bool {
        true
    }

    fn read(&self, _: &Path) -> Option<String> {
        None
    }

    fn write_private(&self, name: &str, _: &str) -> Result<PathBuf, Problem> {
        Ok(name.into())
    }

    fn claim(&self, _: &Path, _: Option<&str>, _: Afterwards) -> Result<(), Problem> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Source for World {
    fn inputs(&self, _: &Project, with_others: bool) -> Inputs {
        let mut inputs = self.inputs.borrow().clone();
        inputs.retain(|_, (kind, _)| with_others || *kind != Input::Other);
        inputs
    }

    async fn reload(&self) -> Result<Rc<Project>, Problem> {
        Ok(self.project())
    }
}

impl Events for World {
    fn emit(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}
