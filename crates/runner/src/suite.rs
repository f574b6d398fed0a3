//! The tests that a run is to take: found, loaded, checked and filtered. All of it blocks.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostics, Loader, Test, TestFile};
use sandtest_stack::Plan;

use crate::filter::Filter;
use crate::{Error, Result, TestId};

/// What messages call tests that were given as text.
const INLINE_FILE: &str = "inline.sandtest.yaml";

/// Test files, each with only its chosen tests. There is at least one test.
#[derive(Debug)]
pub struct Suite {
    pub(crate) files: Vec<TestFile>,
    /// Whether the tests are in files, so that a command can repeat one.
    pub(crate) is_stored: bool,
    /// The configuration's `reset`.
    pub(crate) reset: Reset,
}

impl Suite {
    /// The project's tests that any of `filters` picks, or all. Paths start from `cwd`.
    pub fn load(plan: &Plan, cwd: &Path, filters: &[String]) -> Result<Self> {
        Self::load_through(plan, cwd, filters, &|path| File::open(path))
    }

    /// Like [`Self::load`], for a caller that restricts which files may be read.
    pub fn load_through(plan: &Plan, cwd: &Path, filters: &[String], open: &Open<'_>) -> Result<Self> {
        let parsed: Vec<_> = filters.iter().map(|text| Filter::parse(text, cwd)).collect();
        // A mistake in a file that was not asked for need not stop the run.
        let only_files = !parsed.is_empty() && parsed.iter().all(|filter| filter.file().is_some());
        let mut paths = if only_files { Vec::new() } else { plan.test_files()? };
        for named in parsed.iter().filter_map(Filter::file) {
            if !paths.iter().any(|known| real(known) == named) {
                paths.push(named.to_owned());
            }
        }

        let mut files = read(plan, &Loader::new(real(cwd), open), &paths)?;
        if !filters.is_empty() {
            let unused = keep_picked(&mut files, &parsed);
            if let Some(index) = unused {
                let hint =
                    "a filter is a file, a folder, `file:line`, or part of a name; `--list` shows the tests";
                return Err(Error::NoTests(format!("no test matches `{}`\n{hint}", filters[index])));
            }
        }
        Self::new(plan, files, true).ok_or_else(|| {
            let globs = plan.config.tests.files.join(" or ");
            Error::NoTests(format!("there are no tests in {globs} under {}", plan.config.dir.display()))
        })
    }

    /// The tests in `yaml`, read as a test file beside `sandtest.toml`. `open` reads what it includes.
    pub fn inline(plan: &Plan, yaml: &str, open: &Open<'_>) -> Result<Self> {
        let inline = plan.config.dir.join(INLINE_FILE);
        let loader = Loader::new(&plan.config.dir, |path: &Path| -> io::Result<Box<dyn Read + '_>> {
            Ok(if path == inline { Box::new(yaml.as_bytes()) } else { Box::new(open(path)?) })
        });
        let files = read(plan, &loader, std::slice::from_ref(&inline))?;
        Self::new(plan, files, false).ok_or_else(|| Error::NoTests("the YAML holds no tests".to_owned()))
    }

    fn new(plan: &Plan, mut files: Vec<TestFile>, is_stored: bool) -> Option<Self> {
        files.retain(|file| !file.tests.is_empty());
        (!files.is_empty()).then_some(Self { files, is_stored, reset: plan.config.tests.reset })
    }

    /// Each test in the order in which it runs, with the reason why it is skipped, if it is.
    pub fn tests(&self) -> impl Iterator<Item = (TestId, Option<&str>)> {
        self.files
            .iter()
            .flat_map(|file| file.tests.iter().map(|test| (id(file, test), test.skip.as_deref())))
    }
}

/// Opens a file that a test file names.
pub type Open<'a> = dyn Fn(&Path) -> io::Result<File> + Send + Sync + 'a;

pub(crate) fn id(file: &TestFile, test: &Test) -> TestId {
    TestId { name: test.name.clone(), file: file.name.clone(), line: *test.lines.start() }
}

/// Reports the mistakes of all files at once.
fn read(plan: &Plan, loader: &Loader<'_>, paths: &[PathBuf]) -> Result<Vec<TestFile>, Diagnostics> {
    let config = &plan.config;
    let stack_stubs = config.network.stubs.as_ref().map(|path| loader.stubs(path, config)).transpose()?;
    let stack_stubs: Vec<_> = stack_stubs.into_iter().flatten().map(|stub| stub.name).collect();
    let mut errors = Diagnostics::default();
    let files =
        paths.iter().filter_map(|path| errors.keep(loader.test_file(path, config, &stack_stubs))).collect();
    errors.or_ok(files)
}

/// Drops the tests that no filter picks. Returns the first filter that picked none, which is likely a typo.
fn keep_picked(files: &mut [TestFile], filters: &[Filter]) -> Option<usize> {
    let mut used = vec![false; filters.len()];
    for file in files {
        let path = real(&file.path);
        file.tests.retain(|test| {
            let picking = filters
                .iter()
                .zip(&mut used)
                .filter(|(filter, _)| filter.picks(&path, &test.name, &test.lines));
            picking.map(|(_, used)| *used = true).count() > 0
        });
    }
    used.iter().position(|used| !used)
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
