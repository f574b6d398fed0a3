//! `sandtest init`: a project's configuration and first tests, guessed from its files.
//!
//! The files are read into memory once. Plain functions then make a draft of them, in which each choice
//! has its reason, and render that as TOML and YAML. Nothing is written that `sandtest check` would refuse,
//! and no file is ever replaced.

mod config;
mod database;
mod draft;
mod first_tests;
mod guess;
mod language;
mod manifests;
mod procfile;
#[cfg(test)]
mod tests;
mod tree;
mod trial;
mod variables;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use regex::regex;
use sandtest_runner::TestFile;
use sandtest_spec::config::{FILE_NAME, Postgres, SqlSource};
use sandtest_spec::{Config, Loader, Span};
use sandtest_stack::Plan;
use sandtest_store::{Progress, Store};
use serde::Serialize;

use self::draft::Draft;
pub use self::draft::Guess;
use self::first_tests::{from_openapi, smoke};
use self::tree::Tree;

const SMOKE_TESTS: &str = "tests/smoke.sandtest.yaml";
const OPENAPI_TESTS: &str = "tests/openapi.sandtest.yaml";

/// Why `init` stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The folder cannot be a project, or the configuration that it has is wrong.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
    /// Every file that `init` could write exists already.
    #[error("nothing was written, since `init` never overwrites and the project has {}", .0.join(", "))]
    NothingToWrite(Vec<String>),
    /// A file could not be made.
    #[error("cannot write {file}: {source}")]
    Write {
        /// The file's path.
        file: &'static str,
        /// The cause.
        source: io::Error,
    },
}

/// What `init` did.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// What is in the configuration, and why. Empty if the project had one.
    pub guesses: Vec<Guess>,
    /// The files that it made.
    pub written: Vec<String>,
    /// The configuration and test files that were there.
    pub kept: Vec<String>,
    /// Warnings for the user.
    pub doubts: Vec<String>,
}

/// An `init` under way.
pub struct Init {
    plan: Plan,
    draft: Draft,
    /// The project's file with an OpenAPI document.
    document: Option<String>,
    /// Whether tests from an OpenAPI document are still to be written.
    wants_openapi: bool,
    start_failure: Option<sandtest_stack::Error>,
    summary: Summary,
}

impl Init {
    /// Looks at `dir`, and writes the configuration and the smoke tests if it has none. It blocks.
    pub fn begin(dir: &Path, store: &Store) -> Result<Self, Error> {
        let dir = Plan::bare(dir)?.config.dir;
        let root = Plan::new(Config::new(&dir)).root(store)?.unwrap_or(dir.clone());
        let tree = Tree::read(&dir, &root);
        let mut draft = guess::draft(&tree, &|path| check_sql(&dir, path, store));

        let mut summary = Summary::default();
        if dir.join(FILE_NAME).symlink_metadata().is_ok() {
            summary.kept.push(FILE_NAME.into());
        } else {
            let text = config::render(&draft);
            let config = Loader::new(&dir, |_| Ok(text.as_bytes())).config(Path::new(FILE_NAME));
            Plan::new(config.map_err(sandtest_stack::Error::from)?).check(store)?;
            summary.write(&dir, FILE_NAME, &text)?;
            (summary.guesses, summary.doubts) = (draft.guesses(), std::mem::take(&mut draft.doubts));
        }

        let plan = Plan::require(&dir)?;
        let tests = plan.test_files()?;
        let shown = |path: &PathBuf| path.strip_prefix(&dir).unwrap_or(path).display().to_string();
        summary.kept.extend(tests.iter().map(shown));
        let is_new = tests.iter().all(|path| *path == dir.join(SMOKE_TESTS));
        let wants_openapi = is_new && plan.config.default_service().is_some();
        let document = document(&tree, &draft.folder);
        let mut init = Self { plan, draft, document, wants_openapi, start_failure: None, summary };
        if tests.is_empty() {
            init.write_tests(SMOKE_TESTS, smoke::render(&init.plan.config, &init.draft))?;
        }
        Ok(init)
    }

