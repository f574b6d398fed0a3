//! The little that we need to know about SQL before sending it.

use squawk_lexer::{TokenKind, tokenize};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Shape<'a> {
    /// How many statements there are. A body with semicolons of its own (`BEGIN ATOMIC`) counts as
    /// several, which only means that it is sent whole.
    pub statements: usize,
    /// The text without trailing semicolons and comments.
    pub trimmed: &'a str,
    /// Whether a statement starts with `BEGIN` or `START`.
    pub opens_transaction: bool,
}

impl<'a> Shape<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut shape = Self { statements: 0, trimmed: "", opens_transaction: false };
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
                        shape.opens_transaction |=
                            ["begin", "start"].iter().any(|w| word.eq_ignore_ascii_case(w));
                        shape.statements += 1;
                    }
                    inside = true;
                    shape.trimmed = &text[..end];
                }
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_semicolons_separate_statements() {
        let one = Shape::of("select ';', $a$;$a$, \"é;\" /* ; */ ;; -- done;\n");
        assert_eq!((one.statements, one.trimmed), (1, "select ';', $a$;$a$, \"é;\""));
        assert_eq!(Shape::of(" -- nothing\n;").statements, 0);
        let two = Shape::of("BEGIN; select 1");
        assert_eq!((two.statements, two.opens_transaction), (2, true));
        assert!(!Shape::of("select 1; select begin from t").opens_transaction);
    }
}
