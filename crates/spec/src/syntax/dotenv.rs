//! `.env` files. Nothing is expanded, so nothing of the caller's environment can get in this way.

use std::sync::Arc;

use crate::config::{Env, Environment};
use crate::node::Result;
use crate::{Diagnostic, Source, Span};

const BLANKS: [char; 2] = [' ', '\t'];

pub(crate) fn parse(source: &Arc<Source>) -> Result<Environment> {
    let mut parser = Parser { source, rest: source.text() };
    let mut variables = Environment::new();
    loop {
        parser.rest = parser.rest.trim_start();
        if parser.rest.is_empty() {
            return Ok(variables);
        } else if parser.rest.starts_with('#') {
            parser.take_line();
        } else {
            variables.insert(parser.name()?.to_owned(), parser.value()?);
        }
    }
}

struct Parser<'a> {
    source: &'a Arc<Source>,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// The place of the next `length` bytes.
    fn ahead(&self, length: usize) -> Span {
        let start = self.source.text().len() - self.rest.len();
        self.source.span(start..start + length)
    }

    fn line(&self) -> &'a str {
        self.rest.split('\n').next().unwrap_or_default()
    }

    fn take_line(&mut self) -> &'a str {
        let line = self.line();
        self.rest = &self.rest[line.len()..];
        line
    }

    /// Reads up to and including the `=`.
    fn name(&mut self) -> Result<&'a str> {
        if let Some(rest) = self.rest.strip_prefix("export").filter(|rest| rest.starts_with(BLANKS)) {
            self.rest = rest.trim_start_matches(BLANKS);
        }
        let Some((before, _)) = self.line().split_once('=') else {
            return Err(Diagnostic::new("expected `NAME=VALUE`", self.ahead(self.line().len())));
        };
        let name = before.trim_end();
        Env::check_name(name).map_err(|invalid| invalid.at(&self.ahead(name.len())))?;
        self.rest = &self.rest[before.len() + 1..];
        Ok(name)
    }

    fn value(&mut self) -> Result<String> {
        let unspaced = self.rest.trim_start_matches(BLANKS);
        let Some(quote) = unspaced.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
            let line = self.take_line();
            let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| line[..at].ends_with(BLANKS));
            return Ok(line[..comment.unwrap_or(line.len())].trim_matches(BLANKS).to_owned());
        };
        self.rest = unspaced;
        let value = self.quoted(quote)?;
        self.rest = self.rest.trim_start_matches(BLANKS);
        match self.line() {
            after if after.is_empty() || after.starts_with('#') => Ok(value),
            after => Err(Diagnostic::new("text follows the closing quote", self.ahead(after.len()))
                .help("put the whole value inside the quotes")),
        }
    }

    /// Reads from an opening quote through the closing one. Escapes work only in double quotes.
    fn quoted(&mut self, quote: char) -> Result<String> {
        let mut value = String::new();
        let mut chars = self.rest[1..].chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' if quote == '"' => match chars.next() {
                    Some('n') => value.push('\n'),
                    Some('r') => value.push('\r'),
                    Some('t') => value.push('\t'),
                    Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                    other => value.extend(std::iter::once('\\').chain(other)),
                },
                _ if c == quote => {
                    self.rest = chars.as_str();
                    return Ok(value);
                }
                _ => value.push(c),
            }
        }
        Err(Diagnostic::new("this quote is never closed", self.ahead(1)))
    }
}
