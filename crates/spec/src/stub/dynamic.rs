//! Responses that use parts of their request, through variables such as `${request.json.id}`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Response, ResponseBody, read};
use crate::node::{Kind, Node, Result};
use crate::scope::Scope;
use crate::template::{Template, request_part};
use crate::{Invalid, Loader, Span, Variables};

/// The parts of a request, and whether each has further parts.
const PARTS: [(&str, bool); 10] = [
    ("method", false),
    ("url", false),
    ("path", false),
    ("body", false),
    ("segments", true),
    ("headers", true),
    ("query", true),
    ("json", true),
    ("form", true),
    ("multipart", true),
];

/// A response as it was typed, to be read again once its request is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DynamicResponse {
    /// Without its `file`, whose path is never the request's to choose.
    source: Value,
    /// The test's variables that it uses.
    variables: Variables,
    /// The names of its `request.` variables.
    references: Vec<String>,
}

impl DynamicResponse {
    /// `None` if the response in `node` uses no part of its request.
    pub(super) fn read(scope: &Scope<'_>, node: &Node) -> Result<Option<Self>> {
        let (mut variables, mut references) = (Variables::new(), Vec::new());
        for (key, text) in texts(node) {
            let template = Template::read(&text)?;
            for name in template.variables() {
                let Some(part) = request_part(name) else {
                    variables.extend(scope.get(name).map(|value| (name.to_owned(), value.clone())));
                    continue;
                };
                check_part(part)
                    .and_then(|()| check_place(key, &template))
                    .map_err(|it| it.at(&text.span))?;
                references.push(name.to_owned());
            }
        }
        if references.is_empty() {
            return Ok(None);
        }
        let mut source = node.to_json();
        source.as_object_mut().and_then(|source| source.shift_remove("file"));
        Ok(Some(Self { source, variables, references }))
    }

    /// `request` has the [`PARTS`] that the request has. `file` is the response's body, if that is a file.
    pub(super) fn resolve(&self, request: &Value, file: Option<ResponseBody>) -> Result<Response, String> {
        let mut variables = self.variables.clone();
        for name in &self.references {
            let part = request_part(name).unwrap_or_default();
            let part = if part.starts_with("headers.") { part.to_ascii_lowercase() } else { part.to_owned() };
            let value = find(request, &part)
                .ok_or_else(|| format!("its response uses `{part}`, which the request lacks"))?;
            variables.insert(name.clone(), value.clone());
        }
        let text = self.source.to_string();
        let node = Loader::new("/", |_| Ok(text.as_bytes())).yaml("response".as_ref(), &Span::NONE);
        let response = node.and_then(|node| read::fixed_response(&Scope::new(&variables), &node));
        let response = response
            .map_err(|error| format!("its response cannot take the request's values: {}", error.message))?;
        Ok(Response { body: file.unwrap_or(response.body), ..response })
    }
}

/// Each text in a response, with the key of the response or of an event that it is under.
fn texts(response: &Node) -> Vec<(&str, Node)> {
    let entries = response.entries().unwrap_or_default().iter();
    let of_entry = |key, node| all_texts(node).into_iter().map(move |text| (key, text));
    entries
        .flat_map(|entry| match &*entry.key {
            "events" => entry.value.one_or_more().iter().flat_map(texts).collect(),
            key => Vec::from_iter(of_entry(key, &entry.value)),
        })
        .collect()
}

fn all_texts(node: &Node) -> Vec<Node> {
    match &node.kind {
        Kind::Text(_) => vec![node.clone()],
        Kind::List(items) => items.iter().flat_map(all_texts).collect(),
        Kind::Map(entries) => {
            entries.iter().flat_map(|it| all_texts(&it.value).into_iter().chain([it.key_node()])).collect()
        }
        Kind::Null | Kind::Bool(_) | Kind::Number(_) => Vec::new(),
    }
}

fn check_part(part: &str) -> Result<(), Invalid> {
    let first = part.split('.').next().unwrap_or_default();
    match PARTS.iter().find(|(name, _)| *name == first) {
        Some((_, false)) if first != part => {
            Err(Invalid::new(format!("a request's `{first}` is text, and has no parts")))
        }
        Some(_) => Ok(()),
        None => Err(Invalid::unknown("part of a request", first, PARTS.map(|(name, _)| name))),
    }
}

fn check_place(key: &str, template: &Template) -> Result<(), Invalid> {
    match key {
        "file" => Err(Invalid::new("a request cannot choose a file").help("write a stub for each file")),
        "body" | "data" if template.sole_reference().is_none() => Err(Invalid::new(format!(
            "a part of the request must be the whole `{key}`, since its text could break the rest"
        ))
        .help("use `json`, where it stays one value")),
        _ => Ok(()),
    }
}

/// A name with a dot in it comes before a path through two names.
fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let child = |name: &str| value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?));
    child(path).or_else(|| path.split_once('.').and_then(|(first, rest)| find(child(first)?, rest)))
}
