//! `concurrently`: copies of a request that reach the app at the same moment.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use sandtest_http::{Client, Error, Head, Response};
use sandtest_spec::{Diagnostic, Matcher, Spanned};

use super::exchange::{check_body, check_head, check_sent};
use super::{Request, message};
use crate::step::{Attempt, TestContext};
use crate::{BODY_LIMIT, Excerpt, HttpResponse, Observed};

pub(super) async fn run(step: &Request, count: u16, test: &mut TestContext<'_>, attempt: &mut Attempt) {
    let client = &test.client;
    let sending = async { Ok(send(client, message::build(step).await?, count).await) };
    let Some(mut responses) = check_sent(attempt.deadline.limit(sending).await, attempt) else { return };
    // The report shows one response, and a fault says the most.
    responses.sort_by_key(|(head, _)| !head.status.is_server_error());
    if let Some(expected) = &step.expect.statuses {
        check_statuses(expected, &responses, attempt);
    }
    for (head, bytes) in &responses {
        let text = head.decode(bytes);
        check_head(&step.expect, head, attempt);
        check_body(&step.expect, head, &text, attempt);
        if let Some(contract) = test.contract.filter(|_| attempt.passed()) {
            let violations =
                contract.check(&test.stack.info().routes, head, Some(&text.text), &attempt.span());
            attempt.problems.extend(violations);
        }
        let response = HttpResponse { body: Some(Excerpt::of_body(&text.text)), ..HttpResponse::new(head) };
        attempt.observed = Some(Observed::Response(response));
        if !attempt.passed() {
            break;
        }
    }
}

/// Every connection is open before the first request goes out.
async fn send(
    client: &Client,
    request: sandtest_http::Request,
    count: u16,
) -> Result<Vec<(Head, Vec<u8>)>, Error> {
    let prepared = try_join_all((0..count).map(|_| client.prepare(request.clone()))).await?;
    let mut exchanges = Vec::new();
    for request in prepared {
        exchanges.push(async move {
            let (Response { head, mut body }, mut bytes) = (request.send().await?, Vec::new());
            body.read_into(&mut bytes, BODY_LIMIT / usize::from(count)).await?;
            Ok((head, bytes))
        });
    }
    try_join_all(exchanges).await
}

fn check_statuses(
    expected: &Spanned<Vec<(u16, Matcher)>>,
    responses: &[(Head, Vec<u8>)],
    attempt: &mut Attempt,
) {
    let mut counts = BTreeMap::<_, u64>::new();
    responses.iter().for_each(|(head, _)| *counts.entry(head.status.as_u16()).or_default() += 1);
    let fits = |(status, count): &(u16, Matcher)| {
        count.matches(&counts.get(status).copied().unwrap_or_default().into())
    };
    if !expected.iter().all(fits)
        || counts.keys().any(|status| expected.iter().all(|(listed, _)| listed != status))
    {
        let wanted =
            Vec::from_iter(expected.iter().map(|(status, count)| format!("{status}: {count}"))).join(", ");
        let message = format!("statuses: expected {{{wanted}}}, got {counts:?}");
        attempt.problems.push(Diagnostic::new(message, expected.span.clone()));
    }
}
