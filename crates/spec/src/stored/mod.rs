//! The configuration as long-lived stacks and snapshots store it: format 1.
//!
//! Users keep these files across releases. So the format has types of its own, and the configuration's types
//! derive no serialisation: renaming a field there does not compile until this module says what to store.
//! A field that is added needs a default.

mod config;
mod resources;
mod values;

/// Serialises each type on the left as the `#[serde(remote)]` definition on its right.
#[macro_export]
macro_rules! stored_as {
    ($($type:ty => $stored:ident),* $(,)?) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                $stored::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                $stored::deserialize(deserializer)
            }
        }
    )*};
}
