//! Checking `events`, `no_events` and `ends` against a stream.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header;
use sandtest_spec::limits::JsonBudget;
use sandtest_spec::read::{self, Node, Scope, Shape, Table};
use sandtest_spec::schema::{Key, flag, key, list, named};
use sandtest_spec::{Diagnostic, Matcher, Span};
use serde_json::Value;

use super::Attempt;
use super::attempt::Deadline;
use crate::BODY_LIMIT;
use crate::report::counted;
use sandtest_http::{Body, Client, Error, Head};

/// Roughly what holding an event costs beyond its data.
const EVENT_OVERHEAD: usize = 256;

pub(super) const EVENTS: Key =
    key("events", "Events that must arrive in this order", || list(named("matcher")));
pub(super) const NO_EVENTS: Key =
    key("no_events", "Events that must not arrive before the stream ends", || list(named("matcher")));
pub(super) const ENDS: Key = key("ends", "The stream must end", flag);
pub(super) const KEYS: [Key; 3] = [EVENTS, NO_EVENTS, ENDS];

/// What must and must not arrive on a stream.
///
/// An event is matched as an object with `event`, `data`, and, where it has them, `id` and `json`.
#[derive(Debug, Default)]
pub(crate) struct EventsExpect {
    /// Must arrive in this order; others may come between.
    pub events: Vec<Matcher>,
    /// No event may match one of these before the stream ends.
    pub no_events: Vec<Matcher>,
    /// Where `ends: true` is written, if it is.
    pub ends: Option<Span>,
    /// Whether `no_events` is about what has been read so far, and not about all up to the end.
    pub is_for_a_time: bool,
}

impl EventsExpect {
    pub(super) fn read(scope: &Scope<'_>, node: &Node, table: Table<'_>, shape: Shape) -> read::Result<Self> {
        let list = |node: &Node| match node.each(|event| scope.matcher(event, shape))? {
            events if events.is_empty() => Err(node
                .error("an empty list of events checks nothing")
                .help("to expect no event at all, write `no_events: [{}]`")),
            events => Ok(events),
        };
        let ends = |node: &Node| Ok(scope.bool(node)?.then(|| node.span.clone()));
        let expect = Self {
            events: table.or_default("events", list)?,
            no_events: table.or_default("no_events", list)?,
            ends: table.or_default("ends", ends)?,
            is_for_a_time: false,
        };
        if expect.events.is_empty() && !expect.needs_end() {
            return Err(node
                .error("this expects nothing of the stream")
                .help("give `events`, `no_events` or `ends: true`"));
        }
        Ok(expect)
    }

    /// Whether reading must go on to the end of the stream.
    fn needs_end(&self) -> bool {
        self.ends.is_some() || (!self.no_events.is_empty() && !self.is_for_a_time)
    }
}

/// What a step sends on a stream.
#[derive(Debug)]
pub(super) enum Outgoing {
    Text(String),
    Json(Value),
    Binary(Vec<u8>),
    /// With a WebSocket's close code.
    Close(Option<u16>),
}

/// The sending half of a WebSocket or of a gRPC call.
#[async_trait]
pub(super) trait Sender: Send {
    async fn send(&mut self, message: &Outgoing) -> Result<(), String>;
}

pub(super) type EventSource = BoxStream<'static, Result<Value, Error>>;

/// Server-sent events, a WebSocket or a gRPC call, while it is read.
pub(super) struct OpenStream {
    head: Option<Head>,
    source: EventSource,
    pub sender: Option<Box<dyn Sender>>,
    /// The events since the last step that passed. A repeated step must check them all again.
    seen: Vec<Value>,
    bytes: usize,
    budget: JsonBudget,
    /// Set once no more events can come: to `Ok` only if the stream ended properly.
    end: Option<Result<(), Error>>,
}

impl OpenStream {
    pub fn of_response(head: &Head, body: Body) -> Self {
        let source = stream::try_unfold(body.events(), |mut events| async move {
            Ok(events.next().await?.map(|event| (event.into(), events)))
        });
        Self::new(Some(head.clone()), source.boxed(), None)
    }

    pub fn new(head: Option<Head>, source: EventSource, sender: Option<Box<dyn Sender>>) -> Self {
        Self { head, source, sender, seen: Vec::new(), bytes: 0, budget: JsonBudget::for_list(), end: None }
    }

    pub fn seen(&self) -> &[Value] {
        &self.seen
    }

    /// Captures from the events that the step read. If it passed, later steps start after them.
    pub fn capture(&mut self, client: &Client, attempt: &mut Attempt) {
        match &self.head {
            _ if !attempt.has_captures() => {}
            Some(head) => attempt.capture_response(client, head, Some(&self.seen().into()), None),
            None => attempt.capture_from(&self.seen().into()),
        }
        if attempt.passed() {
            self.seen.clear();
            self.bytes = 0;
            self.budget = JsonBudget::for_list();
        }
    }

