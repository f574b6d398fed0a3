//! Annotations, which GitHub Actions shows on a run's page and beside the lines of a pull request.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandtest_spec::escape_controls;

use super::{FailureText, Report};
use crate::{Event, Failure, Outcome, TestId, TestResult};
use sandtest_spec::clip;

/// GitHub's limits: how many errors or warnings it shows for one step, and how many bytes of a message.
const MAX_ANNOTATIONS: usize = 10;
const MESSAGE_BYTES: usize = 4000;

/// Writes workflow commands when the run ends.
pub struct Annotations<W> {
    output: W,
    /// Paths in events are relative to `cwd`, and paths in annotations to `workspace`.
    cwd: PathBuf,
    workspace: PathBuf,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl<W> Annotations<W> {
    /// A report for a run in `cwd`, if this process is a step of GitHub Actions.
    pub fn in_actions(output: W, cwd: &Path) -> Option<Self> {
        if std::env::var_os("GITHUB_ACTIONS")? != "true" {
            return None;
        }
        let workspace = std::env::var_os("GITHUB_WORKSPACE").map_or_else(|| cwd.to_owned(), PathBuf::from);
        let [cwd, workspace] =
            [cwd, &workspace].map(|path| path.canonicalize().unwrap_or_else(|_| path.into()));
        Some(Self { output, cwd, workspace, errors: Vec::new(), warnings: Vec::new() })
    }

    /// The annotation for a failure. It points at the first problem, or at the test if the problem's file is
    /// not in the checkout.
    fn failure(&self, test: &TestId, failure: &Failure) -> String {
        let first = failure.problems.first().and_then(|problem| self.place(&problem.file, problem.line));
        let place = first.or_else(|| self.place(&test.file, test.line)).unwrap_or_default();
        let text = FailureText(failure).plain();
        format!("::error {place}title={}::{}", property(&test.name), message(&text))
    }

    fn place(&self, file: &str, line: usize) -> Option<String> {
        let path = self.cwd.join(file).canonicalize().ok().filter(|path| path.is_file())?;
        Some(format!("file={},line={line},", property(path.strip_prefix(&self.workspace).ok()?.to_str()?)))
    }
}

impl<W: Write + Send> Report for Annotations<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestFinished(TestResult { test, outcome: Outcome::Failed(failure), .. })
                if self.errors.len() < MAX_ANNOTATIONS =>
            {
                self.errors.push(self.failure(test, failure));
            }
            // The error that stopped the run goes first, so that GitHub's limit does not hide it.
            Event::Error { message: text } => {
                self.errors.insert(0, format!("::error title=sandtest::{}", message(text)));
            }
            Event::Warning { message: text } if self.warnings.len() < MAX_ANNOTATIONS => {
                self.warnings.push(format!("::warning title=sandtest::{}", message(text)));
            }
            Event::Unanswered(call) if self.warnings.len() < MAX_ANNOTATIONS => {
                let text = format!("An outbound call got no response: {}", call.summary);
                self.warnings.push(format!("::warning title=sandtest::{}", message(&text)));
            }
            Event::Summary(_) => {
                for command in self.errors.drain(..).chain(self.warnings.drain(..)) {
                    writeln!(self.output, "{command}")?;
                }
                self.output.flush()?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn message(text: &str) -> String {
    clip(&escape_controls(text.trim()), MESSAGE_BYTES).replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    message(text).replace(':', "%3A").replace(',', "%2C")
}
