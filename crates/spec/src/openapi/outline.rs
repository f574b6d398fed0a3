//! What a caller must know of a document, in few words: the shapes of bodies, and how to authenticate.

use super::files::{Files, Located};
use super::{Document, Operation, check};

/// Deeper objects are only named, since schemas can refer to themselves.
const MAX_DEPTH: usize = 3;
/// How many fields, or values of an enumeration, are listed.
const MAX_LISTED: usize = 24;

impl Document {
    /// The operation's required query parameters, and its body: `{title: string, tags?: [string]}`.
    pub fn outline_of_input(&self, operation: &Operation) -> Option<String> {
        let (mut query, mut body) = (Vec::new(), None);
        for input in operation.inputs.iter().filter_map(|place| self.files.at(place.clone())) {
            let Ok(input) = self.files.follow(&input) else { continue };
            if input.value["in"] == "query" && input.is("required") {
                query.extend(input.value["name"].as_str().map(|name| format!("{name}=")));
            }
            if input.value["in"] == "body" {
                body = input.get("schema").map(|schema| shape(&self.files, &schema, 0));
            }
            let content = input.entries_of("content");
            let media = content.iter().find(|(range, _)| check::may_be_json(range)).or(content.first());
            if let (Some((range, media)), None) = (media, input.value.get("in")) {
                let shape =
                    media.get("schema").map(|schema| shape(&self.files, &schema, 0)).unwrap_or_default();
                body = Some(if check::may_be_json(range) { shape } else { format!("{range} {shape}") });
            }
        }
        let query = (!query.is_empty()).then(|| format!("?{}", query.join("&")));
        query.into_iter().chain(body).reduce(|query, body| format!("{query} {body}"))
    }

    /// How a request carries each kind of credentials that the document names.
    pub fn security_schemes(&self) -> Vec<String> {
        let root = self.files.root();
        let schemes = root
            .get("components")
            .map_or_else(|| root.entries_of("securityDefinitions"), |it| it.entries_of("securitySchemes"));
        let describe = |(_, scheme): (&str, Located<'_>)| {
            let scheme = self.files.follow(&scheme).ok()?.value;
            let text = |key: &str| scheme[key].as_str().unwrap_or_default();
            let flows = scheme["flows"].as_object().into_iter().flatten();
            let mut token_url =
                flows.filter_map(|(flow, it)| Some(format!("{} ({flow})", it["tokenUrl"].as_str()?)));
            Some(match text("type") {
                "apiKey" => format!("an API key in the {} `{}`", text("in"), text("name")),
                "http" | "basic"
                    if text("type") == "basic" || text("scheme").eq_ignore_ascii_case("basic") =>
                {
                    "Authorization: Basic".to_owned()
                }
                "mutualTLS" => "a client certificate".to_owned(),
                _ => match token_url.next() {
                    Some(url) => format!("Authorization: Bearer TOKEN, from {url}"),
                    None => "Authorization: Bearer TOKEN".to_owned(),
                },
            })
        };
        schemes.into_iter().filter_map(describe).collect()
    }
}

fn shape(files: &Files, schema: &Located<'_>, depth: usize) -> String {
    let Some(schema) = files.follow(schema).ok().filter(|_| depth <= MAX_DEPTH) else { return "…".into() };
    let own = schema.value;
    let mut choices = ["anyOf", "oneOf"].into_iter().flat_map(|key| schema.items_of(key));
    if let Some(values) = own["enum"].as_array() {
        Vec::from_iter(values.iter().take(MAX_LISTED).map(ToString::to_string)).join("|")
    } else if let Some(choice) = choices.find(|choice| choice.value["type"] != "null") {
        shape(files, &choice, depth + 1)
    } else if let Some(items) = schema.get("items") {
        format!("[{}]", shape(files, &items, depth + 1))
    } else if let fields @ [_, ..] = &fields(files, &schema, depth)[..] {
        format!("{{{}}}", fields.join(", "))
    } else {
        [&own["format"], &own["type"], &own["type"][0]]
            .iter()
            .find_map(|it| it.as_str())
            .unwrap_or("any")
            .into()
    }
}

fn fields(files: &Files, schema: &Located<'_>, depth: usize) -> Vec<String> {
    let parts =
        schema.items_of("allOf").into_iter().take(MAX_LISTED).filter_map(|part| files.follow(&part).ok());
    let parts: Vec<_> = parts.chain([schema.clone()]).collect();
    let is_required = |name: &str| {
        parts.iter().filter_map(|part| part.value["required"].as_array()).flatten().any(|it| it == name)
    };
    let properties =
        parts.iter().flat_map(|part| part.entries_of("properties")).filter(|(_, it)| !it.is("readOnly"));
    let field = |(name, property): (&str, Located<'_>)| {
        format!("{name}{}: {}", if is_required(name) { "" } else { "?" }, shape(files, &property, depth + 1))
    };
    properties.take(MAX_LISTED).map(field).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Source;

    #[test]
    fn a_body_shows_its_optional_fields_and_a_scheme_where_its_token_comes_from() {
        let note = json!({ "required": ["title"], "properties": {
            "id": { "readOnly": true },
            "title": { "type": "string" },
            "tags": { "type": "array", "items": { "enum": ["a", "b"] } },
            "due": { "anyOf": [{ "type": "null" }, { "type": "string", "format": "date" }] },
        } });
        let content = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Note" } } });
        let login = json!({ "type": "oauth2", "flows": { "password": { "tokenUrl": "/token" } } });
        let document = json!({
            "openapi": "3.1.0",
            "paths": { "/notes": { "post": {
                "parameters": [{ "in": "query", "name": "team", "required": true }],
                "requestBody": { "content": content },
            } } },
            "components": { "schemas": { "Note": note }, "securitySchemes": { "login": login } },
        });
        let document = Document::parse(&Source::new("d.json", "d.json", document.to_string())).unwrap();
        assert_eq!(
            document.outline_of_input(&document.operations()[0]).unwrap(),
            r#"?team= {title: string, tags?: ["a"|"b"], due?: date}"#
        );
        assert_eq!(document.security_schemes(), ["Authorization: Bearer TOKEN, from /token (password)"]);
    }
}
