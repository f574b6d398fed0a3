//! What a request expects.

use sandtest_spec::Matcher;
use sandtest_spec::read::{Kind, Node, Result, Shape};
use sandtest_spec::schema::{Key, matched};

use crate::step::Input;
use crate::step::events::{self, EventsExpect};

pub(super) const KEYS: &[Key] = &[
    matched("status", "The status; any 2xx by default"),
    matched("headers", "Headers, in any case"),
    matched("json", "The body as JSON"),
    matched("body", "The body as text"),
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
    table.check_exclusive(&event_keys, &["json", "body"], "a body is read either as events or as a whole")?;
    if let Some(whole) = table.entry("json").or(table.entry("body"))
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
    let has_events = event_keys.iter().any(|key| table.get(key).is_some());
    Ok(RequestExpect {
        status: input.matcher("status", Shape::Integer)?,
        headers: input.matcher("headers", Shape::Headers)?,
        json: input.matcher("json", Shape::Any)?,
        body: input.matcher("body", Shape::Text)?,
        events: if has_events { Some(EventsExpect::read(scope, node, table)?) } else { None },
        queries: input.matcher("queries", Shape::Integer)?,
    })
}
