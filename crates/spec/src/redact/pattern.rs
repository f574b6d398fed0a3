//! The forms that a value can take, and the search for them and for fragments of them.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};

use super::classify::is_credential;
use super::unescape::Unescaped;
use super::{Found, MAX_ESCAPES};

/// The minimum length of a value that is found, and of a fragment beside an ellipsis.
pub(super) const MIN_LENGTH: usize = 6;
/// A fragment of a credential of this length is found anywhere, because the text may have been cut without an
/// ellipsis.
const MIN_CREDENTIAL_FRAGMENT: usize = 2 * MIN_LENGTH;
/// Like [`MIN_CREDENTIAL_FRAGMENT`], for other values from the host, which have more in common with ordinary
/// text.
const MIN_SETTING_FRAGMENT: usize = 16;
const ELLIPSES: [&str; 5] = ["…", "...", "\n…", "…\n", "\\…"];

pub(super) struct Patterns {
    forms: Vec<Form>,
    /// Finds windows of [`MIN_LENGTH`] bytes, from which a match is grown in both directions.
    windows: AhoCorasick,
    /// For each window, the index of its form and its offset in that.
    origins: Vec<(usize, usize)>,
}

struct Form {
    name: String,
    bytes: Vec<u8>,
    is_base64: bool,
    /// The length from which a fragment is found without an ellipsis beside it; `None` for never.
    min_fragment: Option<usize>,
}

impl Patterns {
    /// Returns `None` if there is nothing to look for.
    pub fn new(values: &[(String, String)], may_be_cut: bool) -> Option<Self> {
        let mut forms: Vec<_> = values.iter().flat_map(|(name, value)| forms(name, value)).collect();
        forms.retain(|form| form.bytes.len() >= MIN_LENGTH);
        if !may_be_cut {
            forms.iter_mut().for_each(|form| form.min_fragment = None);
        }
        if forms.is_empty() {
            return None;
        }
        let mut origins = Vec::new();
        for (index, form) in forms.iter().enumerate() {
            let last = form.bytes.len() - MIN_LENGTH;
            origins.extend((0..last).step_by(MIN_LENGTH).chain([last]).map(|offset| (index, offset)));
        }
        let windows = origins.iter().map(|&(index, offset)| &forms[index].bytes[offset..offset + MIN_LENGTH]);
        let windows = AhoCorasick::new(windows).expect("the limits on files keep the automaton small");
        Some(Self { forms, windows, origins })
    }

    pub fn has_blanks(&self) -> bool {
        self.forms.iter().any(|form| form.bytes.iter().any(u8::is_ascii_whitespace))
    }

    pub fn find(&self, text: &[u8]) -> Vec<Found<'_>> {
        let mut all: Vec<Found<'_>> = Vec::new();
        // The other windows of a match would only grow into the same match again.
        let mut last_match = None::<(usize, usize)>;
        for window in self.windows.find_overlapping_iter(text) {
            let (index, offset) = self.origins[window.pattern()];
            if last_match.is_some_and(|(form, end)| form == index && window.end() <= end) {
                continue;
            }
            let form = &self.forms[index];
            if let Some(range) = form.grow(offset, text, window.start()) {
                last_match = Some((index, range.end));
                all.push(Found { range, name: &form.name, is_base64: form.is_base64 });
            }
        }
        all
    }
}

impl Form {
    /// Extends the window at `at` in `text`, which is `offset` in this form. Returns the match if it is the
    /// whole value, is cut by ellipses, or is a long enough fragment.
    fn grow(&self, offset: usize, text: &[u8], at: usize) -> Option<Range<usize>> {
        let same = |(left, right): &(&u8, &u8)| left == right;
        let before = self.bytes[..offset].iter().rev().zip(text[..at].iter().rev()).take_while(same).count();
        let after = self.bytes[offset..].iter().zip(&text[at..]).take_while(same).count();
        let mut range = at - before..at + after;
        let ellipses = ELLIPSES.map(str::as_bytes);
        let starts = before == offset || ellipses.iter().any(|mark| text[..range.start].ends_with(mark));
        let ends = offset + after == self.bytes.len()
            || ellipses.iter().any(|mark| text[range.end..].starts_with(mark));
        if !(starts && ends || self.min_fragment.is_some_and(|min_fragment| range.len() >= min_fragment)) {
            return None;
        }
        // A fragment may start or end inside a UTF-8 character, so it is trimmed to whole characters.
        let is_inside_character = |at: usize| self.bytes.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
        range.start += (offset - before..).take_while(|&at| is_inside_character(at)).count();
        range.end -= (0..=offset + after).rev().take_while(|&at| is_inside_character(at)).count();
        Some(range)
    }
}

fn forms(name: &str, value: &str) -> Vec<Form> {
    // URLs and mail addresses share long fragments with others of the same site.
    let min_fragment = if value.contains("://") {
        None
    } else if is_credential(name, value) {
        Some(MIN_CREDENTIAL_FRAGMENT)
    } else if value.contains('@') {
        None
    } else {
        Some(MIN_SETTING_FRAGMENT)
    };
    let form = |bytes, is_base64| Form { name: name.to_owned(), bytes, is_base64, min_fragment };
    // Unescaping a text also changes what only looks like an escape in the value.
    let unescaped = std::iter::successors(Some(value.as_bytes().to_vec()), |bytes| {
        Unescaped::of(bytes).map(|unescaped| unescaped.text)
    });
    let mut forms: Vec<_> = unescaped.take(MAX_ESCAPES + 1).map(|bytes| form(bytes, false)).collect();
    // Postgres shows a `bytea` in hexadecimal, where a fragment reveals only half as much.
    forms.push(Form { min_fragment: None, ..form(hex::encode(value).into(), false) });
    for offset in 0..3 {
        // These base64 characters depend on the value alone, whatever comes before and after it.
        let own = (offset * 8_usize).div_ceil(6)..(offset + value.len()) * 8 / 6;
        let padded = " ".repeat(offset) + value;
        let mut encoded = vec![BASE64_STANDARD.encode(&padded), BASE64_URL_SAFE.encode(&padded)];
        encoded.dedup();
        let cores = encoded.iter().filter_map(|encoded| encoded.get(own.clone()));
        forms.extend(cores.map(|core| form(core.into(), true)));
    }
    forms
}
