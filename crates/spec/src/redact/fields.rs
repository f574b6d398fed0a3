//! Redacting a structure field by field.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Redactor;

/// A value that holds text from the app or the user.
pub trait Redact {
    /// Replaces each credential in that text.
    fn redact(&mut self, redactor: &Redactor);
}

/// Implements [`Redact`] for a struct. The fields after the semicolon hold no such text.
///
/// Every field must be named, so a new one does not compile until it is handled.
#[macro_export]
macro_rules! redact_fields {
    ($type:ident { $($text:ident),* ; $($other:ident),* }) => {
        impl $crate::redact::Redact for $type {
            fn redact(&mut self, redactor: &$crate::Redactor) {
                let Self { $($text,)* $($other: _,)* } = self;
                $($crate::redact::Redact::redact($text, redactor);)*
            }
        }
    };
}

impl Redact for String {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.string(self);
    }
}

impl Redact for Value {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.json(self);
    }
}

impl Redact for Map<String, Value> {
    fn redact(&mut self, redactor: &Redactor) {
        self.values_mut().for_each(|value| value.redact(redactor));
    }
}

impl Redact for BTreeMap<String, String> {
    fn redact(&mut self, redactor: &Redactor) {
        self.values_mut().for_each(|value| value.redact(redactor));
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self, redactor: &Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self, redactor: &Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}
