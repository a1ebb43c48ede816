//! Shows only warnings and notes, for a command that prints a result of its own and has no log.

use std::cell::RefCell;

use super::streams::{Stream, Streams};
use super::text::Cleaner;
use super::wrap::{self, Message};
use crate::model::Environment;
use crate::model::event::{Event, Events};
use crate::model::secrets::Secrets;

pub struct Notices {
    cleaner: Cleaner,
    stderr: RefCell<Stream>,
}

impl Notices {
    pub fn new(environment: &Environment, secrets: Secrets) -> Self {
        Self {
            cleaner: Cleaner::new(secrets, environment),
            stderr: RefCell::new(Streams::standard(environment).err),
        }
    }
}

impl Events for Notices {
    fn emit(&self, event: Event) {
        let (label, message) = match event {
            Event::Warned { message } => ("warning", message),
            Event::Noted { message } | Event::StopRequested { message } => ("note", message),
            _ => return,
        };
        let mut stderr = self.stderr.borrow_mut();
        let text = wrap::paragraph(
            &format!("{label}: "),
            "  ",
            &self.cleaner.line(&message),
            Message::Prose,
            stderr.palette.columns,
        );
        stderr.write(&text);
    }
}
