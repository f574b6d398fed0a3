//! TOML into nodes.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{common_hint, line_of};
use crate::node::{Entry, Kind, Node, Result};
use crate::{Invalid, Source, Span, limits};

pub(crate) fn parse(source: &Arc<Source>) -> Result<Node> {
    let table = DeTable::parse(source.text()).map_err(|error| {
        let span = source.span(error.span().unwrap_or_default());
        let message = error.message().trim_end();
        let help = common_hint(message, line_of(source, &span)).map(String::from);
        Invalid { message: format!("not valid TOML: {message}"), help }.at(&span)
    })?;
    convert_table(source, table.get_ref(), source.span(0..0), 0)
}

fn convert_table(source: &Arc<Source>, table: &DeTable<'_>, span: Span, depth: usize) -> Result<Node> {
    let entries = table.iter().map(|(key, value)| {
        let value = convert(source, value, depth + 1)?;
        Ok(Entry { key: key.get_ref().as_ref().into(), key_span: source.span(key.span()), value })
    });
    Ok(Node { kind: Kind::Map(entries.collect::<Result<_>>()?), span })
}

fn convert(source: &Arc<Source>, value: &Spanned<DeValue<'_>>, depth: usize) -> Result<Node> {
    let span = source.span(value.span());
    if depth > limits::DEPTH {
        return Err(limits::too_deep(span));
    }
    let kind = match value.get_ref() {
        DeValue::String(text) => Kind::Text(text.as_ref().into()),
        DeValue::Boolean(value) => Kind::Bool(*value),
        DeValue::Integer(number) if number.radix() == 10 => Kind::Number(number.as_str().into()),
        DeValue::Float(number) => Kind::Number(number.as_str().into()),
        // No key takes a date or a hexadecimal number, but a variable may be set to one.
        DeValue::Integer(_) | DeValue::Datetime(_) => Kind::Text(span.text().into()),
        DeValue::Array(items) => {
            Kind::List(items.iter().map(|item| convert(source, item, depth + 1)).collect::<Result<_>>()?)
        }
        DeValue::Table(table) => return convert_table(source, table, span, depth),
    };
    Ok(Node { kind, span })
}
