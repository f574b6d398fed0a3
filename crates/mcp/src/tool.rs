//! A tool's listing and its handler.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::{arguments, schema};

type Handler = dyn Fn(Call, Value) -> BoxFuture<'static, Result<Value>> + Send + Sync;

/// A tool's side effects, which clients use to decide when to ask their user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    Adds,
    /// It may change or remove what is there.
    Changes,
}

/// The arguments of a tool that has none.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct NoArgs {}

pub(crate) struct Tool {
    pub name: &'static str,
    effect: Effect,
    description: &'static str,
    is_structured: bool,
    make_schema: fn() -> Value,
    schema: OnceLock<Value>,
    handler: Box<Handler>,
}

impl Tool {
    pub fn new<A, F>(
        name: &'static str,
        effect: Effect,
        handler: fn(Call, A) -> F,
        description: &'static str,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<Value>> + Send + 'static,
    {
        let handler = move |call, arguments| match serde_json::from_value(arguments) {
            Ok(arguments) => handler(call, arguments).boxed(),
            Err(error) => std::future::ready(Err(Failure::invalid(error))).boxed(),
        };
        Self {
            name,
            effect,
            description,
            is_structured: false,
            make_schema: schema::of::<A>,
            schema: OnceLock::new(),
            handler: Box::new(handler),
        }
    }

    /// Makes the tool reply with `structuredContent` too. The microsandbox tools do not, because it doubles
    /// every output.
    pub fn structured(self) -> Self {
        Self { is_structured: true, ..self }
    }

    pub fn listing(&self) -> rmcp::model::Tool {
        let schema = self.schema().as_object().cloned().unwrap_or_default();
        let hints = ToolAnnotations::new().read_only(self.effect == Effect::Reads);
        rmcp::model::Tool::new(self.name, self.description, Arc::new(schema))
            .with_annotations(hints.destructive(self.effect == Effect::Changes))
    }

    pub async fn run(&self, call: Call, arguments: JsonObject) -> Result<Value> {
        let mut arguments = Value::Object(arguments);
        arguments::check(&mut arguments, self.schema()).map_err(Failure::invalid)?;
        (self.handler)(call.clone(), arguments)
            .await
            .inspect_err(|failure| call.suggest_private_network(failure))
    }

    pub fn result(&self, envelope: Value) -> CallToolResult {
        let text = vec![ContentBlock::text(envelope.to_string())];
        let mut result =
            if envelope["ok"] == true { CallToolResult::success(text) } else { CallToolResult::error(text) };
        result.structured_content = self.is_structured.then_some(envelope);
        result
    }

    fn schema(&self) -> &Value {
        self.schema.get_or_init(self.make_schema)
    }
}
