//! Telling the user about slow work.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// A callback gets about this many updates for one download.
const CALLBACK_STEPS: u64 = 50;

/// Where messages and bars go. Cheap to make and to clone; silent by default.
#[derive(Clone, Default)]
pub struct Progress(Sink);

#[derive(Clone, Default)]
enum Sink {
    #[default]
    Silent,
    Lines,
    Terminal(Arc<OnceLock<MultiProgress>>),
    Callback(Arc<dyn Fn(Update) + Send + Sync>),
}

/// What a [`Progress::callback`] is told.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Update {
    /// What is going on.
    pub message: String,
    /// Bytes done and bytes in all, for a download.
    pub bytes: Option<(u64, u64)>,
}

impl Progress {
    /// Says nothing.
    pub fn silent() -> Self {
        Self(Sink::Silent)
    }

    /// Draws bars if stderr is a terminal, and otherwise writes a plain line as each piece of work starts.
    pub fn stderr() -> Self {
        let draws =
            std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self(if draws { Sink::Terminal(Arc::default()) } else { Sink::Lines })
    }

    /// Passes every update to `callback`, which must not block.
    pub fn callback(callback: impl Fn(Update) + Send + Sync + 'static) -> Self {
        Self(Sink::Callback(Arc::new(callback)))
    }

    /// Says one line, which stays on the screen.
    pub fn message(&self, message: impl Into<String>) {
        let message = message.into();
        // Progress that cannot be shown is no reason to stop the work.
        let print = || drop(writeln!(std::io::stderr(), "{message}"));
        match &self.0 {
            Sink::Silent => {}
            Sink::Lines => print(),
            Sink::Terminal(bars) => bars.get_or_init(MultiProgress::new).suspend(print),
            Sink::Callback(callback) => callback(Update { message, bytes: None }),
        }
    }

    /// Shows work of unknown length until the result is dropped.
    pub fn spinner(&self, label: impl Into<String>) -> Bar {
        self.start(label.into(), None)
    }

    /// Shows a transfer of `total` bytes until the result is dropped.
    pub fn bytes(&self, label: impl Into<String>, total: u64) -> Bar {
        self.start(label.into(), Some(total))
    }

    fn start(&self, label: String, total: Option<u64>) -> Bar {
        let mut drawn = None;
        match (&self.0, total) {
            (Sink::Terminal(bars), _) => {
                drawn = Some(draw(bars.get_or_init(MultiProgress::new), &label, total))
            }
            (_, Some(total)) => self.message(format!("{label} ({})", ByteSize(total))),
            (_, None) => self.message(&label),
        }
        Bar(Arc::new(Running {
            sink: self.0.clone(),
            label,
            total: total.unwrap_or(0),
            done: 0.into(),
            drawn,
        }))
    }
}

fn draw(bars: &MultiProgress, label: &str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} [{wide_bar}] {bytes}/{total_bytes}",
        None => "{spinner} {wide_msg} {elapsed}",
    };
    let style =
        ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ");
    let bar = bars.add(ProgressBar::new(total.unwrap_or(0)).with_style(style).with_message(label.to_owned()));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}

/// A piece of work on display. It ends when the last clone is dropped.
#[derive(Clone)]
#[must_use = "the bar ends when it is dropped"]
pub struct Bar(Arc<Running>);

struct Running {
    sink: Sink,
    label: String,
    total: u64,
    done: AtomicU64,
    drawn: Option<ProgressBar>,
}

impl Bar {
    /// Counts `bytes` more as done.
    pub fn advance(&self, bytes: u64) {
        let Running { sink, label, total, done, drawn } = &*self.0;
        let before = done.fetch_add(bytes, Ordering::Relaxed);
        let after = before.saturating_add(bytes).min(*total);
        if let Some(bar) = drawn {
            bar.set_position(after);
        }
        let step = total.div_ceil(CALLBACK_STEPS).max(1);
        if let Sink::Callback(callback) = sink
            && before < after
            && (before / step < after / step || after == *total)
        {
            callback(Update { message: label.clone(), bytes: Some((after, *total)) });
        }
    }
}

impl fmt::Debug for Bar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bar").field(&self.0.label).finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(bar) = &self.drawn {
            bar.finish_and_clear();
        }
    }
}
