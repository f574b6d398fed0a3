//! One request, with its trace.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sandtest_runner::probe::{self, Body, Exchange, Limits, ManualRequest, SavedTest, TestWriter};
use sandtest_runner::{HttpResponse, Trace};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::{Failure, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Args {
    /// Default: GET, or POST with a body
    method: Option<String>,
    /// `/items?q=1`, or a URL on the sandbox's localhost
    path: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// A JSON body
    json: Option<Value>,
    /// A text body
    body: Option<String>,
    /// Which service gets a path, if there are several
    service: Option<String>,
    /// Keep cookies between the calls with this user name
    #[serde(rename = "as")]
    user: Option<String>,
    /// Add it as a test to this file, such as tests/api.sandtest.yaml
    save: Option<String>,
    /// Default 30000. What has arrived by then is returned
    #[schemars(range(min = 1, max = 3_600_000))]
    timeout_ms: Option<u64>,
    /// Of the body. Default 8192
    #[schemars(range(max = 16_777_216))]
    max_bytes: Option<usize>,
    /// Default 50
    #[schemars(range(min = 1, max = 10_000))]
    max_events: Option<usize>,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn send(call: Call, args: Args) -> Result<Value> {
    let Connected { stack, .. } = args.target.connect(&call).await?;
    let default_method = if args.json.is_some() || args.body.is_some() { "POST" } else { "GET" };
    let request = ManualRequest {
        method: args.method.unwrap_or_else(|| default_method.into()),
        target: args.path,
        service: args.service,
        headers: args.headers.into_iter().collect(),
        body: match (args.json, args.body) {
            (Some(_), Some(_)) => return Err(Failure::invalid("give `json` or `body`, not both")),
            (Some(json), None) => Body::Json(json.to_string().into()),
            (None, body) => Body::Raw(body.unwrap_or_default().into()),
        },
        follow: false,
        user: args.user,
    };
    let open = |path: &Path| call.settings.open(path);
    let writer = match &args.save {
        Some(file) => {
            let plan = call.attach(&args.target.name(&call)?).await?.1.plan.reloaded()?;
            let path = call.settings.host_path(plan.config.dir.join(file))?;
            Some((file, TestWriter::new(&stack, call.confine(plan).await?, path, &request, &open)?))
        }
        None => None,
    };
    let limits = Limits {
        timeout: Duration::from_millis(args.timeout_ms.unwrap_or(30_000)),
        body_bytes: args.max_bytes.unwrap_or(8192),
        events: args.max_events.unwrap_or(50),
    };

    let Exchange { response, incomplete, duration, trace } =
        probe::exchange(&stack, &request, limits).await?;
    stack.exits().await?.iter().for_each(|exit| call.warn(exit.to_string()));
    if trace.omitted_logs > 0 {
        call.warn("the trace has only the last log lines; stack_logs has the rest");
    }
    let trace = brief(&trace);
    let Some(response) = response else {
        return Err(Failure::new(incomplete.unwrap_or_default()).details(json!({ "trace": trace })));
    };
    let (status, body) = (response.status, response.body.clone().filter(|body| body.omitted_bytes == 0));
    let mut data = describe(&call, response);
    if let Some((file, writer)) = writer {
        if let Some(why) = &incomplete {
            return Err(Failure::new(format!("the test was not saved: {why}")).details(data));
        }
        let SavedTest { name, line, warnings } =
            writer.save(status, body.as_ref().map(|it| &*it.text), &open)?;
        warnings.into_iter().for_each(|warning| call.warn(warning));
        data["saved"] = json!({ "test": name, "at": format!("{file}:{line}") });
    }
    if let Some(why) = incomplete {
        call.warn("the response is incomplete; `timeoutMs` and `maxEvents` say how long to listen");
        data["incomplete"] = why.into();
    }
    data["durationMs"] = json!(duration.as_millis());
    data["trace"] = trace;
    Ok(data)
}

/// The trace without empty and default values, to save the agent's context.
pub(super) fn brief(trace: &Trace) -> Value {
    fn trim(part: &mut Value, is_usual: impl Fn(&str, &Value) -> bool) {
        let nothing = [json!(null), json!([]), json!({})];
        if let Value::Object(fields) = part {
            fields.retain(|name, value| !nothing.contains(value) && !is_usual(name, value));
        }
    }
    fn items<'a>(part: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        part.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
    }

    let mut trace = json!(trace);
    for statement in items(&mut trace, "sql") {
        trim(statement, |name, value| *value == (name == "counted"));
    }
    for operation in items(&mut trace, "operations") {
        trim(operation, |_, value| *value == false || *value == "");
    }
    for changes in items(&mut trace, "rows") {
        trim(changes, |_, value| *value == false);
        items(changes, "rows").for_each(|row| trim(row, |_, value| *value == false));
    }
    trim(&mut trace, |_, value| *value == 0);
    trace
}

fn describe(call: &Call, HttpResponse { status, headers, body, events, .. }: HttpResponse) -> Value {
    let is_json = headers.get("content-type").is_some_and(|kind| kind.contains("json"));
    let mut data = json!({ "status": status, "headers": headers });
    if let Some(body) = body {
        let is_whole = body.omitted_bytes == 0;
        if !is_whole {
            call.note_cut("body", body.text.len(), (body.text.len() + body.omitted_bytes) as u64);
            call.warn("the body is cut; raise `maxBytes` for more");
        }
        match serde_json::from_str(&body.text) {
            Ok(json) if is_json && is_whole => data["json"] = json,
            _ => data["body"] = body.text.into(),
        }
    }
    if let Some(mut events) = events {
        // An event with JSON data has it both parsed and as text, so drop the text.
        for event in events.items.iter_mut().filter_map(Value::as_object_mut) {
            if event.contains_key("json") {
                event.shift_remove("data");
            }
        }
        data["events"] = events.items.into();
    }
    data
}
