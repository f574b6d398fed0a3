//! What the name of a migration says.

use std::path::{Path, PathBuf};

use super::name;

/// A run of digits of any length, which compares by its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number {
    length: usize,
    digits: String,
}

impl Number {
    /// Returns `None` unless `text` is all digits.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_start_matches('0');
        let valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        valid.then(|| Self { length: digits.len(), digits: digits.into() })
    }
}

/// Sorts paths so that `2_x.sql` comes before `10_x.sql`.
pub fn natural(paths: &mut [PathBuf]) {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Part {
        Number(Number),
        Text(String),
    }
    let parts = |name: &[u8]| -> Vec<_> {
        let runs =
            name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
        runs.map(|run| Number::parse(&run).map_or_else(|| Part::Text(run.into()), Part::Number)).collect()
    };
    paths.sort_by_cached_key(|path| {
        path.iter().map(|name| parts(name.as_encoded_bytes())).collect::<Vec<_>>()
    });
}

/// Whether the name is like `1_name.up.sql`.
pub fn has_direction(path: &Path, direction: &str) -> bool {
    path.with_extension("").extension().is_some_and(|found| found == direction)
}

/// Whether a file only undoes another.
pub fn is_down(path: &Path) -> bool {
    // Postgrator names its files `001.do.NAME.sql` and `001.undo.NAME.sql`.
    name(path) == "down.sql" || has_direction(path, "down") || name(path).split('.').nth(1) == Some("undo")
}
