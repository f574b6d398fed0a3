//! Which environment variables the code reads, and whether it can do without them.

use std::collections::BTreeMap;

use regex::regex;

use crate::language::{App, groups};

/// What happens when a variable is not set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WhenUnset {
    Default,
    Empty,
    Error,
}

pub(crate) type Reads = BTreeMap<String, WhenUnset>;

/// The variables that the app reads. If one is read in several ways, the most tolerant counts, because it may
/// guard the others.
pub(crate) fn reads(app: &App) -> Reads {
    let mut reads = Reads::new();
    for (_, text) in app.sources() {
        for (name, unset) in
            calls(text).chain(properties(text)).chain(settings_fields(text)).chain(tags(text))
        {
            reads.entry(name).and_modify(|earlier| *earlier = unset.min(*earlier)).or_insert(unset);
        }
    }
    reads
}

/// The text that the code falls back on for each variable, where that is a string right beside the name.
pub(crate) fn defaults(app: &App) -> BTreeMap<String, String> {
    let fallback = regex!(
        r#"(?-u)\b([A-Z][A-Z0-9_]*)(?:["'],\s*(?:default=)?|["']?[)\]]?\s*(?:\|\||\?\?|or\b)\s*|: \w+ = )f?["'`]([ !#-&(-_a-~]*)"#
    );
    let found = app.sources().flat_map(|(_, text)| fallback.captures_iter(text));
    found.map(|found| (found[1].to_owned(), found[2].to_owned())).collect()
}

/// `os.environ["A"]`, `env.int("A", 1)`, `os.Getenv("A")`, `config.get('A')` and their like.
fn calls(text: &str) -> impl Iterator<Item = (String, WhenUnset)> {
    let call =
        regex!(r#"(?-u)\b(\w*(?i:env|config)[\w.:]*)(?:<\w+>|!)?([(\[])\s*["'`]([A-Z][A-Z0-9_]*)["'`]\s*"#);
    call.captures_iter(text).filter_map(move |found| {
        let [reader, bracket, name] = found.extract().1;
        let rest = &text[found.get_match().end()..];
        let is_guarded = || {
            [format!("{name}\" in "), format!("{name}' in "), format!("{name}=(")]
                .iter()
                .any(|guard| text.contains(guard))
        };
        let unset = match (reader, bracket) {
            // A Flask app's settings and assignments are not reads of the environment.
            (_, "[") if reader.contains("config") || regex!(r"^\]\s*=[^=]").is_match(rest) => return None,
            _ if regex!(r"^(,\s*[^\s)c]|[)\]]\s*(or\b|\|\||\?\?|\.unwrap_or))").is_match(rest) => {
                WhenUnset::Default
            }
            ("environ", "[") | ("ENV.fetch", _) if !is_guarded() => WhenUnset::Error,
            _ if regex!(r"^(config|env(\.\w+)?)$|OrThrow$").is_match(reader)
                && !text.starts_with("<?php")
                && reader != "env.get"
                && !is_guarded() =>
            {
                WhenUnset::Error
            }
            _ if regex!(r"^\)\s*(\?[^.]|\.(expect|unwrap|context)\()").is_match(rest)
                && reader.ends_with("::var") =>
            {
                WhenUnset::Error
            }
            _ => WhenUnset::Empty,
        };
        Some((name.to_owned(), unset))
    })
}

/// `process.env.A` and `const { A, B = 1 } = process.env`.
fn properties(text: &str) -> impl Iterator<Item = (String, WhenUnset)> {
    let unset = |default: &str| if default.is_empty() { WhenUnset::Empty } else { WhenUnset::Default };
    let read = regex!(r"(?-u)\benv\.([A-Z][A-Z0-9_]*)\b\s*(\|\||\?\?|)").captures_iter(text);
    let patterns = regex!(r"\{([^{}]*)\}\s*=\s*process\.env[^.\[]").captures_iter(text);
    let unpacked = patterns
        .flat_map(|found| regex!(r"\b([A-Z][A-Z0-9_]*)\b\s*(=|)").captures_iter(found.extract::<1>().1[0]));
    read.chain(unpacked)
        .map(|found| found.extract().1)
        .map(move |[name, default]| (name.to_owned(), unset(default)))
}

/// The fields of pydantic's settings classes.
fn settings_fields(text: &str) -> Vec<(String, WhenUnset)> {
    let class = regex!(r"(?m)^class \w+\([\w.]*Base\w*Settings\):\n((?:(?:[ \t].*)?\n?)*)");
    let field = regex!(r"(?m)^    ([A-Za-z]\w*): ([^=\n]*[^=\n\[( ]) *(=.*|)$");
    let mut fields = Vec::new();
    for body in groups(class, text) {
        let body = regex!(r#"(?s)""".*?"""|'''.*?'''"#).replace_all(&body, "");
        let prefix = groups(regex!(r#"env_prefix\s*=\s*["'](\w*)["']"#), &body).concat();
        for [name, _, default] in field.captures_iter(&body).map(|found| found.extract().1) {
            let is_required = default.is_empty()
                || regex!(r"Field\(\s*(\.\.\.|(validation_)?alias=[^,]*\))").is_match(default);
            let alias = groups(regex!(r#"(?:alias|env)=["'](\w+)["']"#), default).pop();
            let name = alias.unwrap_or_else(|| format!("{prefix}{name}")).to_uppercase();
            fields.push((name, if is_required { WhenUnset::Error } else { WhenUnset::Default }));
        }
    }
    fields
}

/// Go's struct tags, and the fields that clap takes from the environment.
fn tags(text: &str) -> impl Iterator<Item = (String, WhenUnset)> {
    let tag = regex!(r#"(?:env|envconfig|mapstructure):"([A-Z][A-Z0-9_]*)([^`\n]*)`"#);
    let tagged = tag.captures_iter(text).map(|found| found.extract().1).map(|[name, options]| {
        (name.to_owned(), if options.contains("required") { WhenUnset::Error } else { WhenUnset::Empty })
    });
    let field = regex!(r#"#\[(?:arg|clap)\(([^\]]*\benv\b[^\]]*)\)\]\s*(?:pub )?(\w+): (\w+)"#);
    tagged.chain(field.captures_iter(text).map(|found| found.extract().1).map(|[options, field, kind]| {
        let name =
            groups(regex!(r#"env\s*=\s*"(\w+)""#), options).pop().unwrap_or_else(|| field.to_uppercase());
        let has_default = options.contains("default") || ["Option", "bool", "Vec"].contains(&kind);
        (name, if has_default { WhenUnset::Default } else { WhenUnset::Error })
    }))
}
