//! Validates arguments against their schema, with messages that let a model correct its call.

use serde_json::{Map, Number, Value};

/// Checks `arguments` against one of [our schemas](crate::schema), in which an object takes only the
/// fields that it lists. A `null` counts as left out, and `5.0` as `5`.
pub(crate) fn check(arguments: &mut Value, schema: &Value) -> Result<(), String> {
    check_at("", arguments, schema)
}

fn check_at(path: &str, value: &mut Value, schema: &Value) -> Result<(), String> {
    if let Some(variants) = schema["anyOf"].as_array() {
        let errors: Option<Vec<_>> =
            variants.iter().map(|variant| check_at(path, value, variant).err()).collect();
        return match errors {
            Some(errors) => Err(errors.join(", or ")),
            None => Ok(()),
        };
    }
    if let Some(choices) = schema["enum"].as_array()
        && !choices.contains(value)
    {
        let choices: Vec<_> = choices.iter().map(Value::to_string).collect();
        return Err(format!("`{path}` must be one of {}", choices.join(", ")));
    }
    match (schema["type"].as_str(), value) {
        (None, _) | (Some("string"), Value::String(_)) | (Some("boolean"), Value::Bool(_)) => Ok(()),
        (Some("number" | "integer"), Value::Number(number)) => check_number(path, number, schema),
        (Some("object"), Value::Object(fields)) => check_fields(path, fields, schema),
        (Some("array"), Value::Array(items)) => (items.iter_mut().enumerate())
            .try_for_each(|(index, item)| check_at(&format!("{path}[{index}]"), item, &schema["items"])),
        (Some(kind), value) => {
            Err(format!("`{path}` must be of type {kind}, not {}", sandtest_spec::preview(value)))
        }
    }
}

fn check_number(path: &str, number: &mut Number, schema: &Value) -> Result<(), String> {
    let too_large = || format!("`{path}` is too large");
    let value = number.as_f64().ok_or_else(too_large)?;
    if let Some(minimum) = schema["minimum"].as_f64()
        && value < minimum
    {
        return Err(format!("`{path}` must be at least {minimum}"));
    }
    if let Some(maximum) = schema["maximum"].as_f64()
        && value > maximum
    {
        return Err(format!("`{path}` must be at most {maximum}"));
    }
    if schema["type"] == "integer" && value.fract() != 0.0 {
        return Err(format!("`{path}` must be a whole number"));
    }
    // serde_json keeps a number's original text, and `#[serde(flatten)]` only accepts the canonical form, so
    // the number is normalised.
    if !number.is_u64() {
        let whole = value.to_string().parse::<u64>().ok().map(Number::from);
        *number = whole.or_else(|| Number::from_f64(value)).ok_or_else(too_large)?;
    }
    Ok(())
}

fn check_fields(path: &str, fields: &mut Map<String, Value>, schema: &Value) -> Result<(), String> {
    let inside = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let Some(known) = schema["properties"].as_object() else {
        let values = &schema["additionalProperties"];
        return fields.iter_mut().try_for_each(|(name, value)| check_at(&inside(name), value, values));
    };
    fields.retain(|_, value| !value.is_null());
    for (name, value) in fields.iter_mut() {
        let names = || known.keys().map(String::as_str);
        let schema = known.get(name).ok_or_else(|| {
            let help = match sandtest_spec::nearest(name, names()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if known.is_empty() => "this tool takes none".to_owned(),
                None => format!("choose from {}", names().collect::<Vec<_>>().join(", ")),
            };
            format!("unknown argument `{}`; {help}", inside(name))
        })?;
        check_at(&inside(name), value, schema)?;
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|&name| !fields.contains_key(name)) {
        Some(missing) => Err(format!("`{}` is required", inside(missing))),
        None => Ok(()),
    }
}
