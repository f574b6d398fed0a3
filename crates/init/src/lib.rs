//! `sandtest init`: a project's configuration and first tests, guessed from its files and tried on its app.
//!
//! The files are read into memory once. Plain functions then make a draft of them, in which each choice has its
//! reason. The stack is started, and the draft is mended after each failure, until a request succeeds. Nothing is
//! written that `sandtest check` would refuse, and none of the user's files is ever replaced.

mod config;
mod database;
mod declared;
mod draft;
mod files;
mod first_tests;
mod guess;
mod language;
mod libraries;
mod manifests;
mod mend;
mod report;
mod resource;
mod routes;
mod servers;
#[cfg(test)]
mod tests;
mod tree;
mod trial;
mod variables;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use regex::regex;
use sandtest_spec::config::FILE_NAME;
use sandtest_spec::openapi::Document;
use sandtest_spec::{Config, Loader, Span};
use sandtest_stack::Plan;
use sandtest_store::{Progress, Store};

use self::draft::{Draft, Server, guessed};
use self::files::Files;
use self::first_tests::{from_openapi, smoke};
use self::guess::Evidence;
use self::mend::{Failure, Mender};
pub use self::report::{Guess, Summary};
use self::routes::{Routes, is_health_check};
use self::tree::Tree;
use self::trial::{Findings, Reach, Search};

const SMOKE_TESTS: &str = "tests/smoke.sandtest.yaml";
const OPENAPI_TESTS: &str = "tests/openapi.sandtest.yaml";
/// How often the configuration is changed after a failed start.
const MAX_FIXES: usize = 12;

/// Why `init` stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The folder cannot be a project, or the configuration that it has is wrong.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
    /// The project is neither an app nor a schema. It has the warnings about files that could not be read.
    #[error(
        "no app was found, so nothing was written{}\n`init` looked up to three folders down for a web framework or a start \
         command in: {}. It also looked for a folder of SQL migrations.\nRun it in the app's folder, or write {FILE_NAME} by hand.",
        String::from_iter(.0.iter().map(|doubt| format!("\n{doubt}"))),
        language::manifests()
    )]
    NoApp(Vec<String>),
    /// The app did not start, or gave no successful response. The files stay.
    #[error("{0}\nChange {FILE_NAME} to cure that, and run `sandtest init` again.")]
    AppFailed(String),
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

/// An `init` under way.
pub struct Init {
    files: Files,
    plan: Plan,
    draft: Draft,
    evidence: Option<Evidence>,
    /// The project's OpenAPI file.
    document: Option<(String, Document)>,
    /// Whether the project has no tests but those that `init` writes first.
    wants_tests: bool,
}

impl Init {
    /// Looks at `dir`, and writes the configuration and the smoke tests if it has none. It blocks.
    pub fn begin(dir: &Path, store: &Store) -> Result<Self, Error> {
        let dir = Plan::bare(dir)?.config.dir;
        let root = Plan::new(Config::new(&dir)).root(store)?.unwrap_or(dir.clone());
        let tree = Tree::read(&dir, &root);
        let (mut draft, evidence) = guess::draft(&tree, &|server, path| check_sql(&dir, server, path, store));

        let mut files = Files { dir: dir.clone(), summary: Summary::default() };
        let plan = if !files.is_own(FILE_NAME) {
            files.summary.kept.push(FILE_NAME.into());
            draft.doubts.clear();
            Plan::require(&dir)?
        } else if evidence.is_none() && draft.servers.is_empty() {
            return Err(Error::NoApp(draft.doubts));
        } else {
            files.summary.guesses = report::guesses(&draft);
            files.write_config(&draft, store)?
        };

        let tests = plan.test_files()?;
        let shown = |path: &PathBuf| path.strip_prefix(&dir).unwrap_or(path).display().to_string();
        files.summary.kept.extend(tests.iter().map(shown));
        let wants_tests = tests.iter().all(|path| *path == dir.join(SMOKE_TESTS));
        let mut init = Self { files, plan, draft, evidence, document: None, wants_tests };
        if wants_tests {
            init.document = init.read_document(&tree);
            // They are written before the first start, so that no set-up step sees the folder appear later.
            let has_tables = init.plan.config.resources().any(|it| !it.migrations.is_empty())
                || init.draft.database().is_some_and(|database| database.app_migrates_itself);
            let tests = smoke::untried(&init.plan.config, &init.routes(), has_tables, init.has_sqlite());
            init.files.write_tests(SMOKE_TESTS, tests, &init.plan)?;
        }
        Ok(init)
    }

