//! Puts a step's diff before its progress lines, although it is rendered beside the apply.

use super::log::Entry;
use crate::model::event::Event;

/// If an apply says more before its diff is ready, that is written, and the diff comes later.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Order {
    /// Some while a diff is awaited.
    held: Option<Vec<Entry>>,
    bytes: usize,
}

impl Order {
    /// Gives the entries that can be written now.
    pub fn pass(&mut self, event: &Event, entries: Vec<Entry>) -> Vec<Entry> {
        match (event, &mut self.held) {
            (Event::DiffAwaited, held) => (*held, self.bytes) = (Some(entries), 0),
            (Event::DiffRendered { .. }, _) | (_, None) => return entries,
            (_, Some(held)) => {
                self.bytes += entries.iter().map(|entry| entry.text.len()).sum::<usize>();
                held.extend(entries);
                // Whoever stops a run must see what is going on, and a kill may follow.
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
    use crate::report::log::Kind;

    #[test]
    fn only_so_much_waits_for_a_slow_diff() {
        let mut order = Order::default();
        order.pass(&Event::DiffAwaited, Vec::new());
        let written = [(); 4].map(|()| {
            let kind = Kind::Output;
            let text = "x".repeat(MOST_BYTES / 2);
            let source = String::new();
            let line = text.clone();
            let event = Event::OutputReceived { source, line };
            order.pass(&event, vec![Entry { kind, text }]).len()
        });
        assert_eq!(written, [0, 0, 3, 1]);
    }
}
