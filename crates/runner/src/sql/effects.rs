//! Distinguishes read-only SQL from SQL that may have effects.

use squawk_lexer::{TokenKind, tokenize};

const QUERIES: &[&str] = &["select", "show", "table", "values", "with"];
/// Words that make a query write or take locks.
const WRITING: &[&str] = &["delete", "insert", "into", "merge", "share", "update"];
/// What may come before a parenthesis in a query that only reads: keywords, and functions without effects.
const PURE: &str = "abs all and any array array_agg as avg between bool_and bool_or by case cast ceil coalesce \
    concat count current_setting date_trunc distinct else except exists extract filter floor from \
    generate_series greatest having in intersect join json_agg json_build_object jsonb_agg \
    jsonb_array_length jsonb_build_object lateral least length like lower max min not now nullif numeric on \
    or over pg_sleep rank round row row_number row_to_json select string_agg substring sum then to_char \
    to_json to_jsonb trim union unnest upper using values varchar when where";

/// Whether `text` is surely nothing but queries. Any function that is not known could write or notify.
pub(crate) fn only_reads(text: &str) -> bool {
    let (mut rest, mut previous) = (text, None::<(TokenKind, String)>);
    for token in tokenize(text) {
        let (word, after) = rest.split_at(token.len as usize);
        let word = word.to_ascii_lowercase();
        rest = after;
        let is_read_only = match (&previous, &token.kind) {
            (
                _,
                TokenKind::Whitespace
                | TokenKind::LineComment
                | TokenKind::BlockComment { .. }
                | TokenKind::Eof,
            ) => {
                continue;
            }
            (_, TokenKind::Semi) => true,
            (None | Some((TokenKind::Semi, _)), _) => QUERIES.contains(&word.as_str()),
            (Some((TokenKind::Ident, name)), TokenKind::OpenParen) => {
                PURE.split(' ').any(|pure| pure == name)
            }
            (Some((TokenKind::QuotedIdent { .. }, _)), TokenKind::OpenParen) => false,
            _ => !WRITING.contains(&word.as_str()),
        };
        if !is_read_only {
            return false;
        }
        previous = Some((token.kind, word));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_queries_count_as_reading() {
        for text in [
            "SELECT count(*) FROM t WHERE a IN (1, 2) AND b = 'insert' -- update",
            "table t; with x as (select 1) select max(n) from x;",
        ] {
            assert!(only_reads(text), "{text}");
        }
        for text in [
            "insert into t values (1)",
            "select 1; notify jobs",
            "with gone as (delete from t returning *) table gone",
            "select pg_notify /* c */ ('jobs', '')",
            r#"select "enqueue"()"#,
            "select * into u from t",
            "select from t for update",
        ] {
            assert!(!only_reads(text), "{text}");
        }
    }
}
