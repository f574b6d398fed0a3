//! Just enough reading and writing of SQL. Running it is left to `psql` and the server.

mod facts;
mod purpose;
mod split;

pub(crate) use facts::{Extension, name};
pub(crate) use purpose::{Purpose, on_one_line, shape};
pub(crate) use split::{Item, Statement, pieces, range_in, split, statements, tokens};

/// Quotes a name.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a string, whatever `standard_conforming_strings` says.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_stays_text() {
        assert_eq!(identifier(r#"a"; drop"#), r#""a""; drop""#);
        assert_eq!(literal(r"it's \'"), r"E'it''s \\'''");
    }
}
