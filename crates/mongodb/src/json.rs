//! BSON as plain JSON. In extended JSON a key such as `$oid` would clash with the operators of a matcher.

use bson::Bson;
use serde_json::Value;

pub(crate) fn plain(value: Bson) -> Value {
    match value {
        Bson::Document(fields) => fields.into_iter().map(|(name, value)| (name, plain(value))).collect(),
        Bson::Array(items) => items.into_iter().map(plain).collect(),
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::DateTime(time) => {
            time.try_to_rfc3339_string().map_or(time.timestamp_millis().into(), Value::from)
        }
        Bson::Decimal128(number) => {
            number.to_string().parse().map_or(number.to_string().into(), Value::Number)
        }
        Bson::Binary(binary) if let Ok(uuid) = binary.to_uuid() => uuid.to_string().into(),
        other => other.into_relaxed_extjson(),
    }
}
