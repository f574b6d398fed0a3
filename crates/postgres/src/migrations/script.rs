//! One file, ready to apply.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use sandtest_store::KeyBuilder;

use super::Project;
use super::dump::{self, Dump};
use super::tool::{Plan, Request, Tool};
use crate::Error;
use crate::sql::{self, Extension, Item, Statement};

/// How deep `\i` and `\ir` may nest.
const MAX_DEPTH: usize = 64;

/// What to apply, and what must be there first.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub path: PathBuf,
    /// The SQL, with each line where it was in the file.
    pub text: String,
    /// How the file's tool would send it. A file without a plan goes through `psql`.
    pub plan: Option<Plan>,
    /// The files that it reads with `\i`, `\ir` and `\copy`.
    pub attachments: BTreeMap<PathBuf, Vec<u8>>,
    pub extensions: Vec<ExtensionRequest>,
    /// The roles that a dump names. Those that are missing are created first.
    pub roles: BTreeSet<String>,
}

/// An extension that must or should be available.
#[derive(Clone, Debug)]
pub(crate) struct ExtensionRequest {
    pub name: String,
    pub optional: bool,
    /// Who asks for it, such as a file and line.
    pub place: String,
}

impl Script {
    pub(super) fn for_psql(project: &Project, path: &Path, text: String) -> Result<Self, Error> {
        let mut script = Self { path: path.to_owned(), ..Self::default() };
        script.text = script.examine(project, path, text, 0)?;
        Ok(script)
    }

    pub(super) fn for_tool(
        project: &Project,
        tool: Tool,
        path: &Path,
        text: String,
        requests: Vec<Request>,
    ) -> Self {
        let mut script = Self { path: path.to_owned(), ..Self::default() };
        let is_dump = dump::is_dump(&text);
        let (mut offset, mut lines_before) = (0, 0);
        for range in requests.iter().flat_map(Request::ranges) {
            lines_before += text[offset..range.start].matches('\n').count();
            offset = range.start;
            for statement in sql::statements(&text[range]) {
                script.note_extensions(project, path, lines_before, &statement);
                if is_dump {
                    script.roles.extend(statement.roles());
                }
            }
        }
        Self { text, plan: Some(Plan { tool, connects: false, requests }), ..script }
    }

    pub(super) fn skip_ledger(&mut self) {
        if let Some(plan) = &mut self.plan {
            plan.skip_ledger();
        }
    }

    pub fn add_to(&self, key: &mut KeyBuilder, dir: &Path) {
        key.add(&self.text).add(format!("{:?}", self.plan)).add_all(&self.roles);
        for (path, contents) in &self.attachments {
            key.add_path(path.strip_prefix(dir).unwrap_or(path)).add(contents);
        }
    }

    fn note_extensions(
        &mut self,
        project: &Project,
        path: &Path,
        lines_before: usize,
        statement: &Statement,
    ) {
        for Extension { name, optional } in statement.extensions() {
            let place = format!("{}:{}", project.show(path), lines_before + statement.lines.start());
            self.extensions.push(ExtensionRequest { name, optional, place });
        }
    }

    /// Notes what `text` needs, and returns it as `psql` should get it.
    fn examine(
        &mut self,
        project: &Project,
        path: &Path,
        text: String,
        depth: usize,
    ) -> Result<String, Error> {
        let mut dump = dump::is_dump(&text).then(|| Dump::new(project, path));
        let mut edits = Vec::new();
        for item in sql::split(&text) {
            match item {
                // An older psql or server refuses these lines of a newer pg_dump, and they change no result.
                Item::Statement(Statement { text: timeout @ "SET transaction_timeout = 0;", .. }) => {
                    edits.push((sql::range_in(&text, timeout), String::new()));
                }
                Item::Command { name: name @ ("restrict" | "unrestrict"), .. } => {
                    edits.push((command_range(&text, name), String::new()));
                }
                Item::Statement(statement) => {
                    self.note_extensions(project, path, 0, &statement);
                    if let Some(dump) = &mut dump
                        && let Some(replacement) = dump.statement(&statement)?
                    {
                        edits.push((sql::range_in(&text, statement.text), replacement));
                    }
                }
                Item::Command { line, name: name @ ("c" | "connect"), arguments } => {
                    if let Some(dump) = &dump
                        && let Some(replacement) = dump.connect(line, arguments)?
                    {
                        edits.push((command_range(&text, name), replacement));
                    }
                }
                Item::Command { name, arguments, .. } => {
                    self.attach(project, path, name, arguments, depth)?
                }
            }
        }
        self.roles.extend(dump.into_iter().flat_map(|dump| dump.roles));
        Ok(if edits.is_empty() { text } else { edited(&text, edits) })
    }

    /// Attaches the file that a backslash command reads. A missing file is left for `psql` to report, since
    /// the command may be under an `\if`.
    fn attach(
        &mut self,
        project: &Project,
        from: &Path,
        command: &str,
        arguments: &str,
        depth: usize,
    ) -> Result<(), Error> {
        let (path, is_script) = match command {
            "i" | "include" => (project.dir.join(file_argument(arguments)), true),
            "ir" | "include_relative" => (from.with_file_name("").join(file_argument(arguments)), true),
            _ if command.eq_ignore_ascii_case("copy") => {
                match arguments.to_ascii_lowercase().find(" from ") {
                    Some(at) => (project.dir.join(file_argument(&arguments[at + " from ".len()..])), false),
                    None => return Ok(()),
                }
            }
            _ => return Ok(()),
        };
        let path = crate::psql::without_dots(&path);
        // The placeholder ends a cycle of includes.
        if !path.is_file() || self.attachments.contains_key(&path) {
            return Ok(());
        }
        if is_script && depth == MAX_DEPTH {
            let problem = format!("includes files more than {MAX_DEPTH} deep");
            return Err(project.refuse(&self.path, problem, "include them from one file, one after another"));
        }
        self.attachments.insert(path.clone(), Vec::new());
        let contents = if is_script {
            self.examine(project, &path, project.text(&path)?, depth + 1)?.into()
        } else {
            project.bytes(&path)?
        };
        self.attachments.insert(path, contents);
        Ok(())
    }
}

/// The backslash command that has `name`, a slice of `text`, up to the end of its line.
fn command_range(text: &str, name: &str) -> Range<usize> {
    let Range { start, end } = sql::range_in(text, name);
    text[..start].rfind('\\').unwrap_or(start)..text[end..].find('\n').map_or(text.len(), |rest| end + rest)
}

/// Replaces the ranges, which are in order, and keeps every later line at its number.
fn edited(text: &str, edits: Vec<(Range<usize>, String)>) -> String {
    let (mut result, mut offset) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        let lost = text[range.clone()].matches('\n').skip(replacement.matches('\n').count());
        result.extend([&text[offset..range.start], &replacement].into_iter().chain(lost));
        offset = range.end;
    }
    result + &text[offset..]
}

fn file_argument(arguments: &str) -> &str {
    let arguments = arguments.trim_start();
    match arguments.strip_prefix('\'') {
        Some(quoted) => quoted.split('\'').next(),
        None => arguments.split([' ', '\t', ';']).next(),
    }
    .unwrap_or_default()
}
