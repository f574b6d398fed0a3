//! What must be known about SQL text before it is sent.

use squawk_lexer::{TokenKind, tokenize};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SqlOutline<'a> {
    /// How many statements there are. A body with semicolons of its own (`BEGIN ATOMIC`) counts as
    /// several, which only means that it is sent whole.
    pub statements: usize,
    /// The text without trailing semicolons and comments.
    pub trimmed: &'a str,
    /// Whether a statement starts with `BEGIN` or `START`.
    pub opens_transaction: bool,
}

impl<'a> SqlOutline<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut outline = Self { statements: 0, trimmed: "", opens_transaction: false };
        let (mut end, mut inside) = (0, false);
        for token in tokenize(text) {
            let start = end;
            end += token.len as usize;
            match token.kind {
                TokenKind::Whitespace
                | TokenKind::LineComment
                | TokenKind::BlockComment { terminated: true }
                | TokenKind::Eof => {}
                TokenKind::Semi => inside = false,
                _ => {
                    if !inside {
                        let word = &text[start..end];
                        outline.opens_transaction |=
                            ["begin", "start"].iter().any(|w| word.eq_ignore_ascii_case(w));
                        outline.statements += 1;
                    }
                    inside = true;
                    outline.trimmed = &text[..end];
                }
            }
        }
        outline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_semicolons_separate_statements() {
        let one = SqlOutline::of("select ';', $a$;$a$, \"é;\" /* ; */ ;; -- done;\n");
        assert_eq!((one.statements, one.trimmed), (1, "select ';', $a$;$a$, \"é;\""));
        assert_eq!(SqlOutline::of(" -- nothing\n;").statements, 0);
        let two = SqlOutline::of("BEGIN; select 1");
        assert_eq!((two.statements, two.opens_transaction), (2, true));
        assert!(!SqlOutline::of("select 1; select begin from t").opens_transaction);
    }
}
