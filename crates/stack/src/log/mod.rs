//! The output of services, resources and outbound calls: one capped log, read by cursor.

mod file;
mod lines;

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sandtest_spec::Redactor;
use tokio::sync::Notify;

use self::file::LogFile;
pub(crate) use self::lines::Lines;
use crate::{LogCursor, LogLine, LogPage, LogQuery};

/// How many bytes of the log are kept in memory.
const CAPACITY: usize = 4 << 20;
/// How many lines an error message shows.
pub(crate) const TAIL: usize = 30;

/// The log of one stack. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    appended: Notify,
}

#[derive(Default)]
struct State {
    lines: VecDeque<LogLine>,
    bytes: usize,
    next: u64,
    file: Option<LogFile>,
    /// The sources whose last line was a piece of a longer one, and so may end inside a credential.
    mid_line: HashSet<String>,
    /// The error after which the log was no longer saved to the file.
    write_error: Option<io::Error>,
}

impl Log {
    /// Loads the log that was saved in `dir`.
    pub fn load(dir: &Path) -> io::Result<Self> {
        let log = Self::default();
        file::read(dir, |line| log.0.state.lock().push(line))?;
        Ok(log)
    }

    /// Loads the log that was saved in `dir`, and saves new lines there too.
    pub fn resume(dir: &Path) -> io::Result<Self> {
        let log = Self::load(dir)?;
        log.0.state.lock().file = Some(LogFile::open(dir)?);
        Ok(log)
    }

    /// A copy in memory that shares nothing with this one.
    pub fn fork(&self) -> Self {
        let State { lines, bytes, next, mid_line, .. } = &*self.0.state.lock();
        let state = State {
            lines: lines.clone(),
            bytes: *bytes,
            next: *next,
            mid_line: mid_line.clone(),
            ..State::default()
        };
        Self(Arc::new(Shared { state: state.into(), appended: Notify::new() }))
    }

    /// Adds lines, redacted, so that neither a reader nor the file gets a credential.
    pub fn append(&self, source: &str, texts: impl IntoIterator<Item = String>) {
        let mut state = self.0.state.lock();
        let (time, redactor) = (jiff::Timestamp::now(), Redactor::current());
        let texts = Vec::from_iter(texts.into_iter().map(|text| state.redact(source, text, &redactor)));
        let lines: Vec<_> = (state.next..)
            .zip(texts)
            .map(|(at, text)| LogLine { cursor: LogCursor(at), time, source: source.to_owned(), text })
            .collect();
        if let Some(Err(error)) = state.file.as_mut().map(|file| file.append(&lines)) {
            // A full disk must not stop the services, whose output is still kept in memory.
            state.file = None;
            state.write_error = Some(error);
        }
        lines.into_iter().for_each(|line| state.push(line));
        self.0.appended.notify_waiters();
    }

    /// Adds one line that may have colour codes and control characters.
    pub fn append_text(&self, source: &str, line: &str) {
        let plain = anstream::adapter::strip_str(line).to_string();
        self.append(source, [sandtest_spec::escape_controls(&plain).into()]);
    }

    pub fn end(&self) -> LogCursor {
        LogCursor(self.0.state.lock().next)
    }

    /// Returns the matching lines at once. Only [`Self::read_waiting`] honours `query.wait`.
    pub fn read(&self, query: &LogQuery) -> LogPage {
        let state = self.0.state.lock();
        let oldest = state.lines.front().map_or(state.next, |line| line.cursor.0);
        let first = state.lines.partition_point(|line| line.cursor < query.since);
        let wanted = |line: &&LogLine| query.source.as_ref().is_none_or(|source| *source == line.source);
        let lines: Vec<_> = state.lines.range(first..).filter(wanted).collect();
        let skipped = query.tail.map_or(0, |tail| lines.len().saturating_sub(tail));
        LogPage {
            lines: lines.into_iter().skip(skipped).cloned().collect(),
            omitted: skipped as u64 + oldest.saturating_sub(query.since.0),
            next: LogCursor(state.next),
        }
    }

