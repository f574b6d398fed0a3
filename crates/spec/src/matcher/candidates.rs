//! Narrowing down which items an expected element could match, without trying each against each.
//!
//! An element that spells out a plain value, such as `{ id: 7 }`, matches only items that have that
//! value in that place.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::number::Decimal;
use super::{Check, Matcher};

/// The hash of a place in an item, and perhaps of the value there. A collision only adds candidates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Mark(u64);

pub(super) struct Candidates {
    /// The items that have each mark, in order.
    having: HashMap<Mark, Vec<usize>>,
    /// For each expected element, the rarest of the marks that it needs.
    rarest: Vec<Mark>,
}

impl Candidates {
    pub fn find(expected: &[Matcher], items: &[Value]) -> Self {
        let needs = |matcher| {
            let mut marks = vec![Mark::ANY];
            Mark::ANY.needed_by(matcher, &mut marks);
            marks
        };
        let needed: Vec<_> = expected.iter().map(needs).collect();
        let mut having: HashMap<_, _> = needed.iter().flatten().map(|&mark| (mark, Vec::new())).collect();
        for (index, item) in items.iter().enumerate() {
            let mut note = |mark| having.get_mut(&mark).into_iter().for_each(|items| items.push(index));
            note(Mark::ANY);
            Mark::ANY.found_in(item, &mut note);
        }
        let rarest = |marks: Vec<Mark>| marks.into_iter().min_by_key(|mark| having[mark].len());
        Self { rarest: needed.into_iter().filter_map(rarest).collect(), having }
    }

    /// The items that an expected element may match, after a name for that list.
    pub fn of(&self, expected: usize) -> (Mark, &[usize]) {
        let mark = self.rarest[expected];
        (mark, &self.having[&mark])
    }
}

impl Mark {
    /// The top of an item, which every item has.
    const ANY: Self = Self(0);

    fn then(self, step: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self, step).hash(&mut hasher);
        Self(hasher.finish())
    }

    fn needed_by(self, matcher: &Matcher, marks: &mut Vec<Self>) {
        match &*matcher.check {
            Check::Equal(value) => self.found_in(value, &mut |mark| marks.push(mark)),
            Check::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| self.then(index).needed_by(item, marks));
            }
            Check::Object(fields) | Check::ExactObject(fields) => {
                fields.iter().for_each(|(key, field)| self.then(key).needed_by(field, marks));
            }
            Check::All(all) => all.iter().for_each(|each| self.needed_by(each, marks)),
            _ => {}
        }
    }

    fn found_in(self, value: &Value, note: &mut impl FnMut(Self)) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| self.then(index).found_in(item, note));
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| self.then(key).found_in(field, note))
            }
            Value::Number(number) => note(self.then(Decimal::from(number))),
            other => note(self.then(other)),
        }
    }
}
