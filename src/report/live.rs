//! Keeps the board at the bottom of the terminal.

use std::fmt::Write;
use std::time::{Duration, Instant};

use console::Term;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::board::{self, Size};
use super::progress::SharedProgress;
use super::text::Palette;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub struct Live {
    style: ProgressStyle,
    bar: Option<ProgressBar>,
    paused: bool,
}

impl Live {
    /// Draws nothing before [`Self::show`].
    pub fn new(progress: SharedProgress, palette: Palette, started: Instant) -> Self {
        // The board is laid out at each redraw, so that its timers advance and it follows a resized
        // window.
        let draw = move |_: &ProgressState, out: &mut dyn Write| {
            let (rows, columns) = Term::stderr().size();
            let size = Size {
                rows: rows.into(),
                columns: columns.into(),
            };
            let _ = out.write_str(&board::draw(
                &progress.lock(),
                started.elapsed(),
                size,
                palette,
            ));
        };
        let style = ProgressStyle::with_template("{board}").expect("the template is a constant");
        Self {
            style: style.with_key("board", draw),
            bar: None,
            paused: false,
        }
    }

    /// Lets `write` print above the board. The caller must not hold the lock on the progress, which
    /// the redraw takes.
    pub fn above(&self, write: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn show(&mut self) {
        if self.bar.is_none() && !self.paused {
            let bar = ProgressBar::new_spinner().with_style(self.style.clone());
            bar.enable_steady_tick(REDRAW_EVERY);
            self.bar = Some(bar);
        }
    }

    pub fn pause(&mut self) {
        self.paused = true;
        self.clear();
    }

    pub fn resume(&mut self) {
        self.paused = false;
        self.show();
    }

    /// Clears the bar explicitly. Dropping it is not enough, since the ticker's thread may still
    /// hold it for a moment.
    fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.disable_steady_tick();
            bar.finish_and_clear();
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.clear();
    }
}