    pub async fn read_waiting(&self, query: &LogQuery) -> LogPage {
        let some_lines = async {
            loop {
                let appended = self.0.appended.notified();
                let page = self.read(query);
                if !page.lines.is_empty() {
                    return page;
                }
                appended.await;
            }
        };
        match query.wait {
            Some(wait) => tokio::time::timeout(wait, some_lines).await.unwrap_or_else(|_| self.read(query)),
            None => self.read(query),
        }
    }

    /// The last few lines that `source` wrote since `since`.
    pub fn tail(&self, source: &str, since: LogCursor) -> Vec<String> {
        let query = LogQuery { since, source: Some(source.to_owned()), tail: Some(TAIL), wait: None };
        self.read(&query).lines.into_iter().map(|line| line.text).collect()
    }

    pub fn warning(&self) -> Option<String> {
        let state = self.0.state.lock();
        state.write_error.as_ref().map(|error| format!("the log is no longer saved to disk: {error}"))
    }
}

impl State {
    fn redact(&mut self, source: &str, mut text: String, redactor: &Redactor) -> String {
        let (was_split, is_split) = (self.mid_line.remove(source), text.len() >= lines::MAX_LINE_BYTES);
        if is_split {
            self.mid_line.insert(source.to_owned());
        }
        if was_split || is_split {
            return redactor.excerpt(&text);
        }
        redactor.string(&mut text);
        text
    }

    fn push(&mut self, line: LogLine) {
        let size = |line: &LogLine| size_of::<LogLine>() + line.source.len() + line.text.len();
        self.next = line.cursor.0 + 1;
        self.bytes += size(&line);
        self.lines.push_back(line);
        while self.bytes > CAPACITY
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= size(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn texts(page: &LogPage) -> Vec<&str> {
        page.lines.iter().map(|line| line.text.as_str()).collect()
    }

    #[test]
    fn reads_by_cursor_source_and_tail() {
        let log = Log::default();
        log.append("api", ["old".into()]);
        let since = log.end();
        log.append("api", ["a".into(), "b".into()]);
        log.append("worker", ["c".into()]);

        assert_eq!(texts(&log.read(&LogQuery { since, ..LogQuery::default() })), ["a", "b", "c"]);
        let page = log.read(&LogQuery { since, source: Some("api".into()), tail: Some(1), wait: None });
        assert_eq!((texts(&page), page.omitted, page.next), (vec!["b"], 1, LogCursor(4)));
    }

    #[test]
    fn a_flood_is_capped_in_memory_and_on_disk_and_cursors_survive() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::resume(dir.path()).unwrap();
        for _ in 0..2000 {
            log.append("api", ["x".repeat(10_000)]);
        }
        let page = log.read(&LogQuery::default());
        assert!(page.lines.len() < 500);
        assert_eq!(page.lines.len() as u64 + page.omitted, 2000);
        let files = std::fs::read_dir(dir.path()).unwrap();
        let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(on_disk < 9 << 20, "{on_disk}");
        assert_eq!(Log::load(dir.path()).unwrap().end(), LogCursor(2000));
    }

    #[test]
    fn a_value_is_redacted_where_a_long_line_is_broken_inside_it() {
        sandtest_spec::redact::register([("PHONE".to_owned(), "0123456-7654321".to_owned())]);
        let (log, filler) = (Log::default(), "x".repeat(lines::MAX_LINE_BYTES - 7));
        log.append("api", Lines::default().feed(format!("{filler}0123456-7654321\n").as_bytes()));
        assert_eq!(texts(&log.read(&LogQuery::default())), [&format!("{filler}[PHONE]"), "[PHONE]"]);
    }

    #[tokio::test]
    async fn waits_for_a_line_of_the_wanted_source() {
        let log = Log::default();
        let query = LogQuery {
            source: Some("api".into()),
            wait: Some(Duration::from_secs(60)),
            ..LogQuery::default()
        };
        let (page, ()) = tokio::join!(log.read_waiting(&query), async {
            log.append("worker", ["other".into()]);
            tokio::task::yield_now().await;
            log.append("api", ["wanted".into()]);
        });
        assert_eq!(texts(&page), ["wanted"]);
    }
}
