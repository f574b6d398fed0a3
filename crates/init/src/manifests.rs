//! Finds the manifests that cannot be parsed, which the guesses treat as empty.

use sandtest_spec::parse_json;

use crate::tree::{self, Tree};

/// A line for each broken manifest, with its path and its problem.
pub(crate) fn broken(tree: &Tree) -> impl Iterator<Item = String> {
    tree.paths()
        .into_iter()
        .filter_map(|path| Some(format!("{path}: {}", problem(tree::name(path), tree.text(path))?)))
}

fn problem(name: &str, text: &str) -> Option<String> {
    match name {
        "Cargo.toml" | "Procfile" | "go.mod" | "package.json" | "pyproject.toml" | "requirements.txt"
            if text.contains('\0') =>
        {
            sandtest_spec::decode_text(text.as_bytes()).err().map(|invalid| invalid.to_string())
        }
        "Cargo.toml" | "pyproject.toml" => text.parse::<toml::Table>().err().map(|error| {
            let line = text
                .bytes()
                .take(error.span().unwrap_or_default().start)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1;
            format!("line {line}: not valid TOML: {}", error.message().trim_end())
        }),
        "package.json" => parse_json(text.as_bytes()).err().map(|error| format!("not valid JSON: {error}")),
        _ => None,
    }
}
