//! From a schema in a document to a JSON Schema 2020-12 for responses.
//!
//! Each schema that is referred to becomes an entry of `$defs` with the same layout, so the place of a
//! keyword in the result leads back to its place in the document.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::files::{Files, Located, Location};
use super::pattern::from_javascript;
use super::read;
use crate::limits::OPENAPI_PARTS;
use crate::node::Result;

/// Keywords that constrain a value. Other keywords only describe it and are dropped, because generators often
/// get their form wrong.
const PLAIN: &str = "type enum const format pattern minLength maxLength multipleOf minimum maximum \
    exclusiveMinimum exclusiveMaximum minItems maxItems uniqueItems minContains maxContains minProperties \
    maxProperties required dependentRequired";
pub(super) const WITH_ONE: &str = "items contains unevaluatedItems additionalProperties propertyNames unevaluatedProperties not if then else";
pub(super) const WITH_LIST: &str = "allOf anyOf oneOf prefixItems";
pub(super) const WITH_MAP: &str = "properties patternProperties dependentSchemas";

/// Names of properties that a response must not have.
type WriteOnly<'a> = IndexSet<&'a str>;

/// Returns the schema, and where each of its `$defs` came from.
pub(super) fn translate(files: &Files, start: &Location) -> Result<(Value, IndexSet<Location>)> {
    // Swagger's schemas follow the same rules as those of 3.0.
    let is_3_0 = read::version(files).starts_with("3.0") || read::is_swagger(files);
    let mut translator = Translator { files, is_3_0, places: IndexSet::from([start.clone()]) };
    let mut definitions = Map::new();
    while let Some(at) = translator.places.get_index(definitions.len()).and_then(|it| files.at(it.clone())) {
        files.follow(&at)?;
        definitions.insert(definitions.len().to_string(), translator.schema(&at, &WriteOnly::new())?);
    }
    Ok((json!({ "$ref": "#/$defs/0", "$defs": definitions }), translator.places))
}

/// The place in the document of `pointer` in a translated schema.
pub(super) fn origin(files: &Files, places: &IndexSet<Location>, pointer: &str) -> Option<Location> {
    let mut parts = pointer.strip_prefix("/$defs/").or(pointer.strip_prefix("/definitions/"))?.split('/');
    let start = places.get_index(parts.next()?.parse().ok()?)?.clone();
    // Parts of the pointer that the document lacks were added by the translation, and are skipped.
    Some(
        parts.fold(start, |place, part| {
            files.at(place.join(&format!("/{part}"))).map_or(place, |at| at.place)
        }),
    )
}

struct Translator<'a> {
    files: &'a Files,
    is_3_0: bool,
    places: IndexSet<Location>,
}

impl<'a> Translator<'a> {
    /// Translates one schema. `outer` has the write-only properties of the other schemas that apply to the
    /// same value.
    fn schema(&mut self, at: &Located<'a>, outer: &WriteOnly<'a>) -> Result<Value> {
        let Some(keywords) = at.value.as_object() else { return Ok(at.value.clone()) };
        if at.value["format"] == "binary" || at.value["type"] == "file" {
            return Ok(true.into());
        }
        let mut schema = Map::new();
        if let Some(target) = self.files.target(at)? {
            schema
                .insert("$ref".into(), format!("#/$defs/{}", self.places.insert_full(target.place).0).into());
        }
        if schema.is_empty() || !self.is_3_0 {
            let write_only = &self.write_only(at)? | outer;
            for keyword in keywords.keys() {
                schema.extend(self.keyword(at, keyword, &write_only)?.map(|value| (keyword.clone(), value)));
            }
            if let Some(Value::Array(required)) = schema.get_mut("required") {
                required.retain(|name| name.as_str().is_none_or(|name| !write_only.contains(name)));
            }
            make_bounds_numeric(&mut schema);
            discriminate(at, &mut schema);
        }
        // By the specification, `nullable` does nothing beside `enum`, `allOf` or `$ref`, but generators put
        // it there.
        Ok(if self.is_3_0 && (at.is("nullable") || at.is("x-nullable")) {
            json!({ "if": { "type": "null" }, "else": schema })
        } else {
            schema.into()
        })
    }

