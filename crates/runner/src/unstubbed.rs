//! Fails a test for outbound calls that got no response, even if the app swallowed the error.

use indexmap::IndexMap;
use sandtest_egress::{Call, Cursor};
use sandtest_spec::config::Unstubbed;
use sandtest_spec::{Diagnostic, Span};
use sandtest_stack::Stack;

use crate::Result;

/// How many destinations are named. The trace has the calls themselves.
const NAMED: usize = 3;

/// The calls after `since` that got no response.
pub(crate) async fn unanswered(stack: &Stack, since: Cursor) -> Result<Vec<Call>> {
    let calls = stack.calls(since, None).await?.entries;
    let failed = calls.iter().filter(|call| call.problem().is_some() && !call.is_spare_connection(&calls));
    Ok(failed.cloned().collect())
}

/// A problem at `span` for each destination whose calls after `since` break `rule`.
pub(crate) async fn check(
    stack: &Stack,
    since: Cursor,
    rule: Unstubbed,
    span: &Span,
) -> Result<Vec<Diagnostic>> {
    let mut problems = IndexMap::new();
    for call in unanswered(stack, since).await? {
        let (detail, other_rule) = match (rule, &call.near_stub) {
            (Unstubbed::Report, _) | (Unstubbed::Near, None) => continue,
            (_, Some(stub)) => (format!(", though the stub `{stub}` is meant for such calls"), "report"),
            (Unstubbed::Fail, None) => (String::new(), "near"),
        };
        let message = format!("a call to {} got no response{detail}", call.destination.host);
        let help = format!("stub the call, or set `unstubbed = \"{other_rule}\"` under [tests]");
        problems.entry(message.clone()).or_insert_with(|| Diagnostic::new(message, span.clone()).help(help));
    }
    Ok(problems.into_values().take(NAMED).collect())
}
