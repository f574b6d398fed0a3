//! One file, ready for `psql`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandtest_store::KeyBuilder;

use super::{Project, markers};
use crate::Error;
use crate::sql::{self, Extension, Item};

/// How deep `\i` and `\ir` may nest.
const MAX_DEPTH: usize = 64;

/// What to apply, and what must be there first.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub path: PathBuf,
    /// The up part, with each line where it was in the file.
    pub text: String,
    pub transaction: bool,
    /// The files that it reads with `\i`, `\ir` and `\copy`.
    pub attachments: BTreeMap<PathBuf, Vec<u8>>,
    pub extensions: Vec<Need>,
    /// Roles that a dump names. Roles are never part of a dump, so we create them.
    pub roles: BTreeSet<String>,
}

/// An extension that must or should be available.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    pub name: String,
    pub optional: bool,
    /// Who asks for it, such as a file and line.
    pub place: String,
}

impl Script {
    /// `transaction` is what the folder's tool does with a file that has no say of its own.
    pub(super) fn read(project: &Project, path: &Path, transaction: bool) -> Result<Self, Error> {
        let up = markers::up_part(project.text(path)?)
            .map_err(|refusal| project.refuse_line(path, refusal.line, refusal.problem, refusal.help))?;
        let transaction = up.transaction.unwrap_or(transaction);
        let mut script = Self { path: path.to_owned(), transaction, ..Self::default() };
        script.text = script.examine(project, path, up.text, 0)?;
        Ok(script)
    }

    pub fn add_to(&self, key: &mut KeyBuilder, dir: &Path) {
        key.add(&self.text).add([u8::from(self.transaction)]);
        for (path, contents) in &self.attachments {
            key.add_path(path.strip_prefix(dir).unwrap_or(path)).add(contents);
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
        let is_dump = text.lines().take(20).any(|line| line.trim_end() == "-- PostgreSQL database dump");
        self.transaction &= !is_dump;
        // Lines of a newer pg_dump that an older psql or server refuses, and that change no result.
        let mut needless = BTreeSet::new();
        for item in sql::split(&text) {
            match item {
                Item::Statement(statement) => {
                    let line = *statement.lines.start();
                    self.transaction = self.transaction && !statement.forbids_transaction();
                    for Extension { name, optional } in statement.extensions() {
                        self.extensions.push(Need {
                            name,
                            optional,
                            place: format!("{}:{line}", project.show(path)),
                        });
                    }
                    if is_dump {
                        self.roles.extend(statement.roles());
                    }
                    if statement.text == NO_TIMEOUT {
                        needless.insert(line);
                    }
                }
                Item::Command { line, name: "restrict" | "unrestrict", .. } => drop(needless.insert(line)),
                Item::Command { name: "c" | "connect", .. } => self.transaction = false,
                Item::Command { name, arguments, .. } => {
                    self.attach(project, path, name, arguments, depth)?
                }
            }
        }
        Ok(if needless.is_empty() { text } else { without_lines(&text, &needless) })
    }

    /// A file that is not there is left for `psql` to report, since the command may be under an `\if`.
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

const NO_TIMEOUT: &str = "SET transaction_timeout = 0;";

/// Empties those of the numbered lines that hold nothing else.
fn without_lines(text: &str, numbers: &BTreeSet<usize>) -> String {
    let stands_alone = |line: &str| line.trim() == NO_TIMEOUT || line.starts_with('\\');
    let lines = text.split_inclusive('\n').zip(1..);
    lines
        .map(|(line, number)| if numbers.contains(&number) && stands_alone(line) { "\n" } else { line })
        .collect()
}

fn file_argument(arguments: &str) -> &str {
    let arguments = arguments.trim_start();
    match arguments.strip_prefix('\'') {
        Some(quoted) => quoted.split('\'').next(),
        None => arguments.split([' ', '\t', ';']).next(),
    }
    .unwrap_or_default()
}
