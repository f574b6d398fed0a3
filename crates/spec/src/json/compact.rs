//! Builds a [`Value`] with no spare capacity in its lists and objects. For JSON with many small objects, that
//! nearly halves the memory.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::budget::{JsonBudget, MAX_EXACT_KEYS};

/// With `arbitrary_precision`, serde_json hands over a number as an object with this key and the number's text.
const NUMBER_KEY: &str = "$serde_json::private::Number";

#[derive(Clone, Copy)]
pub(super) struct Compact<'a>(pub &'a JsonBudget);

impl<'de> DeserializeSeed<'de> for Compact<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let value = deserializer.deserialize_any(self)?;
        self.0.add_shallow(&value).map_err(Error::custom)?;
        Ok(value)
    }
}

impl<'de> Visitor<'de> for Compact<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            // Doubling a long list would overshoot the budget.
            if items.len() == items.capacity() {
                items.reserve_exact(items.len() / 8 + 1);
            }
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut first = Vec::new();
        while first.len() < MAX_EXACT_KEYS {
            let Some(key) = object.next_key::<String>()? else { return Ok(Value::Object(exact_map(first))) };
            if first.is_empty() && key == NUMBER_KEY {
                return object.next_value::<String>()?.parse().map(Value::Number).map_err(Error::custom);
            }
            self.0.add_key(first.len(), &key).map_err(Error::custom)?;
            first.push((key, object.next_value_seed(self)?));
        }
        let mut fields = exact_map(first);
        while let Some(key) = object.next_key::<String>()? {
            self.0.add_key(fields.len(), &key).map_err(Error::custom)?;
            fields.insert(key, object.next_value_seed(self)?);
        }
        Ok(Value::Object(fields))
    }
}

fn exact_map(entries: Vec<(String, Value)>) -> Map<String, Value> {
    let mut fields = Map::with_capacity(entries.len());
    for (key, value) in entries {
        fields.insert(key, value);
    }
    fields
}
