//! The tests of a run: found, loaded, checked and filtered. All of this module does blocking I/O.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostics, Loader};
use sandtest_stack::Plan;

use crate::contract::Contract;
use crate::external::ExternalSuite;
use crate::filter::Filter;
use crate::job::{Item, Job};
use crate::report::counted;
use crate::task::Task;
use crate::{Error, Result, Shard, TestFile, TestId};

/// The file name that messages use for tests that were given as text.
const INLINE_FILE: &str = "inline.sandtest.yaml";

/// The chosen tests, in the order of their files, and then the chosen `[suites]`. There is at least one.
#[derive(Debug)]
pub struct Suite {
    pub(crate) jobs: Vec<Job>,
    /// Whether the tests are in files, so that they may run again.
    pub(crate) is_from_files: bool,
    pub(crate) contract: Option<Contract>,
}

impl Suite {
    /// The project's tests that any of `filters` selects, or all if there are none. Paths are relative to
    /// `cwd`.
    pub fn load(plan: &Plan, cwd: &Path, filters: &[String]) -> Result<Self> {
        Self::load_through(plan, cwd, filters, &|path| File::open(path))
    }

    /// Like [`Self::load`], for a caller that restricts which files may be read.
    pub fn load_through(plan: &Plan, cwd: &Path, filters: &[String], open: &Open<'_>) -> Result<Self> {
        let parsed: Vec<_> = filters.iter().map(|text| Filter::parse(text, cwd)).collect();
        // A mistake in a file that was not asked for need not stop the run.
        let only_files = !parsed.is_empty() && parsed.iter().all(|filter| filter.file().is_some());
        let mut paths = if only_files { Vec::new() } else { plan.test_files()? };
        let mut known: HashSet<_> = paths.iter().chain(&plan.file).map(|path| canonical(path)).collect();
        let named = parsed.iter().filter_map(Filter::file).map(Path::to_owned);
        paths.extend(named.filter(|path| known.insert(path.clone())));

        let loader = Loader::new(canonical(cwd), open);
        let (mut files, contract) = read(plan, &loader, &paths)?;
        let mut suites = ExternalSuite::all(&plan.config, &loader);
        if !filters.is_empty() {
            let unused = keep_selected(&mut files, &mut suites, filters, &parsed);
            if let Some(index) = unused {
                let hint =
                    "a filter is a file, a folder, `file:line`, or part of a name; `--list` shows the tests";
                return Err(Error::NoTests(format!("no test matches `{}`\n{hint}", filters[index])));
            }
        }
        Self::new(plan, files, suites, contract, true).ok_or_else(|| {
            let globs = plan.config.tests.files.join(" or ");
            Error::NoTests(format!("there are no tests in {globs} under {}", plan.config.dir.display()))
        })
    }

    /// The tests in `yaml`, read as a test file beside `sandtest.toml`. `open` reads what it includes.
    pub fn inline(plan: &Plan, yaml: &str, open: &Open<'_>) -> Result<Self> {
        Self::with_text(plan, &plan.config.dir.join(INLINE_FILE), yaml, open)
    }

    /// The tests that a file at `path` would have if it held `yaml`.
    pub(crate) fn with_text(plan: &Plan, path: &Path, yaml: &str, open: &Open<'_>) -> Result<Self> {
        let loader = Loader::new(&plan.config.dir, open).with_text(path, yaml);
        let (files, contract) = read(plan, &loader, &[path.to_owned()])?;
        Self::new(plan, files, Vec::new(), contract, false)
            .ok_or_else(|| Error::NoTests("the YAML holds no tests".to_owned()))
    }

    fn new(
        plan: &Plan,
        files: Vec<TestFile>,
        suites: Vec<ExternalSuite>,
        contract: Option<Contract>,
        is_from_files: bool,
    ) -> Option<Self> {
        let tests = files.into_iter().flat_map(|file| Item::of_file(file, &plan.config));
        let jobs =
            Job::group(tests.chain(suites.into_iter().map(|suite| Item::of_suite(suite, &plan.config))));
        if jobs.is_empty() { None } else { Some(Self { jobs, is_from_files, contract }) }
    }

    /// The tests that have one of `tags`. A tag that no test has is likely a typo.
    pub fn tagged(self, tags: &[String]) -> Result<Self> {
        let has = |item: &Item, tag: &String| matches!(&item.task, Task::Test(file, index) if file.tests[*index].tags.contains(tag));
        if let Some(tag) = tags.iter().find(|tag| !self.items().any(|item| has(item, tag))) {
            return Err(Error::NoTests(format!("no test has the tag `{tag}`")));
        }
        let mut items = Vec::new();
        for job in &self.jobs {
            // The reset that began a job still has to come before what is left of it.
            let mut reset = job.running().next().map(|first| first.reset);
            for item in job.items.iter().filter(|item| tags.iter().any(|tag| has(item, tag))) {
                items.push(Item {
                    reset: reset.take_if(|_| item.runs()).unwrap_or(item.reset),
                    ..item.clone()
                });
            }
        }
        Ok(Self { jobs: Job::group(items), ..self })
    }

