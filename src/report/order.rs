//! Puts a step's diff before its progress lines, although it is rendered beside the apply.

use super::log::Entry;
use crate::model::event::Event;

#[derive(Default)]
pub struct Order {
    /// Some while a diff is awaited.
    held: Option<Vec<Entry>>,
}

impl Order {
    /// Gives the entries that can be written now.
    pub fn pass(&mut self, event: &Event, entries: Vec<Entry>) -> Vec<Entry> {
        match (event, &mut self.held) {
            (Event::DiffAwaited, held) => *held = Some(entries),
            (Event::DiffRendered { .. }, _) | (_, None) => return entries,
            // Whoever stops a run must see what is going on, and a kill may follow.
            (Event::DiffEnded | Event::StopRequested { .. } | Event::RunFinished { .. }, held) => {
                return held.take().into_iter().flatten().chain(entries).collect();
            }
            (_, Some(held)) => held.extend(entries),
        }
        Vec::new()
    }
}
