//! Follows each of the app's connections through the server's log.

use std::collections::HashMap;

use super::journal::{Entry, Journal};
use super::message::{Message, Piece, Reader};
use super::uncounted;
use super::{StatementError, clip};
use crate::sql::{Purpose, Statement, statements};

/// How much of a statement's text, of its parameters and of its error is kept.
const TEXT_BYTES: usize = 16 << 10;
/// The log does not say when a connection ends, so idle ones are forgotten once there are this many.
const SESSIONS: usize = 4096;
/// Settings with which a session can leave no sign of a statement.
const SILENCERS: [&str; 3] = ["log_duration", "log_min_error_statement", "log_min_messages"];
/// SQLSTATE classes that refuse a message of the protocol before any statement is concerned.
const PROTOCOL_ERRORS: [&str; 3] = ["08", "26", "34"];

/// Reads the log of one run of the server.
pub(crate) struct Recorder {
    reader: Reader,
    sessions: HashMap<u32, Session>,
    journal: Journal,
}

#[derive(Clone, Default)]
struct Session {
    /// Its latest entry in the journal.
    latest: Option<u64>,
    /// While that runs, how many queries it holds.
    running: Option<u64>,
    /// The time spent on parsing and planning the statement that comes next.
    preparing_ms: f64,
}

impl Recorder {
    pub fn new(journal: Journal) -> Self {
        journal.lock().silenced_by = None;
        Self { reader: Reader::default(), sessions: HashMap::new(), journal }
    }

    /// A copy that goes on from the same point of the log, and writes to `journal`.
    pub fn fork(&self, journal: Journal) -> Self {
        Self { reader: self.reader.clone(), sessions: self.sessions.clone(), journal }
    }

    /// Records the statements in a chunk of the log, and returns what the log would hold without tracing.
    pub fn filter(&mut self, bytes: &[u8]) -> String {
        let mut rest = String::new();
        for piece in self.reader.feed(bytes) {
            match piece {
                Piece::Garbled => self.journal.lock().tally.note_gap(uncounted::garbled()),
                Piece::Stray(line) => rest += &(line + "\n"),
                Piece::Message(message) if is_for_tracing(&message) => self.note(&message),
                Piece::Message(message) => {
                    if message.is_apps && ["ERROR", "FATAL"].contains(&message.severity.as_str()) {
                        self.fail(&message);
                    }
                    rest += &message.to_string();
                }
            }
        }
        rest
    }

    fn note(&mut self, message: &Message) {
        if !message.is_apps {
            return;
        }
        let Some((what, text)) = message.text.split_once(": ") else { return };
        let is_preparation = matches!(message.function(), Some("exec_parse_message" | "exec_bind_message"));
        match what {
            _ if message.function() == Some(FAST_PATH) => {}
            "duration" => {
                let ms = text.split(' ').next().and_then(|ms| ms.parse().ok()).unwrap_or(0.0);
                match is_preparation {
                    true => self.session(message.pid).preparing_ms += ms,
                    false => self.finish(message.pid, ms),
                }
            }
            "statement" => {
                if message.is_cut {
                    self.journal.lock().tally.note_gap(uncounted::oversized());
                }
                self.start(message, text);
            }
            // More rows of a statement that has been counted.
            _ if what.starts_with("execute fetch from ") => self.session(message.pid).running = Some(0),
            _ => self.start(message, text),
        }
    }

    fn start(&mut self, message: &Message, sql: &str) {
        let statements: Vec<_> = statements(sql).collect();
        let purposes: Vec<_> = statements.iter().map(Statement::purpose).collect();
        let queries = purposes.iter().filter(|purpose| **purpose == Purpose::Query).count() as u64;
        // Nothing in a string runs if it cannot be parsed, so it is one attempt.
        let queries = if message.severity == "LOG" { queries } else { queries.min(1) };
        let parameters = message.field("DETAIL").and_then(|detail| {
            detail.strip_prefix("parameters: ").or_else(|| detail.strip_prefix("Parameters: "))
        });
        let entry = Entry {
            pid: message.pid,
            sql: clip(sql, TEXT_BYTES),
            parameters: clip(parameters.unwrap_or_default(), TEXT_BYTES),
            purpose: purposes.into_iter().max().unwrap_or(Purpose::Cleanup),
            duration_ms: None,
            running: true,
            error: None,
        };
        let number = {
            let mut journal = self.journal.lock();
            journal.tally.queries += queries;
            if let Some(setting) = silencer(sql, &statements) {
                journal.silenced_by = Some(setting);
            }
            journal.push(entry)
        };
        let session = self.session(message.pid);
        (session.latest, session.running) = (Some(number), Some(queries));
    }

    fn finish(&mut self, pid: u32, ms: f64) {
        let session = self.session(pid);
        let ms = ms + std::mem::take(&mut session.preparing_ms);
        let (latest, running) = (session.latest, session.running.take());
        let mut journal = self.journal.lock();
        if running.is_none() {
            journal.tally.note_gap(uncounted::silenced("log_statement"));
        } else if let Some(entry) = latest.and_then(|number| journal.entry(number)) {
            entry.running = false;
            *entry.duration_ms.get_or_insert(0.0) += ms;
        }
    }

    fn fail(&mut self, message: &Message) {
        let code = message.code.clone().unwrap_or_default();
        if self.session(message.pid).running.is_none() {
            match message.field("STATEMENT") {
                // It was refused before it could run, and so was not logged.
                Some(sql) => self.start(message, sql),
                None if message.severity == "FATAL" => return,
                None if PROTOCOL_ERRORS.iter().any(|class| code.starts_with(class)) => return,
                // The commit that follows the latest statement has failed.
                None => {}
            }
        }
        let session = self.session(message.pid);
        session.preparing_ms = 0.0;
        let (latest, queries) = (session.latest, session.running.take().unwrap_or(0));
        let detail = message.field("DETAIL").or(message.field("HINT")).map(|text| clip(text, TEXT_BYTES));
        let mut journal = self.journal.lock();
        journal.tally.unsure += queries.saturating_sub(1);
        if let Some(number) = latest {
            journal.fail(number, StatementError { code, message: clip(&message.text, TEXT_BYTES), detail });
        }
    }

    fn session(&mut self, pid: u32) -> &mut Session {
        if self.sessions.len() >= SESSIONS {
            self.sessions.retain(|_, session| session.running.is_some());
        }
        self.sessions.entry(pid).or_default()
    }
}

/// The server function that handles calls of large-object functions, which are not SQL.
const FAST_PATH: &str = "HandleFunctionRequest";

/// Whether it is in the log only because we asked for statements and their times.
fn is_for_tracing(message: &Message) -> bool {
    const WRITERS: [&str; 5] =
        ["exec_simple_query", "exec_parse_message", "exec_bind_message", "exec_execute_message", FAST_PATH];
    const STARTS: [&str; 3] = ["statement: ", "execute ", "duration: "];
    message.severity == "LOG"
        && match message.function() {
            Some(function) => WRITERS.contains(&function),
            None => STARTS.iter().any(|start| message.text.starts_with(start)),
        }
}

fn silencer(sql: &str, statements: &[Statement<'_>]) -> Option<&'static str> {
    let may_name_one = sql.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"log_"));
    let is_set = |setting: &&str| statements.iter().any(|statement| statement.sets(setting));
    if may_name_one { SILENCERS.into_iter().find(is_set) } else { None }
}
