//! Making text fit to print.

use std::borrow::Cow;

use serde_json::Value;

/// Escapes what could drive a terminal or a CI server, or reorder a line. Tabs and line feeds stay.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let text = visible(text);
    if !text.contains("::") && !text.contains("##") {
        return text;
    }
    text.split_inclusive('\n').map(without_commands).collect::<String>().into()
}

/// CI servers obey a line of a job's log that starts like `::error::`, or that has `##[` or `##vso[` in it.
fn without_commands(line: &str) -> String {
    let brackets = line
        .match_indices('[')
        .map(|(at, _)| at)
        .filter(|&at| line[..at].trim_end_matches(|c: char| c.is_ascii_lowercase()).ends_with("##"));
    let command = line.trim_start().strip_prefix("::");
    let command = command.filter(|rest| rest.starts_with(char::is_alphabetic) && rest.contains("::"));
    let (mut escaped, mut copied) = (String::new(), 0);
    for at in command.map(|rest| line.len() - rest.len() - 2).into_iter().chain(brackets) {
        escaped.extend([&line[copied..at], "\\"]);
        copied = at;
    }
    escaped + &line[copied..]
}

/// Escapes control characters and those that reorder a line. Tabs and line feeds stay.
pub fn visible(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| match c {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => c.is_control(),
    };
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 100;
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    if word.len() > LONGEST {
        return None;
    }
    let word = fold(word);
    let scored =
        candidates.into_iter().filter(|candidate| candidate.len() <= LONGEST).filter_map(|candidate| {
            let folded = fold(candidate);
            let distance = strsim::osa_distance(&word, &folded);
            let is_typo = distance <= word.len().max(folded.len()) / 3;
            let is_stem =
                word.len().min(folded.len()) >= 3 && (word.starts_with(&folded) || folded.starts_with(&word));
            (is_typo || is_stem).then_some((distance, candidate))
        });
    scored.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

/// Lists words as "`a`, `b` or `c`".
pub fn either<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| format!("`{word}`")).collect();
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// The first `limit` characters of `text`, with an ellipsis if there are more.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((cut, _)) => format!("{}…", &text[..cut]).into(),
        None => text.into(),
    }
}

/// `text`, or its first `limit` bytes and an ellipsis.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

/// A copy of `value` that is fit to show: its long strings and arrays end in an ellipsis.
pub fn clip_json(value: &Value) -> Value {
    const STRING_BYTES: usize = 1024;
    const ELEMENTS: usize = 100;
    match value {
        Value::String(text) => clip(text, STRING_BYTES).into(),
        Value::Array(items) => {
            let ellipsis = (items.len() > ELEMENTS).then(|| "…".into());
            items.iter().take(ELEMENTS).map(clip_json).chain(ellipsis).collect()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), clip_json(value))).collect()
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_controls("a\x1b[2J\r\u{9b}\u{202e}\tü\n"), "a\\u{1b}[2J\\r\\u{9b}\\u{202e}\tü\n");
    }

    #[test]
    fn commands_for_ci_servers_are_defused_and_their_lookalikes_are_not() {
        let defused = escape_controls("ok\n \t::error file=a::b\nx ##[group]y ##vso[task]");
        assert_eq!(defused, "ok\n \t\\::error file=a::b\nx ##\\[group]y ##vso\\[task]");
        for text in [&*defused, "::1 - GET /a::b", "::ffff:127.0.0.1 - GET /", "a::b::c", "## Title [1]"] {
            assert_eq!(escape_controls(text), text);
        }
    }

    #[test]
    fn a_clip_falls_between_characters() {
        assert_eq!([clip("aé", 2), clip("aé", 3)], ["a…", "aé"]);
    }

    #[test]
    fn only_close_spellings_are_offered() {
        let keys = ["port", "env", "env_file", "migrations", "run"];
        for (word, found) in [("prot", "port"), ("envFile", "env_file"), ("environment", "env")] {
            assert_eq!(nearest(word, keys), Some(found));
        }
        assert_eq!(nearest("image", keys), None);
    }
}