    /// Reads until `deadline` or the end of the stream. Returns why it stopped, unless that was a proper end.
    pub async fn read_until(&mut self, deadline: Deadline) -> Option<String> {
        while self.read(deadline).await {}
        (!matches!(self.end, Some(Ok(())))).then(|| self.stop_reason(deadline))
    }

    /// Reads as far as `expect` needs.
    pub async fn check(&mut self, expect: &EventsExpect, attempt: &mut Attempt) {
        let mut wanted = expect.events.iter().peekable();
        let (mut index, mut after_match) = (0, 0);
        while wanted.peek().is_some()
            || expect.needs_end()
            || (expect.is_for_a_time && index < self.seen.len())
        {
            if index == self.seen.len() && !self.read(attempt.deadline).await {
                break;
            }
            let event = &self.seen[index];
            index += 1;
            if let Some(forbidden) = expect.no_events.iter().find(|matcher| matcher.matches(event)) {
                let message = format!("events[{}]: {} must not arrive", index - 1, event["event"]);
                return attempt.problems.push(Diagnostic::new(message, forbidden.span().clone()));
            }
            if wanted.next_if(|matcher| matcher.matches(event)).is_some() {
                after_match = index;
            }
        }

        let stop = self.stop_reason(attempt.deadline);
        attempt.connection_closed = match &self.end {
            Some(Ok(())) => expect.needs_end() && self.ends_by_closing(),
            Some(Err(error)) => matches!(error, Error::Cut(_)),
            None => false,
        };
        if let Some(missing) = wanted.next() {
            let read = counted(self.seen.len(), "event");
            let problem = Diagnostic::new(
                format!("expected this event, but {stop} after {read}"),
                missing.span().clone(),
            );
            let too_early = self.seen[..after_match].iter().any(|event| missing.matches(event));
            attempt.problems.push(if too_early {
                problem.help("one like it came earlier, but events must arrive in the order listed")
            } else {
                problem
            });
            attempt.problems.extend(closest_mismatches(missing, &self.seen, after_match));
        } else if self.end.as_ref().map_or(expect.needs_end(), Result::is_err) {
            attempt.problems.extend(end_needed_at(expect).map(|(message, span)| {
                Diagnostic::new(
                    format!("{message}, but {stop} after {}", counted(self.seen.len(), "event")),
                    span.clone(),
                )
            }));
        }
    }

    /// Adds the next event to those seen, if one comes in time.
    async fn read(&mut self, deadline: Deadline) -> bool {
        // A timeout only fires while waiting, and a flood of events never causes a wait.
        if self.end.is_some() || deadline.remaining().is_zero() {
            return false;
        }
        match deadline.limit(self.source.next()).await.map(Option::transpose) {
            Some(Ok(Some(_))) if self.bytes > BODY_LIMIT => {
                self.end = Some(Err(Error::TooLarge { what: "the stream", limit: BODY_LIMIT }));
            }
            Some(Ok(Some(event))) => {
                let fields = event.as_object().into_iter().flat_map(|fields| fields.values());
                self.bytes += fields.filter_map(Value::as_str).map(str::len).sum::<usize>();
                self.bytes += EVENT_OVERHEAD;
                match self.budget.add(&event) {
                    Ok(()) => self.seen.push(event),
                    Err(error) => {
                        self.end = Some(Err(Error::Malformed(format!("the stream is too large: {error}"))))
                    }
                }
                return self.end.is_none();
            }
            Some(end) => self.end = Some(end.map(drop)),
            None => {}
        }
        false
    }

    /// Why no more events were read.
    fn stop_reason(&self, deadline: Deadline) -> String {
        match &self.end {
            Some(Ok(())) => "the stream ended".to_owned(),
            Some(Err(Error::Cut(how))) => format!("the stream was cut off ({how})"),
            Some(Err(error)) => format!("reading failed ({error})"),
            None => format!("the {deadline} ran out"),
        }
    }

    fn ends_by_closing(&self) -> bool {
        let has = |name| self.head.as_ref().is_none_or(|head| head.headers.contains_key(name));
        !has(header::CONTENT_LENGTH) && !has(header::TRANSFER_ENCODING)
    }
}

fn end_needed_at(expect: &EventsExpect) -> Option<(&'static str, &Span)> {
    let ends = expect.ends.as_ref().map(|span| ("expected a proper end", span));
    ends.or_else(|| Some(("only a proper end can rule this event out", expect.no_events.first()?.span())))
}

/// The mismatches of the event that came closest to `wanted`, among the events of the type that it names.
fn closest_mismatches(wanted: &Matcher, events: &[Value], from: usize) -> Vec<Diagnostic> {
    let candidates = events.iter().enumerate().skip(from).rev();
    let misses = candidates.filter_map(|(index, event)| {
        let root = format!("events[{index}]");
        let mismatches = wanted.check_as(&root, event);
        let other_type = mismatches.iter().any(|mismatch| mismatch.path == format!("{root}.event"));
        (!other_type).then_some(mismatches)
    });
    misses.min_by_key(Vec::len).into_iter().flatten().map(Diagnostic::from).collect()
}
