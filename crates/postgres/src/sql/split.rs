//! Finds the statements and backslash commands of a script, by `psql`'s rules.

use std::ops::{Range, RangeInclusive};

use squawk_lexer::{TokenKind, tokenize};

/// One part of a script.
#[derive(Debug, PartialEq)]
pub(crate) enum Item<'a> {
    Statement(Statement<'a>),
    /// A backslash command, such as `ir` with the arguments `tables.sql`.
    Command {
        line: usize,
        name: &'a str,
        arguments: &'a str,
    },
}

/// A statement, without the comments before it or the rows of a `COPY` after it.
#[derive(Debug, PartialEq)]
pub(crate) struct Statement<'a> {
    pub text: &'a str,
    /// Counted from 1.
    pub lines: RangeInclusive<usize>,
}

impl<'a> Statement<'a> {
    /// Its tokens, without blanks and comments.
    pub fn tokens(&self) -> impl Iterator<Item = (TokenKind, &'a str)> + use<'a> {
        tokens(self.text).filter(|(kind, _)| !is_blank(*kind))
    }

    /// Whether it begins with these words, which are separated by spaces.
    pub fn starts_with(&self, words: &str) -> bool {
        let mut tokens = self.tokens();
        words.split(' ').all(|word| tokens.next().is_some_and(|(_, text)| text.eq_ignore_ascii_case(word)))
    }

    /// Whether it begins with any of these phrases.
    pub fn starts_with_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.starts_with(phrase))
    }

    /// Whether these words follow each other anywhere in it, outside quotes and comments.
    pub fn contains(&self, words: &str) -> bool {
        let words: Vec<_> = words.split(' ').collect();
        let tokens: Vec<_> = self.tokens().map(|(_, text)| text).collect();
        tokens.windows(words.len()).any(|run| run.iter().zip(&words).all(|(a, b)| a.eq_ignore_ascii_case(b)))
    }
}

/// Splits a script. Text that is not valid SQL is passed on as it is, for the server to judge.
pub(crate) fn split(script: &str) -> impl Iterator<Item = Item<'_>> {
    Splitter { rest: script, line: 1 }
}

/// Splits a query string as the server does, with no backslash commands and no `COPY` rows.
pub(crate) fn statements(sql: &str) -> impl Iterator<Item = Statement<'_>> {
    let mut splitter = Splitter { rest: sql, line: 1 };
    std::iter::from_fn(move || {
        splitter.skip_blanks();
        let line = splitter.line;
        let length = match statement_length(splitter.rest) {
            0 => splitter.rest.len(),
            length => length,
        };
        (length > 0).then(|| Statement { text: splitter.advance(length), lines: line..=splitter.line })
    })
}

/// Cuts a string after each statement, and drops nothing: a comment stays with the statement that follows it.
pub(crate) fn pieces(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match statement_length(sql) {
            0 => sql.len(),
            length => length,
        };
        let piece;
        (piece, sql) = sql.split_at(length);
        (length > 0).then_some(piece)
    })
}

/// Where `part`, which must be a slice of `text`, lies in it.
pub(crate) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

struct Splitter<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Iterator for Splitter<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        self.skip_blanks();
        if self.rest.is_empty() {
            return None;
        }
        let line = self.line;
        let (item, copy) = if self.rest.starts_with('\\') {
            let command = self.take_line()[1..].trim();
            let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
            (Item::Command { line, name, arguments: arguments.trim() }, command)
        } else {
            let text = self.advance(statement_length(self.rest));
            (Item::Statement(Statement { text, lines: line..=self.line }), text)
        };
        let copy = Statement { text: copy, lines: line..=line };
        if copy.starts_with("copy") && copy.contains("from stdin") {
            while !self.rest.is_empty() && self.take_line().trim_end_matches(['\r', '\n']) != "\\." {}
        }
        Some(item)
    }
}

