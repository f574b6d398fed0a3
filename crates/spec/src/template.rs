//! Text with `${variables}` in it.

use std::borrow::Cow;

use crate::node::{Node, Result};
use crate::text::shorten;
use crate::{Diagnostic, Invalid, Span, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Template {
    pub parts: Vec<Part>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    Reference(Reference),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    /// `${name}`.
    Variable(String),
    /// `${host:NAME}` or `${host:NAME:-default}`.
    Host { name: String, default: Option<String> },
}

impl Template {
    pub fn literal(text: String) -> Self {
        Self { parts: vec![Part::Text(text)], span: Span::NONE }
    }

    pub fn read(node: &Node) -> Result<Self> {
        Self::parse(node.scalar()?, &node.span)
    }

    pub fn parse(mut text: &str, span: &Span) -> Result<Self> {
        const ESCAPE: &str = "for a literal `${`, write `$${`";
        let (mut parts, mut literal) = (Vec::new(), String::new());
        while let Some((before, after)) = text.split_once("${") {
            literal.push_str(before);
            if before.ends_with('$') {
                literal.push('{');
                text = after;
                continue;
            }
            let Some((inside, rest)) = after.split_once('}') else {
                return Err(Diagnostic::new("`${` is never closed", span.narrow("${")).help(ESCAPE));
            };
            let reference = Reference::parse(inside).ok_or_else(|| {
                let message = format!("`{}` is not a variable's name", shorten(inside, 80));
                Diagnostic::new(message, span.narrow(&format!("${{{inside}}}")))
                    .help(format!("{NAME_RULE}; {ESCAPE}"))
            })?;
            if !literal.is_empty() {
                parts.push(Part::Text(std::mem::take(&mut literal)));
            }
            parts.push(Part::Reference(reference));
            text = rest;
        }
        literal.push_str(text);
        if !literal.is_empty() {
            parts.push(Part::Text(literal));
        }
        Ok(Self { parts, span: span.clone() })
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            Part::Text(_) => None,
        })
    }

    /// The names of its `${name}` references.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.references().filter_map(|reference| match reference {
            Reference::Variable(name) => Some(name.as_str()),
            Reference::Host { .. } => None,
        })
    }

    /// The reference, if there is nothing else.
    pub fn sole_reference(&self) -> Option<&Reference> {
        match self.parts.as_slice() {
            [Part::Reference(reference)] => Some(reference),
            _ => None,
        }
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Where one of its references is written.
    pub fn locate(&self, reference: &Reference) -> Span {
        self.span.narrow(&match reference {
            Reference::Variable(name) => format!("${{{name}}}"),
            Reference::Host { name, default: None } => format!("${{host:{name}}}"),
            Reference::Host { name, default: Some(default) } => format!("${{host:{name}:-{default}}}"),
        })
    }

    /// Puts values in. References inside those values are not expanded.
    pub fn render<'a>(
        &self,
        mut value: impl FnMut(&Reference) -> Result<Cow<'a, str>, Invalid>,
    ) -> Result<String> {
        let mut text = String::new();
        for part in &self.parts {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Reference(reference) => {
                    text.push_str(&value(reference).map_err(|invalid| invalid.at(&self.locate(reference)))?);
                }
            }
            if text.len() > limits::VALUE_BYTES {
                return Err(limits::too_large(self.span.clone()));
            }
        }
        Ok(text)
    }
}

impl Reference {
    fn parse(inside: &str) -> Option<Self> {
        let Some(host) = inside.strip_prefix("host:") else {
            return (is_name(inside) || request_part(inside).is_some())
                .then(|| Self::Variable(inside.into()));
        };
        let (name, default) =
            host.split_once(":-").map_or((host, None), |(name, default)| (name, Some(default)));
        // A default is plain text; one that tries to nest would end at the wrong brace.
        let is_nested = default.is_some_and(|default| default.contains("${"));
        (is_name(name) && !is_nested)
            .then(|| Self::Host { name: name.into(), default: default.map(Into::into) })
    }
}

const NAME_RULE: &str = "a name has letters, digits, `_` and `-`";

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

/// The `form.amount` of a variable `request.form.amount`, which only a stub's response has.
pub(crate) fn request_part(name: &str) -> Option<&str> {
    name.strip_prefix("request.").filter(|part| !part.is_empty() && !part.contains(char::is_whitespace))
}

/// The names of all that looks like `${name}` in text that is not a template.
pub fn variable_names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).filter(|name| is_name(name))
}

/// Reads the name under which a test keeps a value.
pub fn parse_name(text: &str) -> Result<String, Invalid> {
    if !is_name(text) {
        return Err(Invalid::new(format!("`{text}` is not a variable's name")).help(NAME_RULE));
    }
    Ok(text.to_owned())
}

/// The name in a `{{name}}`, which is how other tools write a variable.
pub(crate) fn mustache(text: &str) -> Option<&str> {
    let (inside, _) = text.split_once("{{")?.1.split_once("}}")?;
    Some(inside.trim()).filter(|name| is_name(name))
}

/// Refuses `{{name}}`, for places where it can only be a mistyped variable.
pub fn refuse_mustache(node: &Node) -> Result<()> {
    let Some(name) = mustache(node.scalar()?) else { return Ok(()) };
    Err(node.error(format!("`{{{{{name}}}}}` is not a variable")).help(format!("write `${{{name}}}`")))
}
