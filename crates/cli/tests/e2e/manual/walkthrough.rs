//! Follows the tutorial and each guide from top to bottom, in a fresh copy of `examples/notes`.
//!
//! - A block whose first line is `# PATH` is written to that file, and `# Add to PATH` is appended to it.
//! - A `diff` block with such a line replaces its `-` line with its `+` line.
//! - Each command must print the lines that a `console` block shows under it. `…` stands for omitted lines.
//! - A command must exit with 1 if those lines show a failed test, and otherwise with 0.

use std::fs;

use regex::Regex;

use super::Page;
use super::commands::{commands, tested_by};
use crate::support::{Project, Run, Tester};

struct Walkthrough {
    notes: Project,
    failures_shown: usize,
}

impl Walkthrough {
    fn new() -> Self {
        let notes = Project::example(Tester::Caller, "notes");
        fs::create_dir(notes.beside("bin")).unwrap();
        std::os::unix::fs::symlink(Tester::Caller.binary(notes.path()), notes.beside("bin/sandtest"))
            .unwrap();
        Self { notes, failures_shown: 0 }
    }

    fn follow(&mut self, language: &str, block: &str) {
        if language == "console" {
            let block = format!("\n{block}");
            for part in block.split("\n$ ").skip(1) {
                let (line, shown) = part.split_once('\n').unwrap_or((part, ""));
                self.run(line, shown);
            }
        } else if let Some(rest) = block.strip_prefix("# ")
            && language != "sh"
        {
            self.change_file(language, rest.lines().next().unwrap(), block);
        } else {
            for line in commands(language, block) {
                self.run(&line, "");
            }
        }
    }

    fn change_file(&self, language: &str, heading: &str, block: &str) {
        if language == "diff" {
            let marked = |sign: char| block.lines().find_map(|line| line.strip_prefix(sign)).unwrap();
            self.notes.edit(heading, marked('-'), marked('+'));
        } else if let Some(file) = heading.strip_prefix("Add to ") {
            self.notes.write(file, format!("{}\n{block}", self.notes.read(file)));
        } else {
            self.notes.write(heading, block);
        }
    }

    fn run(&mut self, line: &str, shown: &str) {
        // Every command already starts in the copy of the example.
        if line == "cd examples/notes" || tested_by(line).is_some() {
            return;
        }
        let path = format!("{}:{}", self.notes.beside("bin").display(), std::env::var("PATH").unwrap());
        let script = format!("PATH=$1; exec {line}");
        let outcome = self.notes.program("sh").args(["-c", &script, "sh", &path]).run();
        let printed = format!("{}\n{}", outcome.stdout, outcome.stderr);
        let shows_failure = shown.contains("FAIL ");
        assert_eq!(outcome.code, i32::from(shows_failure), "{line}\n{printed}");
        self.failures_shown += usize::from(shows_failure);

        let printed_lines = stable_lines(&printed);
        for expected in stable_lines(shown) {
            assert!(printed_lines.contains(&expected), "`{line}` did not print `{expected}`:\n{printed}");
        }
    }
}

/// The lines of `text` without indentation, durations and client ports, which differ from run to run.
fn stable_lines(text: &str) -> Vec<String> {
    let varying = Regex::new(r"\b[0-9.]+m?s\b|127\.0\.0\.1:[0-9]+").unwrap();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && *line != "…");
    lines.map(|line| varying.replace_all(line, "_").into_owned()).collect()
}

#[test]
#[ignore = "tier: manual"]
fn the_tutorial_and_the_guides_work_as_shown() {
    let mut failures_shown = 0;
    for page in Page::all().iter().filter(|page| page.is_walkthrough()) {
        let mut walkthrough = Walkthrough::new();
        for (language, block) in page.blocks() {
            walkthrough.follow(language, block);
        }
        failures_shown += walkthrough.failures_shown;
    }
    assert!(failures_shown > 0, "the tutorial no longer reaches a failure");
}
