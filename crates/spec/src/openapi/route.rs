//! Path templates.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A template beneath a server's path.
#[derive(Debug)]
pub(super) struct Route {
    /// For each segment, the text around its parameters: `{name}.json` is `["", ".json"]`.
    segments: Vec<Vec<String>>,
    /// Whether it leaves out the server's path, as a proxy in front of the service would.
    is_fallback: bool,
}

pub(super) fn segments(path: &str) -> Vec<Cow<'_, str>> {
    path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect()
}

impl Route {
    pub fn new(template: &str, is_fallback: bool) -> Self {
        let literals = |segment: Cow<'_, str>| {
            let (mut literals, mut rest) = (Vec::new(), &*segment);
            while let Some((before, after)) = around_parameter(rest) {
                literals.push(before.to_owned());
                rest = after;
            }
            literals.push(rest.to_owned());
            literals
        };
        Self { segments: segments(template).into_iter().map(literals).collect(), is_fallback }
    }

    pub fn matches(&self, path: &[Cow<'_, str>]) -> bool {
        self.segments.len() == path.len()
            && self.segments.iter().zip(path).all(|(literals, segment)| fits(literals, segment))
    }

    /// A sort key: of the routes that match, the one with the lowest rank wins. From the left, more fixed
    /// text ranks lower.
    pub fn rank(&self) -> impl Ord + use<> {
        let of_segment = |literals: &Vec<String>| {
            (literals.len() > 1, std::cmp::Reverse(literals.iter().map(String::len).sum::<usize>()))
        };
        (self.is_fallback, self.segments.iter().map(of_segment).collect::<Vec<_>>())
    }
}

fn around_parameter(text: &str) -> Option<(&str, &str)> {
    let (before, rest) = text.split_once('{')?;
    Some((before, rest.split_once('}')?.1))
}

/// Whether `segment` is these literals with at least one character between each two.
fn fits(literals: &[String], segment: &str) -> bool {
    fn after_one(text: &str) -> Option<&str> {
        text.strip_prefix(|_| true)
    }
    let [first, middle @ .., last] = literals else { return literals == [segment] };
    let inside = segment.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let past = |rest, literal: &String| Some(after_one(rest)?.split_once(literal)?.1);
    inside.and_then(|inside| middle.iter().try_fold(inside, past)).and_then(after_one).is_some()
}
