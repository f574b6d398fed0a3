//! Narrowing down which items an expected element could match, without trying each against each.
//!
//! An element that spells out a plain value, such as `{ id: 7 }`, matches only items that have that
//! value in that place.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::number::Decimal;
use super::{Check, Matcher};

/// The hash of a path in an item and of the value there. A collision only adds candidates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Feature(u64);

pub(super) struct Candidates {
    /// The items that have each feature, in order.
    items_with: HashMap<Feature, Vec<usize>>,
    /// For each expected element, the rarest of the features that it needs.
    rarest: Vec<Feature>,
}

impl Candidates {
    pub fn find(expected: &[Matcher], items: &[Value]) -> Self {
        let needs = |matcher| {
            let mut features = vec![Feature::ANY];
            Feature::ANY.needed_by(matcher, &mut features);
            features
        };
        let needed: Vec<_> = expected.iter().map(needs).collect();
        let mut items_with: HashMap<_, _> =
            needed.iter().flatten().map(|&feature| (feature, Vec::new())).collect();
        for (index, item) in items.iter().enumerate() {
            let mut record = |feature| {
                if let Some(items) = items_with.get_mut(&feature) {
                    items.push(index);
                }
            };
            record(Feature::ANY);
            Feature::ANY.found_in(item, &mut record);
        }
        let rarest =
            |features: Vec<Feature>| features.into_iter().min_by_key(|feature| items_with[feature].len());
        Self { rarest: needed.into_iter().filter_map(rarest).collect(), items_with }
    }

    /// The items that an expected element may match, and the feature that identifies that list.
    pub fn of(&self, expected: usize) -> (Feature, &[usize]) {
        let feature = self.rarest[expected];
        (feature, &self.items_with[&feature])
    }
}

impl Feature {
    /// The root of an item, which every item has.
    const ANY: Self = Self(0);

    fn child(self, step: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self, step).hash(&mut hasher);
        Self(hasher.finish())
    }

    fn needed_by(self, matcher: &Matcher, features: &mut Vec<Self>) {
        match &*matcher.check {
            Check::Equal(value) => self.found_in(value, &mut |feature| features.push(feature)),
            Check::Array(items) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.child(index).needed_by(item, features));
            }
            Check::Object(fields) | Check::ExactObject(fields) => {
                fields.iter().for_each(|(key, field)| self.child(key).needed_by(field, features));
            }
            Check::All(all) => all.iter().for_each(|each| self.needed_by(each, features)),
            _ => {}
        }
    }

    fn found_in(self, value: &Value, record: &mut impl FnMut(Self)) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| self.child(index).found_in(item, record));
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| self.child(key).found_in(field, record))
            }
            Value::Number(number) => record(self.child(Decimal::from(number))),
            other => record(self.child(other)),
        }
    }
}
