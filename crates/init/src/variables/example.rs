//! The project's example of a `.env` file.

use std::path::Path;

use regex::regex;
use sandtest_spec::config::Environment;
use sandtest_spec::{Config, Loader};

use crate::language::App;
use crate::tree::{self, ENV_EXAMPLES};

#[derive(Default)]
pub(crate) struct Example {
    /// The file, as the user would name it.
    pub path: String,
    pub values: Environment,
}

impl Example {
    /// The example beside the app or above it. Of several, one that is about Postgres wins.
    pub fn find(app: &App, doubts: &mut Vec<String>) -> Self {
        let usual = ENV_EXAMPLES.iter().filter_map(|name| app.tree.nearest(name));
        let variants =
            app.tree.paths().into_iter().filter(|path| tree::depth(path) == 0 && tree::is_env_example(path));
        let best = usual
            .chain(variants)
            .min_by_key(|path| (tree::depth(path), !app.tree.text(path).contains("postgres")));
        let Some(path) = best else { return Self::default() };
        let text = app.tree.text(path).to_owned();
        let loader = Loader::new("/", |_| Ok(text.as_bytes()));
        let values =
            loader.env_file(Path::new(tree::name(path)), &Config::new("/")).unwrap_or_else(|errors| {
                let problems =
                    errors.0.iter().map(|error| format!("line {}: {}", error.span.line(), error.message));
                doubts.extend(problems.map(|problem| format!("{} was left out: {problem}", app.show(path))));
                Environment::new()
            });
        Self { path: app.show(path), values }
    }

    /// The value of `name`, unless it is a placeholder or needs a shell to expand it.
    pub fn value(&self, name: &str) -> Option<&str> {
        let placeholder =
            regex!(r"(?i)^$|<.*>|\{[\w -]+\}|\byour[-_ ]|xxx|change[-_ ]?(me|this)|\.\.\.|\$\{|^\$\w+$");
        self.values.get(name).map(String::as_str).filter(|value| !placeholder.is_match(value))
    }
}
