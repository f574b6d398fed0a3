//! sandtest's log of its own work: a span with its time for each phase, and a line for each ignored error.

mod ignored;

use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::SubscriberExt;

pub use self::ignored::LogIgnored;

/// The variable that turns the log on.
pub const VARIABLE: &str = "SANDTEST_LOG";

static SETTING: OnceLock<String> = OnceLock::new();

/// Writes the log to `writer` from now on. `setting` is a level, or levels by crate: `debug,hyper=trace`.
///
/// A level alone is for sandtest's own crates, since libraries log whole messages with their credentials.
pub fn start<W>(setting: &str, writer: W) -> Result<(), ParseError>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let given: Targets = setting.parse()?;
    let own = given.default_level().unwrap_or(LevelFilter::OFF);
    let targets = Targets::new().with_target("sandtest", own).with_targets(&given);
    // The start of each phase is logged too, so that the last lines show where a run hangs.
    let format = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_timer(Uptime::default())
        .with_span_events(FmtSpan::NEW | FmtSpan::CLOSE);
    if SETTING.set(setting.to_owned()).is_ok() {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(format).with(targets))
            .log_ignored();
    }
    Ok(())
}

/// The variable that gives another process of sandtest's the same log as this one, if this one has a log.
pub fn inherited_setting() -> Option<(&'static str, &'static str)> {
    Some((VARIABLE, SETTING.get()?))
}