    /// The harmless flaws of the OpenAPI document that have shown so far.
    pub fn warnings(&self) -> Vec<String> {
        self.contract
            .as_ref()
            .and_then(Contract::document)
            .map(|document| document.warnings())
            .unwrap_or_default()
    }

    /// One part of the suite. The jobs are assigned round-robin, which needs nothing but the test files, so
    /// every machine makes the same parts.
    pub fn shard(self, Shard { number, count }: Shard) -> Result<Self> {
        let all = self.jobs.len();
        let jobs: Vec<_> = self.jobs.into_iter().skip(number - 1).step_by(count).collect();
        if jobs.is_empty() {
            let most = counted(all, "shard");
            return Err(Error::NoTests(format!("shard {number}/{count} is empty: these tests fill {most}")));
        }
        Ok(Self { jobs, ..self })
    }

    /// Each test in the order of the files, with the reason why it is skipped, if it is.
    pub fn tests(&self) -> impl Iterator<Item = (TestId, Option<&str>)> {
        self.items().map(|item| (item.task.id(), item.task.skip()))
    }

    /// Runs the checks that loading defers: the suites' host variables, and the OpenAPI document's schemas.
    pub fn check(&self) -> Result<(), Diagnostics> {
        let mut errors = Diagnostics::default();
        errors.keep(self.check_variables());
        if let Some(document) = self.contract.as_ref().and_then(Contract::document) {
            errors.keep(document.check_schemas());
        }
        errors.or_ok(())
    }

    pub(crate) fn check_variables(&self) -> Result<(), Diagnostics> {
        self.items().try_for_each(|item| match &item.task {
            Task::Suite(suite) => suite.check(),
            Task::Test(..) => Ok(()),
        })
    }

    /// The reset before each test that is to run.
    pub(crate) fn modes(&self) -> impl Iterator<Item = Reset> {
        self.jobs.iter().flat_map(Job::running).map(|item| item.reset)
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &Item> {
        self.jobs.iter().flat_map(|job| &job.items)
    }
}

/// Opens a file that a test file names.
pub type Open<'a> = dyn Fn(&Path) -> io::Result<File> + Send + Sync + 'a;

/// Reports the mistakes of all files at once.
pub(crate) fn read(
    plan: &Plan,
    loader: &Loader<'_>,
    paths: &[PathBuf],
) -> Result<(Vec<TestFile>, Option<Contract>), Diagnostics> {
    let config = &plan.config;
    let stack_stubs = config.network.stubs.as_ref().map(|path| loader.stubs(path, config)).transpose()?;
    let stack_stubs: Vec<_> = stack_stubs.into_iter().flatten().map(|stub| stub.name).collect();
    let mut errors = Diagnostics::default();
    let files = paths
        .iter()
        .filter_map(|path| errors.keep(TestFile::load(loader, path, config, &stack_stubs)))
        .collect();
    let contract = errors.keep(Contract::load(config, loader)).flatten();
    errors.or_ok((files, contract))
}

/// Drops the tests and suites that no filter selects. Returns the index of the first filter that selected
/// nothing, which is likely a typo.
fn keep_selected(
    files: &mut [TestFile],
    suites: &mut Vec<ExternalSuite>,
    texts: &[String],
    filters: &[Filter],
) -> Option<usize> {
    let mut used = vec![false; filters.len()];
    // A shell's `*` can give a filter for each of thousands of files.
    let mut by_file = HashMap::<_, Vec<_>>::new();
    for (index, filter) in filters.iter().enumerate() {
        by_file.entry(filter.file()).or_default().push(index);
    }
    let mut is_selected = |path: &Path, name: &str, lines: &RangeInclusive<usize>| {
        let candidates = [None, Some(path)].into_iter().filter_map(|file| by_file.get(&file)).flatten();
        let mut matched = false;
        for &index in candidates {
            if filters[index].matches(path, name, lines) {
                used[index] = true;
                matched = true;
            }
        }
        matched
    };
    for file in files {
        let path = canonical(&file.path);
        file.tests.retain(|test| test.own_lines().iter().any(|lines| is_selected(&path, &test.name, lines)));
    }
    let whole: Vec<_> =
        suites.iter().map(|it| is_selected(&canonical(&it.path), &it.id.name, &it.lines)).collect();
    let mut whole = whole.into_iter();
    suites.retain_mut(|suite| {
        let is_whole = whole.next() == Some(true);
        for (text, used) in texts.iter().zip(&mut used) {
            let case = Filter::case_of(text, &suite.id.name);
            *used |= case.is_some();
            if !is_whole {
                suite.cases.extend(case.map(str::to_owned));
            }
        }
        is_whole || !suite.cases.is_empty()
    });
    used.iter().position(|used| !used)
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