    fn keyword(
        &mut self,
        at: &Located<'a>,
        keyword: &str,
        write_only: &WriteOnly<'a>,
    ) -> Result<Option<Value>> {
        let is_in = |list: &str| list.split(' ').any(|known| known == keyword);
        let (value, none) = (&at.value[keyword], &WriteOnly::new());
        Ok(Some(match value {
            _ if keyword == "$dynamicRef" => {
                return Err(self.files.error(&at.place.key(keyword), "`$dynamicRef` cannot be followed"));
            }
            _ if is_in(WITH_ONE) => self.schema(&Located { value, place: at.place.key(keyword) }, none)?,
            Value::Array(_) if is_in(WITH_LIST) => {
                let outer = if keyword == "prefixItems" { none } else { write_only };
                at.items_of(keyword).iter().map(|item| self.schema(item, outer)).collect::<Result<_>>()?
            }
            Value::String(pattern) if keyword == "pattern" => from_javascript(pattern).into(),
            Value::Bool(_) if keyword == "required" => {
                self.files
                    .warn(at.place.key(keyword), "`required` should be a list of names, and is ignored");
                return Ok(None);
            }
            Value::Array(names) if keyword == "required" => {
                let distinct: IndexSet<_> = names.iter().collect();
                if distinct.len() < names.len() {
                    self.files.warn(at.place.key(keyword), "a name is given twice");
                }
                distinct.into_iter().cloned().collect()
            }
            Value::Object(_) if is_in(WITH_MAP) => {
                let map = self.files.follow(&Located { value, place: at.place.key(keyword) })?;
                if value["$ref"].is_string() {
                    self.files.warn(
                        at.place.key(keyword),
                        "a `$ref` may stand only for a whole schema, but is followed",
                    );
                }
                let entries = map.value.as_object().into_iter().flatten().map(|(name, value)| {
                    let key =
                        if keyword == "patternProperties" { from_javascript(name) } else { name.clone() };
                    (key, Located { value, place: map.place.key(name) })
                });
                let property = |(name, at)| match self.is_write_only(&at)? {
                    // The inner schema accepts everything, so `not` refuses any value. `writeOnly` marks it
                    // for the error message.
                    true => Ok((name, json!({ "not": { "writeOnly": true } }))),
                    false => Ok((name, self.schema(&at, none)?)),
                };
                entries.map(property).collect::<Result<_>>()?
            }
            _ if [PLAIN, WITH_LIST, WITH_MAP].into_iter().any(is_in) => value.clone(),
            _ => return Ok(None),
        }))
    }

    fn is_write_only(&self, property: &Located<'a>) -> Result<bool> {
        Ok(property.is("writeOnly") || self.files.follow(property)?.is("writeOnly"))
    }

    /// The write-only properties of a schema. It follows `allOf` too, because one part may require a property
    /// that another marks.
    fn write_only(&self, at: &Located<'a>) -> Result<WriteOnly<'a>> {
        let (mut names, mut seen, mut waiting) = (WriteOnly::new(), IndexSet::new(), vec![at.clone()]);
        while let Some(part) = waiting.pop() {
            if !seen.insert(part.place.clone()) {
                continue;
            } else if seen.len() > OPENAPI_PARTS {
                let message = format!("this schema is made of more than {OPENAPI_PARTS} others");
                return Err(self.files.error(&at.place, message));
            }
            for (name, property) in part.entries_of("properties") {
                if self.is_write_only(&property)? {
                    names.insert(name);
                }
            }
            waiting.extend(part.items_of("allOf").into_iter().chain(self.files.target(&part)?));
        }
        Ok(names)
    }
}

/// Holds a value to the one choice that its `discriminator` names. If it names none, the choices count as usual.
fn discriminate(at: &Located<'_>, schema: &mut Map<String, Value>) {
    let discriminator = &at.value["discriminator"];
    let keyword = if schema.contains_key("oneOf") { "oneOf" } else { "anyOf" };
    let (Some(property), Some(Value::Array(choices))) =
        (discriminator["propertyName"].as_str(), schema.get(keyword))
    else {
        return;
    };
    let names = |names: &[&str]| json!({ "type": "object", "required": [property], "properties": { property: { "enum": names } } });
    let (mut all, mut known) = (Vec::new(), Vec::new());
    for (choice, written) in choices.iter().zip(at.items_of(keyword)) {
        let Some(reference) = written.value["$ref"].as_str() else { continue };
        let own_name = reference.rsplit('/').next().unwrap_or(reference);
        let mapping = discriminator["mapping"].as_object().into_iter().flatten();
        let mut own: Vec<_> =
            mapping.filter(|(_, to)| *to == reference || *to == own_name).map(|(name, _)| &**name).collect();
        own.extend(discriminator["mapping"].get(own_name).is_none().then_some(own_name));
        all.push(json!({ "if": names(&own), "then": choice }));
        known.extend(own);
    }
    if !known.is_empty() {
        all.push(json!({ "if": names(&known), "else": { keyword: schema.remove(keyword) } }));
        if let Value::Array(parts) = schema.entry("allOf").or_insert_with(|| json!([])) {
            parts.extend(all);
        }
    }
}

/// In 3.0, `exclusiveMinimum` is a flag on `minimum`.
fn make_bounds_numeric(schema: &mut Map<String, Value>) {
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema.get(flag).is_some_and(Value::is_boolean)
            && schema.remove(flag) == Some(true.into())
            && let Some(limit) = schema.remove(bound)
        {
            schema.insert(flag.into(), limit);
        }
    }
}
