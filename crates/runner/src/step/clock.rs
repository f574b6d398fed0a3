//! `clock` steps, which move the wall clock of the whole stack.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use sandtest_spec::read;
use sandtest_spec::schema::{required, string};
use sandtest_spec::{Invalid, Spanned};

use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("clock", "How far to move the clock, such as +15d, or an RFC 3339 time", string),
    keys: &[],
    expect: &[],
    title_prefix: "clock: ",
    read,
};

/// The stubs' certificates are valid in these, and many runtimes count nanoseconds in 64 bits, which ends in 2262.
const YEARS: RangeInclusive<i16> = 1980..=2200;

#[derive(Debug)]
enum Move {
    By(Span),
    To(Timestamp),
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    input.refuse(&["expect", "capture", "timeout", "within", "for", "as"], "`clock` only moves the clock")?;
    Ok(Box::new(input.scope.parse(input.main, "+0s", |text| {
        let parsed =
            if text.starts_with('+') { text.parse().map(Move::By) } else { text.parse().map(Move::To) };
        let step = parsed.map_err(|_| {
            Invalid::new(format!("`{text}` is neither an offset forward nor a time with its zone"))
                .help("write it like `+15d`, `+1y 2h` or `2031-02-28T23:59:00Z`")
        })?;
        step.target(Timestamp::now()).map(|_| step).map_err(Invalid::new)
    })?))
}

impl Move {
    /// Months and years are those of the calendar, in UTC.
    fn target(&self, now: Timestamp) -> Result<Timestamp, String> {
        let target = match self {
            Self::By(span) => now.to_zoned(TimeZone::UTC).checked_add(span).ok(),
            Self::To(time) => Some(time.to_zoned(TimeZone::UTC)),
        };
        let in_range =
            target.filter(|target| YEARS.contains(&target.year())).map(|target| target.timestamp());
        in_range.ok_or_else(|| format!("the clock can show the years {} to {}", YEARS.start(), YEARS.end()))
    }
}

#[async_trait]
impl Action for Move {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    fn lasts_until_reset(&self) -> bool {
        true
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let (offset, real) = (test.stack.clock_offset().await?, Timestamp::now());
        match self.target(real + offset) {
            Ok(target) => {
                attempt.check_accepted(test.stack.set_clock_offset(target.duration_since(real)).await)?
            }
            Err(limit) => attempt.fail(limit),
        }
        Ok(())
    }
}
