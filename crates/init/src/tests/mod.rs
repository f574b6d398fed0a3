//! Guesses about small projects that exist only in memory.

mod database;
mod declared;
mod languages;
mod manifests;
mod mend;
mod node;
mod other_languages;
mod text;
mod variables;

use std::path::Path;

use sandtest_spec::config::{Run, SqlSource};
use sandtest_spec::{Config, Loader};

use crate::draft::Draft;
use crate::guess::Evidence;
use crate::tree::Tree;
use crate::{config, guess};

type Files<'a> = &'a [(&'a str, &'a str)];

const FASTAPI: (&str, &str) = ("main.py", "app = FastAPI()\n");

/// A guess, and its configuration as sandtest reads it back.
struct GuessResult {
    draft: Draft,
    evidence: Option<Evidence>,
    text: String,
    config: Config,
}

/// SQL under a folder called `refused` is refused.
#[track_caller]
fn guess(files: Files<'_>) -> GuessResult {
    let check_sql =
        |_: &_, path: &str| if path.contains("refused") { Err("it is wrong".into()) } else { Ok(()) };
    let (draft, evidence) = guess::draft(&Tree::of(files), &check_sql);
    let (text, config) = read_back(&draft);
    GuessResult { draft, evidence, text, config }
}

#[track_caller]
fn read_back(draft: &Draft) -> (String, Config) {
    let text = config::render(draft);
    let config = Loader::new("/p", |_| Ok(text.as_bytes())).config(Path::new("sandtest.toml"));
    let config = config.and_then(|config| config.check_variables(&|_| None).map(|()| config));
    let config = config.unwrap_or_else(|errors| panic!("{errors}\n{text}"));
    (text, config)
}

impl GuessResult {
    fn routes(&self) -> &crate::routes::Routes {
        &self.evidence.as_ref().unwrap().routes
    }

    fn resources(&self) -> Vec<&str> {
        self.config.resources().map(|resource| resource.name).collect()
    }

    #[track_caller]
    fn has(&self, lines: &str) {
        assert!(self.text.contains(lines), "{}", self.text);
    }

    fn start(&self) -> String {
        script(self.config.services["web"].run.as_ref().unwrap())
    }

    fn port(&self) -> u16 {
        self.config.services["web"].port.unwrap()
    }

    fn setup(&self) -> Vec<String> {
        self.config.setup.iter().map(|step| script(&step.run)).collect()
    }

    /// The path or command of the migrations, or an empty string.
    fn migrations(&self) -> String {
        let item = |source: &SqlSource| match source {
            SqlSource::Files(path) => path.clone(),
            SqlSource::Command(step) => script(&step.run),
        };
        self.config.resources().flat_map(|resource| resource.migrations).map(item).collect()
    }

    /// `[env]` as `NAME=VALUE` with the stack's variables put in, but for those that only serve the tools.
    fn env(&self) -> Vec<String> {
        let mut base = self.config.variables();
        base.extend(["PATH", "HOME"].map(|name| (name.into(), String::new())));
        let all = self.config.environment(base, &Default::default(), &|_| None).unwrap();
        let names = self
            .config
            .env
            .names()
            .filter(|name| !["PATH", "NPM_CONFIG_UPDATE_NOTIFIER", "GEM_HOME"].contains(name));
        names.map(|name| format!("{name}={}", all[name])).collect()
    }

    #[track_caller]
    fn doubts(&self, words: &str) {
        assert!(self.draft.doubts.iter().any(|doubt| doubt.contains(words)), "{:?}", self.draft.doubts);
    }
}

fn script(run: &Run) -> String {
    run.argv().pop().unwrap()
}