    /// What has been done so far.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// If the app makes its OpenAPI document as it runs, starts it, tries each operation and writes tests
    /// that expect the responses. An app that does not start is reported at the [finish](Self::finish).
    pub async fn probe_app(&mut self, store: &Store, progress: &Progress) -> Result<(), Error> {
        if !self.wants_openapi || self.draft.documents.is_empty() {
            return Ok(());
        }
        let places = std::mem::take(&mut self.draft.documents);
        match trial::run(self.plan.clone(), &places, store, progress).await {
            Ok(Ok((place, trials))) => {
                self.wants_openapi = false;
                self.write_tests(OPENAPI_TESTS, Some(from_openapi::render(&place, &trials)))?;
            }
            Ok(Err(problem)) => self.summary.doubts.push(problem),
            Err(error) => self.start_failure = Some(error),
        }
        Ok(())
    }

    /// Writes tests from the project's OpenAPI file, unless the app itself gave some.
    pub fn finish(mut self) -> Result<Summary, Error> {
        if self.wants_openapi
            && let Some(file) = self.document.take()
        {
            let loader = Loader::new(&self.plan.config.dir, |path| File::open(path));
            match loader.openapi(Path::new(&file), &Span::NONE) {
                Ok(document) => {
                    let text = from_openapi::render(&file, &from_openapi::untried(&document));
                    self.write_tests(OPENAPI_TESTS, Some(text))?;
                }
                Err(errors) => {
                    self.summary.doubts.push(format!("{file} was left out: {}", first_line(errors)))
                }
            }
        } else if self.wants_openapi && !self.draft.documents.is_empty() {
            let advice =
                "for tests from the app's OpenAPI document, run `sandtest init` without `--no-start`";
            self.summary.doubts.push(advice.into());
        }
        match (self.start_failure, self.summary.written.is_empty()) {
            (Some(error), true) => return Err(error.into()),
            (None, true) => return Err(Error::NothingToWrite(self.summary.kept)),
            (Some(error), false) => self.summary.doubts.push(format!(
                "the app did not start, or did not stay up; mend {FILE_NAME}, and run `sandtest init` again for tests from its \
                 OpenAPI document\n{error}"
            )),
            (None, false) => {}
        }
        Ok(self.summary)
    }

    fn write_tests(&mut self, file: &'static str, text: Option<String>) -> Result<(), Error> {
        let (Some(text), config) = (text, &self.plan.config) else { return Ok(()) };
        if config.dir.join(file).symlink_metadata().is_ok() {
            return Ok(());
        }
        let read =
            TestFile::load(&Loader::new(&config.dir, |_| Ok(text.as_bytes())), Path::new(file), config, &[]);
        if let Err(errors) = read {
            self.summary.doubts.push(format!("{file} was not written: {}", first_line(errors)));
            return Ok(());
        }
        self.summary.write(&config.dir, file, &text)?;
        if !self.plan.test_files()?.contains(&config.dir.join(file)) {
            self.summary.doubts.push(format!("`files` under `[tests]` does not cover {file}: add it there"));
        }
        Ok(())
    }
}

impl Summary {
    /// Creates a file that does not exist yet. The write is atomic, because the next `init` would keep a
    /// partial file.
    fn write(&mut self, dir: &Path, file: &'static str, text: &str) -> Result<(), Error> {
        let path = dir.join(file);
        if path.symlink_metadata().is_ok() {
            return Err(Error::Write { file, source: io::ErrorKind::AlreadyExists.into() });
        }
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| sandtest_store::replace_file(&path, text))
            .map_err(|source| Error::Write { file, source })?;
        self.written.push(file.into());
        Ok(())
    }
}

/// Checks that `path` could be a configuration's `migrations`.
fn check_sql(dir: &Path, path: &str, store: &Store) -> Result<(), String> {
    let postgres = Postgres { migrations: vec![SqlSource::Files(path.into())], ..Postgres::default() };
    let mut config = Config::new(dir);
    config.postgres = Some(postgres);
    Plan::new(config).check(store).map_err(first_line)
}

/// The app's own OpenAPI file. A file deeper in the tree is more likely some other service's.
fn document(tree: &Tree, folder: &str) -> Option<String> {
    let named = regex!(r"(?i)^([^/]+/){0,2}[^/]*(openapi|swagger)[^/]*\.(json|ya?ml)$");
    let mut paths = tree.paths().into_iter();
    paths
        .find(|path| tree::strip_folder(path, folder).is_some_and(|own| named.is_match(own)))
        .map(str::to_owned)
}

fn first_line(error: impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}
