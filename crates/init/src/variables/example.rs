//! The values that a project shows for its variables: in an example of a `.env` file, in Compose or in CI.

use std::path::Path;

use regex::regex;
use sandtest_spec::config::Environment;
use sandtest_spec::{Config, Loader};

use crate::draft::{Guessed, guessed};
use crate::language::App;
use crate::tree;

/// The example beside the app, or else the nearest. Of several, one that is about Postgres wins.
pub(super) fn read(app: &App, doubts: &mut Vec<String>) -> Option<Guessed<Environment>> {
    let is_near =
        |path: &&str| tree::is_env_example(path) && (path.starts_with("../") || tree::depth(path) <= 1);
    let path = app.tree.all_paths().filter(is_near).min_by_key(|path| {
        let is_below = !path.starts_with("../") && tree::depth(path) > 0;
        (is_below, tree::depth(path), !app.tree.text(path).contains("postgres"), path.contains("prod"))
    })?;
    let text = app.tree.text(path).to_owned();
    let loader = Loader::new("/", |_| Ok(text.as_bytes()));
    let values = loader.env_file(Path::new(tree::name(path)), &Config::new("/")).map_err(|errors| {
        let problems = errors.0.iter().map(|error| format!("line {}: {}", error.span.line(), error.message));
        doubts.extend(problems.map(|problem| format!("{} was left out: {problem}", app.show(path))));
    });
    Some(guessed(values.ok()?, app.show(path)))
}

/// Whether the value only stands for one, or needs a shell to expand it.
pub(super) fn is_placeholder(value: &str) -> bool {
    regex!(r"(?i)^$|^-+$|^<.*>$|\{[\w -]+\}|\byour[-_ ]|xxx|change[-_ ]?(me|this)|insecure|\.\.\.|\$[{(]|^\$\w+$|\x00").is_match(value)
}
