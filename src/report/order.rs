//! Puts a step's diff before its progress lines in the log.
//!
//! The diff is rendered while the apply already runs, so the apply's lines are held back until the
//! diff has arrived.

use super::log::Entry;
use crate::model::event::Event;

/// If more than this is held back, it is written at once, and the diff comes later.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Order {
    /// The entries that are held back. This is `None` unless a diff is awaited.
    held: Option<Vec<Entry>>,
    bytes: usize,
}

impl Order {
    /// Takes the entries of one event, and returns those that can be written now.
    pub fn pass(&mut self, event: &Event, entries: Vec<Entry>) -> Vec<Entry> {
        match (event, &mut self.held) {
            (Event::DiffAwaited, held) => {
                *held = Some(entries);
                self.bytes = 0;
            }
            (Event::DiffRendered { .. }, _) | (_, None) => return entries,
            (_, Some(held)) => {
                self.bytes += entries.iter().map(|entry| entry.text.len()).sum::<usize>();
                held.extend(entries);
                // A user who stops the run must see what is going on, and may kill it next.
                let is_due = matches!(
                    event,
                    Event::DiffEnded | Event::StopRequested { .. } | Event::RunFinished { .. }
                );
                if is_due || self.bytes > MOST_BYTES {
                    return self.held.take().unwrap_or_default();
                }
            }
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::log::EntryKind;

    #[test]
    fn lines_held_for_a_slow_diff_are_released_at_the_size_limit() {
        let mut order = Order::default();
        order.pass(&Event::DiffAwaited, Vec::new());
        let written = [(); 4].map(|()| {
            let kind = EntryKind::Output;
            let text = "x".repeat(MOST_BYTES / 2);
            let source = String::new();
            let line = text.clone();
            let event = Event::OutputReceived { source, line };
            order.pass(&event, vec![Entry { kind, text }]).len()
        });
        assert_eq!(written, [0, 0, 3, 1]);
    }
}
