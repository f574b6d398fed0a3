//! Recognises a tool by the comments that divide a file into its up and down parts.

use std::path::{Path, PathBuf};

use super::folder::USE_A_COMMAND;
use super::tool::{dbmate, goose};
use super::{Project, Script};
use crate::Error;

/// The tool whose markers a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Dbmate,
    Goose,
}

/// Where other tools' down parts begin. Applying one would silently undo the file.
const FOREIGN_DOWN: &[&str] =
    &["+migrate down", "down migration", "-- create above / drop below ----", "!downs", "//@undo"];

impl Dialect {
    /// This accepts more than the tools do, so that a marker that its tool would miss is reported.
    pub fn of(text: &str) -> Option<Self> {
        text.lines().filter_map(comment).find_map(|comment| match comment.split_whitespace().next()? {
            "migrate:up" | "migrate:down" => Some(Self::Dbmate),
            word if word.starts_with("+goose") => Some(Self::Goose),
            _ => None,
        })
    }

    fn read(self, project: &Project, paths: &[PathBuf]) -> Result<Vec<Script>, Error> {
        match self {
            Self::Dbmate => dbmate::read(project, paths),
            Self::Goose => goose::read(project, paths),
        }
    }
}

/// Reads files that no folder ties to a tool, in the order given. Each run of files with one tool's markers
/// is applied as that tool would, and any other file goes through `psql`.
pub(super) fn read(project: &Project, paths: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let (mut scripts, mut marked, mut dialect) = (Vec::new(), Vec::new(), None::<Dialect>);
    for path in paths {
        let text = project.text(path)?;
        let found = Dialect::of(&text);
        if let Some(previous) = std::mem::replace(&mut dialect, found)
            && dialect != Some(previous)
        {
            scripts.extend(previous.read(project, &std::mem::take(&mut marked))?);
        }
        match found {
            Some(_) => marked.push(path.clone()),
            None => scripts.push(unmarked(project, path, &text)?),
        }
    }
    if let Some(dialect) = dialect {
        scripts.extend(dialect.read(project, &marked)?);
    }
    Ok(scripts)
}

fn unmarked(project: &Project, path: &Path, text: &str) -> Result<Script, Error> {
    let is_foreign = |line| comment(line).is_some_and(|comment| FOREIGN_DOWN.contains(&comment.as_str()));
    if let Some(index) = text.lines().position(is_foreign) {
        let problem = "begins the down part of a tool that sandtest does not know";
        return Err(project.refuse_line(path, index + 1, problem, USE_A_COMMAND));
    }
    Script::for_psql(project, path, text.replace(super::tool::drizzle::BREAKPOINT, ";"))
}

/// The text, in lower case, of a line that is only a comment.
fn comment(line: &str) -> Option<String> {
    Some(line.trim_start().strip_prefix("--")?.trim().to_ascii_lowercase())
}
