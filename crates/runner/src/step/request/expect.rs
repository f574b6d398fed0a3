//! What a request expects.

use std::path::PathBuf;

use sandtest_spec::read::{Kind, Node, Result, Shape};
use sandtest_spec::schema::{Key, key, map, matched, named};
use sandtest_spec::{Invalid, Matcher, Span, Spanned};

use crate::step::events::{self, EventsExpect};
use crate::step::{Input, golden};

pub(super) const KEYS: &[Key] = &[
    matched("status", "The status; any 2xx by default"),
    key("statuses", "With `concurrently`: how many responses have each status", || map(named("matcher"))),
    matched("headers", "Headers, in any case"),
    matched("cookies", "The cookies that it sets, by name, with their attributes"),
    matched("json", "The body as JSON"),
    matched("body", "The body as text"),
    golden::KEY,
    events::EVENTS,
    events::NO_EVENTS,
    events::ENDS,
    matched("queries", "How many SQL statements the app ran meanwhile"),
];

/// `expect` of a request.
#[derive(Debug, Default)]
pub(crate) struct RequestExpect {
    /// Matches the status as a number; `None` means that anything but 2xx fails.
    pub status: Option<Matcher>,
    /// Matches [`headers_value`](sandtest_spec::headers_value) of the headers.
    pub headers: Option<Matcher>,
    /// Matches how many responses have each status. No other status may come.
    pub statuses: Option<Spanned<Vec<(u16, Matcher)>>>,
    /// Matches the cookies that the response sets.
    pub cookies: Option<Matcher>,
    /// A file that the body must equal.
    pub golden: Option<Spanned<PathBuf>>,
    /// For GraphQL, where a response with `errors` is reported, unless the step expects them.
    pub refuses_errors: Option<Span>,
    /// Matches the body as JSON.
    pub json: Option<Matcher>,
    /// Matches the body as a string.
    pub body: Option<Matcher>,
    /// Present if any of `events`, `no_events` and `ends` is; never together with `json` or `body`.
    pub events: Option<EventsExpect>,
    /// Matches how many SQL statements the app ran during the request.
    pub queries: Option<Matcher>,
}

pub(super) fn read(input: &Input<'_>, node: &Node) -> Result<RequestExpect> {
    if let Some(queries) = node.get("queries") {
        input.defaults.config.check_counts_queries().map_err(|invalid| invalid.at(&queries.span))?;
    }
    let (scope, table, event_keys) = (input.scope, node.table(KEYS)?, events::KEYS.map(|key| key.name));
    table.check_exclusive(
        &event_keys,
        &["json", "body", "golden"],
        "a body is read either as events or as a whole",
    )?;
    if let Some(whole) = table.entry("json").or(table.entry("body")).or(table.entry("golden"))
        && input.table.get("open").is_some()
    {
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
    table.at_most_one(&["status", "statuses"])?;
    match (table.entry("statuses"), input.table.get("concurrently")) {
        (Some(entry), None) => return Err(entry.error("`statuses` is for a request with `concurrently`")),
        (_, Some(_))
            if let Some(entry) = event_keys.iter().chain(&["golden"]).find_map(|key| table.entry(key)) =>
        {
            return Err(entry.error(format!("`{}` is for a single request", entry.key)));
        }
        _ => {}
    }
    let count = |entry: &sandtest_spec::read::Entry| {
        let status = |text: &str| {
            text.parse::<http::StatusCode>().map_err(|_| Invalid::new(format!("`{text}` is not a status")))
        };
        Ok((entry.key_node().parse(status)?.as_u16(), scope.matcher(&entry.value, Shape::Integer)?))
    };
    let statuses = |node: &Node| {
        Ok(Spanned {
            value: node.entries()?.iter().map(count).collect::<Result<_>>()?,
            span: node.span.clone(),
        })
    };
    let has_events = event_keys.iter().any(|key| table.get(key).is_some());
    Ok(RequestExpect {
        status: input.matcher("status", Shape::Integer)?,
        statuses: table.optional("statuses", statuses)?,
        cookies: input.matcher("cookies", Shape::COOKIES)?,
        golden: table.optional("golden", |node| scope.path(node))?,
        refuses_errors: None,
        headers: input.matcher("headers", Shape::Headers)?,
        json: input.matcher("json", Shape::Any)?,
        body: input.matcher("body", Shape::Text)?,
        events: if has_events { Some(EventsExpect::read(scope, node, table, Shape::EVENT)?) } else { None },
        queries: input.matcher("queries", Shape::Integer)?,
    })
}