    /// What has been done so far.
    pub fn summary(&self) -> &Summary {
        &self.files.summary
    }

    /// Starts the stack, mends the configuration until a request succeeds, and writes tests for what the app did.
    /// Each change is passed to `on_fix`.
    pub async fn try_app(
        &mut self,
        store: &Store,
        progress: &Progress,
        on_fix: impl Fn(&Guess),
    ) -> Result<(), Error> {
        let findings = self.run_rounds(store, progress, on_fix).await;
        self.files.summary.doubts.append(&mut self.draft.doubts);
        let mut findings = findings?;
        let config = &self.plan.config;
        if findings.successes.is_empty() && (config.default_service().is_some() || self.evidence.is_some()) {
            return Err(Error::AppFailed(
                findings.doubts.pop().unwrap_or("the stack has no service with a port".into()),
            ));
        }
        let (has_sqlite, summary) = (self.has_sqlite(), &mut self.files.summary);
        summary.doubts.append(&mut findings.doubts);
        summary.responded = findings.successes.first().map(|success| format!("GET {}", success.path));
        let reach = findings.reach.filter(|_| summary.responded.is_some());
        summary.database_reached = reach.map(|reach| reach != Reach::Unreached);
        if self.wants_tests {
            self.files.write_tests(SMOKE_TESTS, smoke::tried(config, &findings, has_sqlite), &self.plan)?;
            let operations = findings.operations.filter(|(_, trials)| !trials.is_empty());
            let tests = operations.map(|(place, trials)| from_openapi::render(&place, &trials));
            self.files.write_tests(OPENAPI_TESTS, tests, &self.plan)?;
        }
        if reach == Some(Reach::Unreached) && has_sqlite {
            let problem = "the app responds, but never connected to the stack's database, so it has probably fallen back to SQLite";
            return Err(Error::AppFailed(problem.into()));
        }
        Ok(())
    }

    /// Writes the tests that the project's OpenAPI file allows without the running app.
    pub fn skip_start(&mut self) -> Result<(), Error> {
        self.files.summary.doubts.append(&mut self.draft.doubts);
        if let Some((file, document)) = &self.document {
            let tests = from_openapi::render(file, &from_openapi::untried(document));
            self.files.write_tests(OPENAPI_TESTS, Some(tests), &self.plan)?;
        } else if self.wants_tests && !self.routes().documents.is_empty() {
            let advice =
                "for tests from the app's OpenAPI document, run `sandtest init` without `--no-start`";
            self.files.summary.doubts.push(advice.into());
        }
        Ok(())
    }

    /// Fails if nothing was written.
    pub fn finish(self) -> Result<Summary, Error> {
        let summary = self.files.summary;
        if summary.written.is_empty() { Err(Error::NothingToWrite(summary.kept)) } else { Ok(summary) }
    }

    async fn run_rounds(
        &mut self,
        store: &Store,
        progress: &Progress,
        on_fix: impl Fn(&Guess),
    ) -> Result<Findings, Error> {
        let can_mend = self.files.is_own(FILE_NAME) && self.draft.web().is_some();
        let Some(evidence) = self.evidence.take_if(|_| can_mend) else {
            let findings = self.confirm(&self.routes(), Vec::new(), store, progress).await;
            return findings.map_err(|failure| Error::AppFailed(failure.message));
        };
        let mut mender = Mender::new(&evidence);
        let outcome = loop {
            let failure = match self.round(&evidence.routes, store, progress).await? {
                Ok(findings) => break Ok(findings),
                Err(failure) if self.files.summary.fixes.len() == MAX_FIXES => break Err(failure),
                Err(failure) => failure,
            };
            let fix = mender.mend(&mut self.draft, failure);
            self.plan = self.files.write_config(&self.draft, store)?;
            match fix {
                Ok(fix) => {
                    on_fix(&fix);
                    self.files.summary.fixes.push(fix);
                }
                Err(failure) => break Err(failure),
            }
        };
        let is_python = evidence.app.is_python();
        self.evidence = Some(evidence);
        let findings = outcome.map_err(|failure| Error::AppFailed(failure.message))?;
        if is_python && !findings.successes.is_empty() {
            self.try_preload(&findings, store, progress).await?;
        }
        Ok(findings)
    }

