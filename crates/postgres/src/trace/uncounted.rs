//! The reasons why it may not be known how many queries ran.

use super::Uncounted;
use super::message::MAX_BYTES;

pub(crate) fn off() -> Uncounted {
    Uncounted("this stack was started without tracing".into())
}

pub(crate) fn configured(setting: &str) -> Uncounted {
    Uncounted(format!("`postgres.settings` sets `{setting}`, which tracing needs for itself; remove it"))
}

pub(crate) fn silenced(setting: &str) -> Uncounted {
    Uncounted(format!(
        "the app or a migration has set `{setting}`, which keeps statements out of Postgres's log"
    ))
}

pub(super) fn garbled() -> Uncounted {
    Uncounted(
        "Postgres's log was garbled, as it is when a very long statement is logged beside another".into(),
    )
}

pub(super) fn oversized() -> Uncounted {
    Uncounted(format!(
        "the app sent a string of more than {} MiB, which may hold any number",
        MAX_BYTES >> 20
    ))
}
