//! The comments by which tools divide a file into its up and down parts.

use super::folder::USE_A_COMMAND;

/// Whose markers a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Dbmate,
    Goose,
}

/// The part of a file to apply. The rest is blanked, so that lines keep their numbers.
pub(super) struct UpPart {
    pub text: String,
    /// What the markers say about a transaction, if there are any.
    pub transaction: Option<bool>,
}

/// Why a file cannot be applied as its tool would.
pub(super) struct Refusal {
    pub line: usize,
    pub problem: &'static str,
    pub help: &'static str,
}

enum Marker {
    Up {
        transaction: bool,
    },
    Down,
    NoTransaction,
    EndOfStatement,
    Substitution(bool),
    /// One of goose's that goose would refuse. It may be a misspelt `Down`.
    Unknown,
    Foreign,
}

/// Where other tools' down parts begin. Applying one would silently undo the file.
const FOREIGN_DOWN: &[&str] =
    &["+migrate down", "down migration", "-- create above / drop below ----", "!downs", "//@undo"];

impl Dialect {
    pub fn of(text: &str) -> Option<Self> {
        text.lines().filter_map(comment).find_map(|comment| match comment.split_whitespace().next()? {
            "+goose" => Some(Self::Goose),
            "migrate:up" | "migrate:down" => Some(Self::Dbmate),
            _ => None,
        })
    }
}

pub(super) fn up_part(text: String) -> Result<UpPart, Refusal> {
    // Most files have no marker, and a dump can be large.
    if !text.lines().any(|line| marker(line).is_some()) {
        let text = text.replace("--> statement-breakpoint", ";");
        return Ok(UpPart { transaction: text.starts_with("-- no-transaction").then_some(false), text });
    }
    let marked = Dialect::of(&text).is_some();
    let (mut up, mut transaction, mut substituting) = (String::new(), true, false);
    let mut in_up_part = if marked { None } else { Some(true) };
    let mut has_up_part = false;
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let refuse = |problem, help| Err(Refusal { line: number, problem, help });
        let is_sql = !line.trim().is_empty() && comment(line).is_none();
        let mut kept = if in_up_part == Some(true) { line } else { "\n" };
        match marker(line) {
            Some(Marker::Up { transaction: wanted }) => {
                (in_up_part, has_up_part, kept) = (Some(true), true, ";\n");
                transaction &= wanted;
            }
            Some(Marker::Down) => in_up_part = Some(false),
            Some(Marker::NoTransaction) => transaction = false,
            Some(Marker::EndOfStatement) => kept = ";\n",
            Some(Marker::Substitution(on)) => substituting = on,
            Some(Marker::Unknown) => {
                return refuse("is not one of goose's annotations", "correct it, or remove `+goose`");
            }
            Some(Marker::Foreign) if !marked => {
                return refuse("begins the down part of a tool that sandtest does not know", USE_A_COMMAND);
            }
            None if is_sql && in_up_part.is_none() => {
                return refuse("comes before the file's up marker", "move it below the marker");
            }
            None if is_sql && substituting && kept.contains('$') => {
                return refuse("has a variable that only goose can fill", USE_A_COMMAND);
            }
            Some(Marker::Foreign) | None => {}
        }
        up.push_str(kept);
    }
    if !has_up_part {
        return Err(Refusal {
            line: 1,
            problem: "has no up marker",
            help: "add `-- +goose Up` or `-- migrate:up`",
        });
    }
    Ok(UpPart { text: up, transaction: Some(transaction) })
}

fn marker(line: &str) -> Option<Marker> {
    let comment = comment(line)?;
    Some(match comment.split_whitespace().collect::<Vec<_>>()[..] {
        ["+goose", "up"] => Marker::Up { transaction: true },
        ["migrate:up", ref options @ ..] => {
            Marker::Up { transaction: !options.contains(&"transaction:false") }
        }
        ["+goose", "down"] | ["migrate:down", ..] => Marker::Down,
        ["+goose", "no", "transaction"] => Marker::NoTransaction,
        ["+goose", "statementend"] => Marker::EndOfStatement,
        ["+goose", "envsub", state] => Marker::Substitution(state == "on"),
        ["+goose", "statementbegin"] => return None,
        ["+goose", ..] => Marker::Unknown,
        _ if FOREIGN_DOWN.contains(&comment.as_str()) => Marker::Foreign,
        _ => return None,
    })
}

/// The text, in lower case, of a line that is only a comment.
fn comment(line: &str) -> Option<String> {
    let text = line.trim_start().strip_prefix("--")?.trim().to_ascii_lowercase();
    // goose needs no space after its name.
    Some(text.strip_prefix("+goose").map(|annotation| format!("+goose {annotation}")).unwrap_or(text))
}