    async fn try_preload(
        &mut self,
        findings: &Findings,
        store: &Store,
        progress: &Progress,
    ) -> Result<(), Error> {
        let Some(web) = self.draft.web_mut().filter(|web| web.value.image.is_none()) else { return Ok(()) };
        let trial = trial::preload::responds_the_same(
            &self.plan,
            &web.value.name,
            &findings.successes,
            store,
            progress,
        );
        match trial.await {
            Ok(true) => {
                web.value.preload = true;
                self.plan = self.files.write_config(&self.draft, store)?;
            }
            Ok(false) => {}
            Err(error) => self.draft.doubts.push(format!("`preload` was left off: {}", first_line(error))),
        }
        Ok(())
    }

    /// Finds out how the app starts, and then starts it as the configuration says.
    async fn round(
        &mut self,
        routes: &Routes,
        store: &Store,
        progress: &Progress,
    ) -> Result<Result<Findings, Failure>, Error> {
        let found = match trial::explore(self.plan.clone(), &self.draft, routes, store, progress).await {
            Ok(found) => found,
            Err(failure) => return Ok(Err(failure)),
        };
        let paths: Vec<_> = found.successes.iter().map(|success| success.path.clone()).collect();
        let makes_own_tables = self.draft.database().is_some_and(|it| it.migrations.value.is_none());
        if let Some(web) = self.draft.web_mut() {
            let is_check = |path: &&String| is_health_check(path) || routes.health.as_ref() == Some(path);
            // Any path that responds says more than an open port does. An app may listen before it has its tables.
            let plain = found.successes.iter().filter(|success| !success.is_redirected);
            let plain = plain.min_by_key(|it| makes_own_tables && !it.runs_queries).map(|it| &it.path);
            (web.value.ready, web.value.is_slow) =
                (paths.iter().find(is_check).or(plain).cloned(), found.is_slow);
        }
        self.plan = self.files.write_config(&self.draft, store)?;
        Ok(self.confirm(routes, paths, store, progress).await)
    }

    async fn confirm(
        &self,
        routes: &Routes,
        paths: Vec<String>,
        store: &Store,
        progress: &Progress,
    ) -> Result<Findings, Failure> {
        let search =
            Search { routes, paths, document: self.document.as_ref(), wants_tests: self.wants_tests };
        trial::run(&self.plan, search, store, progress)
            .await
            .map_err(|error| trial::failed_start(&error, &self.draft))
    }

    fn routes(&self) -> Routes {
        self.evidence.as_ref().map(|evidence| evidence.routes.clone()).unwrap_or_default()
    }

    fn has_sqlite(&self) -> bool {
        self.evidence.as_ref().is_some_and(|evidence| evidence.app.find(regex!("(?i)sqlite")).is_some())
    }

    /// The app's own OpenAPI file. A file deeper in the tree is more likely some other service's.
    fn read_document(&mut self, tree: &Tree) -> Option<(String, Document)> {
        self.plan.config.default_service()?;
        let named = regex!(r"(?i)^([^/]+/){0,2}[^/]*(openapi|swagger)[^/]*\.(json|ya?ml)$");
        let is_own =
            |path: &&str| tree::strip_folder(path, &self.draft.folder).is_some_and(|own| named.is_match(own));
        let file = tree.paths().into_iter().find(is_own)?;
        let document =
            Loader::new(&self.plan.config.dir, |path| File::open(path)).openapi(Path::new(file), &Span::NONE);
        let doubts = &mut self.files.summary.doubts;
        let document =
            document.map_err(|errors| doubts.push(format!("{file} was left out: {}", first_line(errors))));
        Some((file.to_owned(), document.ok()?))
    }
}

/// Checks that `path` could be the `migrations` of `server`.
fn check_sql(dir: &Path, server: &Server, path: &str, store: &Store) -> Result<(), String> {
    let migrations = guessed(Some(draft::Sql::Files(path.into())), "");
    let alone = Draft {
        servers: vec![guessed(Server { migrations, version: None, ..server.clone() }, "")],
        ..Draft::default()
    };
    let text = config::render(&alone);
    let config =
        Loader::new(dir, |_| Ok(text.as_bytes())).config(Path::new(FILE_NAME)).map_err(first_line)?;
    Plan::new(config).check(store).map_err(first_line)
}

fn first_line(error: impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}
