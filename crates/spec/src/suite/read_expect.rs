//! Reading what a step expects.

use super::{EventsExpect, RequestExpect};
use crate::Matcher;
use crate::config::Config;
use crate::matcher::Shape;
use crate::node::{Kind, Node, Result, Table};
use crate::scope::Scope;

const EVENT_KEYS: &[&str] = &["events", "no_events", "ends"];

/// An `expect` table, which a step may leave out.
pub(super) struct Expect<'a> {
    scope: &'a Scope<'a>,
    pub table: Option<Table<'a>>,
}

impl<'a> Expect<'a> {
    pub fn new(scope: &'a Scope<'a>, node: Option<&'a Node>, keys: &[&str]) -> Result<Self> {
        Ok(Self { scope, table: node.map(|node| node.table(keys)).transpose()? })
    }

    pub fn matcher(&self, key: &str, shape: Shape) -> Result<Option<Matcher>> {
        self.table.and_then(|table| table.get(key)).map(|node| self.scope.matcher(node, shape)).transpose()
    }
}

pub(super) fn request(scope: &Scope<'_>, node: &Node, is_left_open: bool) -> Result<RequestExpect> {
    let table =
        node.table(&["status", "headers", "json", "body", "events", "no_events", "ends", "queries"])?;
    table.keep_apart(EVENT_KEYS, &["json", "body"], "a body is read either as events or as a whole")?;
    if let Some(whole) = table.entry("json").or(table.entry("body")).filter(|_| is_left_open) {
        return Err(
            whole.error(format!("`{}` needs the whole body, but this request is left `open`", whole.key))
        );
    }
    if let Some(status @ Node { kind: Kind::Text(_) | Kind::List(_), .. }) = table.get("status") {
        let help = "write a number, or a range such as `{ $gte: 200, $lt: 300 }`";
        scope
            .matcher(status, Shape::Integer)
            .map_err(|error| if error.help.is_empty() { error.help(help) } else { error })?;
    }
    let expect = Expect { scope, table: Some(table) };
    let has_events = EVENT_KEYS.iter().any(|key| table.get(key).is_some());
    Ok(RequestExpect {
        status: expect.matcher("status", Shape::Integer)?,
        headers: expect.matcher("headers", Shape::Headers)?,
        json: expect.matcher("json", Shape::Any)?,
        body: expect.matcher("body", Shape::Text)?,
        events: has_events.then(|| events(scope, node, table)).transpose()?,
        queries: expect.matcher("queries", Shape::Integer)?,
    })
}

/// Refuses `queries` where nothing would count them.
pub(super) fn can_count(queries: &Node, config: &Config) -> Result<()> {
    match &config.postgres {
        Some(postgres) if postgres.trace => Ok(()),
        Some(_) => Err(queries
            .error("queries are not counted, since the database is not traced")
            .help("remove `trace = false` from `[postgres]`")),
        None => Err(queries
            .error("there is no database whose queries to count")
            .help("add a `[postgres]` table to sandtest.toml")),
    }
}

pub(super) fn stream(scope: &Scope<'_>, node: &Node) -> Result<EventsExpect> {
    events(scope, node, node.table(EVENT_KEYS)?)
}

fn events(scope: &Scope<'_>, node: &Node, table: Table<'_>) -> Result<EventsExpect> {
    let list = |node: &Node| match node.each(|event| scope.matcher(event, Shape::EVENT))? {
        events if events.is_empty() => Err(node
            .error("an empty list of events checks nothing")
            .help("to expect no event at all, write `no_events: [{}]`")),
        events => Ok(events),
    };
    let ends = |node: &Node| Ok(scope.bool(node)?.then(|| node.span.clone()));
    let expect = EventsExpect {
        events: table.or_default("events", list)?,
        no_events: table.or_default("no_events", list)?,
        ends: table.or_default("ends", ends)?,
    };
    if expect.events.is_empty() && !expect.needs_end() {
        return Err(node
            .error("this expects nothing of the stream")
            .help("give `events`, `no_events` or `ends: true`"));
    }
    Ok(expect)
}
