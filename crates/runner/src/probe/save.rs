//! Adds a request and its response to a test file, as a test.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use regex::regex;
use sandtest_spec::write::{flow, quote};
use sandtest_spec::{Loader, Redactor, Span, clip};
use sandtest_stack::{Plan, Stack};
use serde_json::{Value, json};

use super::expectation::expectation;
use super::{History, ManualRequest};
use crate::{Error, Open, Result, Suite};

/// How many bytes of the request go into the test's name.
const TITLE_BYTES: usize = 100;

/// A test that lacks only its response. It is made before the request is sent, so that a mistake costs nothing.
pub struct TestWriter {
    plan: Plan,
    path: PathBuf,
    title: String,
    /// The lines of each step. The last is the request's.
    steps: Vec<Vec<String>>,
}

/// A test that has been added to its file.
pub struct SavedTest {
    /// Its name.
    pub name: String,
    /// The line on which it starts.
    pub line: usize,
    /// What the user should know about it.
    pub warnings: Vec<String>,
}

impl TestWriter {
    /// Checks that `request` can be added to the file at `path`, which need not exist.
    pub fn new(
        stack: &Stack,
        plan: Plan,
        path: PathBuf,
        request: &ManualRequest,
        open: &Open<'_>,
    ) -> Result<Self> {
        if !path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
            return Err(Error::Usage(format!(
                "{} is no test file; name one such as tests/api.sandtest.yaml",
                path.display()
            )));
        }
        let step = request.step().ok_or_else(|| {
            Error::Usage("a body that is not text cannot be saved; use `file` in a test".into())
        })?;
        let mut steps = request
            .user
            .as_ref()
            .map(|user| History::read(stack).map(|it| it.login(user)))
            .transpose()?
            .unwrap_or_default();
        steps.retain(|earlier| !earlier.starts_with(&step));
        steps.push(step);
        let title = clip(&Redactor::current().text(&request.line()), TITLE_BYTES);
        let writer = Self { plan, path, title, steps };
        writer.new_text(None, open)?;
        Ok(writer)
    }

    /// Writes the test. `body` is `None` unless it came whole, as text.
    pub fn save(&self, status: u16, body: Option<&str>, open: &Open<'_>) -> Result<SavedTest> {
        // These are faults, so the test fails until they are mended.
        let is_fault = status >= 500 || status == 429;
        let (text, mut saved) =
            self.new_text((!is_fault).then(|| expectation(status, body)).as_ref(), open)?;
        let write = || {
            std::fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            std::fs::write(&self.path, text)?;
            self.path.canonicalize()
        };
        let path =
            write().map_err(|source| Error::File { action: "write", path: self.path.clone(), source })?;
        if is_fault {
            saved.warnings.push(format!("the test expects success, not {status}, so it fails for now"));
        }
        if !self.plan.test_files()?.iter().any(|file| file.canonicalize().is_ok_and(|file| file == path)) {
            let globs = self.plan.config.tests.files.join(" or ");
            saved.warnings.push(format!("the file is not in {globs}, so it runs only when it is named"));
        }
        Ok(saved)
    }

    /// The file with the test added, checked by reading it again.
    fn new_text(&self, expect: Option<&Value>, open: &Open<'_>) -> Result<(String, SavedTest)> {
        let old = match open(&self.path).and_then(std::io::read_to_string::<File>) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|source| Error::File { action: "read", path: self.path.clone(), source })?,
        };
        let is_empty = regex!(r"\A\u{feff}?(\s|#.*)*\z").is_match(&old);
        let mut before = if is_empty { json!({}) } else { self.parse(&old)? };
        let tests = before.as_object_mut().and_then(|file| file.shift_remove("tests")).unwrap_or_default();
        let tests = tests.as_array().cloned().unwrap_or_default();
        let title = expect.map_or_else(
            || format!("{} succeeds", self.title),
            |it| format!("{} gives {}", self.title, it["status"]),
        );
        let names =
            (1..).map(|number| if number == 1 { title.clone() } else { format!("{title} ({number})") });
        let name = names
            .take(tests.len() + 1)
            .find(|name| tests.iter().all(|test| test["name"] != *name))
            .unwrap_or(title.clone());

        let mut lines = vec![format!("- name: {}", quote(&name)), "  steps:".to_owned()];
        for step in &self.steps {
            lines.extend(
                step.iter()
                    .enumerate()
                    .map(|(index, line)| format!("    {} {line}", if index == 0 { '-' } else { ' ' })),
            );
        }
        lines.extend(expect.map(|expect| format!("      expect: {}", flow(expect))));
        let (text, line) = insert(&old, &lines);

        let is_only_added = self.parse(&text).is_ok_and(|mut after| {
            let all = after.as_object_mut().and_then(|file| file.shift_remove("tests")).unwrap_or_default();
            after == before
                && all.as_array().and_then(|all| all.split_last()).is_some_and(|(_, rest)| rest == tests)
        });
        if !is_only_added {
            let path = self.path.display();
            return Err(Error::Usage(format!(
                "cannot add to {path}, since its `tests` are not a list of `- ` lines; name another file"
            )));
        }
        Suite::with_text(&self.plan, &self.path, &text, open)?;
        Ok((text, SavedTest { name, line, warnings: Vec::new() }))
    }

    fn parse(&self, text: &str) -> Result<Value> {
        let loader = Loader::new(&self.plan.config.dir, |_: &Path| Ok(text.as_bytes()));
        Ok(loader.yaml(&self.path, &Span::NONE).map_err(sandtest_spec::Diagnostics::from)?.to_json())
    }
}

/// `file` with `test` after its last test, in the file's own indentation and line endings. Also gives its line.
fn insert(file: &str, test: &[String]) -> (String, usize) {
    let ending = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = file.lines().map(str::to_owned).collect();
    let start =
        lines.iter().position(|line| regex!(r"^\u{feff}?tests:").is_match(line)).unwrap_or_else(|| {
            lines.push("tests:".into());
            lines.len() - 1
        }) + 1;
    let length = lines[start..].iter().take_while(|line| !regex!(r"^[^\s#-]").is_match(line)).count();
    let last = lines[start..start + length]
        .iter()
        .rposition(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let first = lines[start..start + length].iter().find_map(|line| regex!(r"^( *)-").captures(line));
    let indent = first.map_or("  ".to_owned(), |found| found[1].to_owned());
    let (at, gap) = (start + last.map_or(0, |last| last + 1), last.map(|_| String::new()));
    let line = at + 1 + usize::from(gap.is_some());
    lines.splice(at..at, gap.into_iter().chain(test.iter().map(|line| format!("{indent}{line}"))));
    (lines.join(ending) + ending, line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_goes_after_the_last_one_in_the_files_own_style() {
        let added = |file| insert(file, &["- name: b".to_owned()]);
        assert_eq!(added(""), ("tests:\n  - name: b\n".into(), 2));
        assert_eq!(
            added("tests:\r\n- name: a\r\n\r\n# Stubs\r\nstubs: []"),
            ("tests:\r\n- name: a\r\n\r\n- name: b\r\n\r\n# Stubs\r\nstubs: []\r\n".into(), 4)
        );
    }
}