impl<'a> Splitter<'a> {
    fn skip_blanks(&mut self) {
        let between = tokens(self.rest).take_while(|(kind, _)| is_blank(*kind) || *kind == TokenKind::Semi);
        self.advance(between.map(|(_, text)| text.len()).sum());
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn take_line(&mut self) -> &'a str {
        self.advance(self.rest.find('\n').map_or(self.rest.len(), |end| end + 1))
    }
}

/// A statement ends at a backslash, or at a semicolon outside parentheses and `BEGIN ATOMIC` bodies.
fn statement_length(script: &str) -> usize {
    let (mut length, mut parentheses, mut blocks) = (0, 0_usize, 0_usize);
    let mut previous = "";
    for (kind, text) in tokens(script) {
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        match kind {
            TokenKind::Unknown if text == "\\" => break,
            TokenKind::Semi if parentheses == 0 && blocks == 0 => return length + 1,
            TokenKind::OpenParen => parentheses += 1,
            TokenKind::CloseParen => parentheses = parentheses.saturating_sub(1),
            TokenKind::Ident if parentheses > 0 => {}
            TokenKind::Ident if is("atomic") && previous.eq_ignore_ascii_case("begin") => blocks += 1,
            TokenKind::Ident if is("case") && blocks > 0 => blocks += 1,
            TokenKind::Ident if is("end") => blocks = blocks.saturating_sub(1),
            _ => {}
        }
        if !is_blank(kind) {
            previous = text;
        }
        length += text.len();
    }
    length
}

pub(crate) fn tokens(mut text: &str) -> impl Iterator<Item = (TokenKind, &str)> {
    tokenize(text).map(move |token| {
        let (taken, rest) = text.split_at(token.len as usize);
        text = rest;
        (token.kind, taken)
    })
}

pub(super) fn is_blank(kind: TokenKind) -> bool {
    matches!(kind, TokenKind::Whitespace | TokenKind::LineComment | TokenKind::BlockComment { .. })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(script: &str) -> Vec<String> {
        let show = |item| match item {
            Item::Statement(Statement { text, lines }) => format!("{lines:?} {}", text.trim()),
            Item::Command { line, name, arguments } => format!("{line} [{name}] {arguments}"),
        };
        split(script).map(show).collect()
    }

    #[test]
    fn semicolons_in_quotes_comments_and_parentheses_end_nothing() {
        let script = "-- a;\nselect ';', $x$ ; $x$, e'\\';' /* ; /* ; */ */;;\ncreate rule r do (a;\nb); end";
        assert_eq!(
            parts(script),
            [
                "2..=2 select ';', $x$ ; $x$, e'\\';' /* ; /* ; */ */;",
                "3..=4 create rule r do (a;\nb);",
                "4..=4 end"
            ]
        );
    }

    #[test]
    fn an_atomic_body_is_one_statement_and_a_table_named_atomic_is_not_a_body() {
        let function = "create function f() returns int begin atomic select case when true then 1 end; end;";
        assert_eq!(
            parts(&format!("begin; create table atomic (atomic_test int); {function} commit;")),
            [
                "1..=1 begin;",
                "1..=1 create table atomic (atomic_test int);",
                &format!("1..=1 {function}"),
                "1..=1 commit;"
            ]
        );
    }

    #[test]
    fn copied_rows_and_commands_are_not_sql() {
        let script = "\\restrict k'\r\nCOPY t FROM stdin;\r\nit's; \\N\r\n\\.\r\nselect 1 \\gset\nselect 2;";
        assert_eq!(
            parts(script),
            ["1 [restrict] k'", "2..=2 COPY t FROM stdin;", "5..=5 select 1", "5 [gset] ", "6..=6 select 2;"]
        );
    }

    #[test]
    fn broken_text_ends() {
        for script in ["'", "$a$", "/*", "\\", "((;", "copy t from stdin;\nx", "\u{feff}é\0"] {
            assert!(split(script).count() <= 1, "{script}");
        }
    }
}
