//! The replies of `llm` stubs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::node::{Node, Result};
use crate::schema::{Key, integer, key, list, of_type, required, string, strings, table, text};
use crate::scope::Scope;

pub(super) const KEYS: &[Key] = &[
    key("reasoning", "What the model thinks first", text),
    key("text", "What the model says", text),
    key("tool_call", "A tool that the model calls", || table(TOOL_CALL)),
    key("tool_calls", "Several that it calls at once", || list(table(TOOL_CALL))),
    key("usage", "Counts of tokens, in place of the estimates", || table(USAGE)),
    key("models", "The names in the provider's list of models", strings),
];
const TOOL_CALL: &[Key] = &[
    required("name", "The tool's name", string),
    key("arguments", "Its arguments", || of_type(["object", "string"])),
];
const USAGE: &[Key] = &[
    key("input", "All tokens of the prompt", integer),
    key("cached", "Those of them that came from a cache", integer),
    key("output", "All tokens of the reply", integer),
    key("reasoning", "Those of them that are reasoning", integer),
];

/// One item of `llm`. It has a text, a tool call or both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LlmReply {
    /// `reasoning`.
    pub reasoning: Option<String>,
    /// `text`.
    pub text: Option<String>,
    /// `tool_call` or `tool_calls`.
    pub tool_calls: Vec<ToolCall>,
    /// `usage`.
    pub usage: TokenCounts,
    /// `models`.
    pub models: Vec<String>,
}

/// A tool that a model calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// An object.
    pub arguments: Value,
}

/// The counts of tokens that a reply gives itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenCounts {
    /// The prompt's, with the cached ones.
    pub input: Option<u32>,
    /// The prompt's that came from a cache.
    pub cached: Option<u32>,
    /// The reply's, with those of its reasoning.
    pub output: Option<u32>,
    /// The reasoning's.
    pub reasoning: Option<u32>,
}

pub(super) fn read(scope: &Scope<'_>, node: &Node) -> Result<LlmReply> {
    const HELP: &str = "write `{ text: ... }` or `{ tool_call: { name: ... } }`";
    node.entries().map_err(|error| error.help(HELP))?;
    let table = node.table(KEYS)?;
    let calls = table.at_most_one(&["tool_call", "tool_calls"])?.map(|entry| entry.value.one_or_more());
    let reply = LlmReply {
        reasoning: table.optional("reasoning", |node| scope.text(node))?,
        text: table.optional("text", |node| scope.text(node))?,
        tool_calls: calls
            .unwrap_or_default()
            .iter()
            .map(|node| tool_call(scope, node))
            .collect::<Result<_>>()?,
        usage: table.or_default("usage", |node| usage(scope, node))?,
        models: table.or_default("models", |node| node.each(|name| scope.text(name)))?,
    };
    if reply.text.is_none() && reply.tool_calls.is_empty() {
        return Err(node.error("a reply needs a text or a tool call").help(HELP));
    }
    Ok(reply)
}

fn tool_call(scope: &Scope<'_>, node: &Node) -> Result<ToolCall> {
    let table = node.table(TOOL_CALL)?;
    let name = table.required("name")?;
    name.non_blank_text()?;
    let arguments = table.optional("arguments", |node| scope.object(node))?;
    Ok(ToolCall {
        name: scope.text(name)?,
        arguments: arguments.unwrap_or(Value::Object(serde_json::Map::new())),
    })
}

fn usage(scope: &Scope<'_>, node: &Node) -> Result<TokenCounts> {
    let table = node.table(USAGE)?;
    let count = |key| {
        table.optional(key, |node| {
            scope.typed(node, "a count of tokens", 0, |it| it.as_u64()?.try_into().ok())
        })
    };
    let counts = TokenCounts {
        input: count("input")?,
        cached: count("cached")?,
        output: count("output")?,
        reasoning: count("reasoning")?,
    };
    for (part, whole, names) in [
        (counts.cached, counts.input, "`cached` is a part of `input`"),
        (counts.reasoning, counts.output, "`reasoning` is a part of `output`"),
    ] {
        if whole.is_some() && part > whole && !scope.is_unresolved(node) {
            return Err(node.error(format!("{names}, so it cannot be larger")));
        }
    }
    Ok(counts)
}
