//! What a statement needs, as far as its words show.

use squawk_lexer::{LiteralKind, TokenKind};

use super::{Item, Statement, split};

/// An extension that a statement creates.
#[derive(Debug, PartialEq)]
pub(crate) struct Extension {
    pub name: String,
    /// Inside a `DO` block, which may well go on without it.
    pub optional: bool,
}

impl Statement<'_> {
    /// The extensions that it creates.
    pub fn extensions(&self) -> Vec<Extension> {
        let named = |optional| move |name| Extension { name, optional };
        if self.starts_with("create extension") {
            return self.extension_names().into_iter().map(named(false)).collect();
        }
        let Some(block) = self.block() else { return Vec::new() };
        // `EXECUTE 'CREATE EXTENSION …'` hides the statement in a string.
        let strings = block.tokens().filter_map(unquote).flat_map(split).flat_map(|item| match item {
            Item::Statement(statement) => statement.extension_names(),
            Item::Command { .. } => Vec::new(),
        });
        block.extension_names().into_iter().chain(strings).map(named(true)).collect()
    }

    /// The roles that it gives something to or takes something from, as `pg_dump` writes that.
    pub fn roles(&self) -> Vec<String> {
        const KINDS: &[&str] = &["alter", "grant", "revoke", "create policy", "set session authorization"];
        if !self.starts_with_any(KINDS) {
            return Vec::new();
        }
        let grants = self.contains("grant") || self.contains("revoke") || self.starts_with("create policy");
        let tokens: Vec<_> =
            self.tokens().take_while(|(_, text)| !text.eq_ignore_ascii_case("using")).collect();
        let is = |at: usize, word: &str| tokens[at].1.eq_ignore_ascii_case(word);
        let introduces_roles = |at: usize| {
            (is(at - 1, "owner") && is(at, "to"))
                || is(at, "authorization")
                || (is(at - 1, "for") && is(at, "role"))
                || (grants && (is(at, "to") || (is(at, "from") && !self.starts_with("create policy"))))
        };
        let mut roles = Vec::new();
        for start in (1..tokens.len()).filter(|at| introduces_roles(*at)) {
            for pair in tokens[start + 1..].chunks(2) {
                roles.extend(name(pair[0]).or_else(|| unquote(pair[0]).map(str::to_owned)));
                if pair.get(1).is_none_or(|(kind, _)| *kind != TokenKind::Comma) {
                    break;
                }
            }
        }
        let keywords = ["public", "current_user", "current_role", "session_user", "default"];
        roles.retain(|role| !keywords.contains(&role.as_str()) && !role.starts_with("pg_"));
        roles
    }

    /// The body of a `DO` statement.
    fn block(&self) -> Option<Self> {
        let text = self.starts_with("do").then(|| self.tokens().find_map(unquote))??;
        Some(Self { text, lines: self.lines.clone() })
    }

    fn extension_names(&self) -> Vec<String> {
        let words: Vec<_> = self.tokens().map(name).collect();
        let words: Vec<_> = words.iter().map(Option::as_deref).collect();
        let created = |at| match words[at..] {
            [Some("create"), Some("extension"), Some("if"), Some("not"), Some("exists"), name, ..]
            | [Some("create"), Some("extension"), name, ..] => name.map(str::to_owned),
            _ => None,
        };
        (0..words.len()).filter_map(created).collect()
    }
}

/// A name as the server reads it.
pub(crate) fn name((kind, text): (TokenKind, &str)) -> Option<String> {
    match kind {
        TokenKind::Ident => Some(text.to_ascii_lowercase()),
        TokenKind::QuotedIdent { terminated: true, uescape: false } => {
            Some(text[1..text.len() - 1].replace("\"\"", "\""))
        }
        _ => None,
    }
}

/// The inside of a string, with its escapes left as they are.
fn unquote((kind, text): (TokenKind, &str)) -> Option<&str> {
    let quote = match kind {
        TokenKind::Literal { kind: LiteralKind::Str { terminated: true } } => 1,
        TokenKind::Literal { kind: LiteralKind::DollarQuotedString { terminated: true } } => {
            text[1..].find('$')? + 2
        }
        _ => return None,
    };
    text.get(quote..text.len() - quote)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statement(text: &str) -> Statement<'_> {
        Statement { text, lines: 1..=1 }
    }

    #[test]
    fn extensions_are_found_by_their_real_names() {
        let found = |text| -> Vec<_> {
            statement(text).extensions().into_iter().map(|found| (found.name, found.optional)).collect()
        };
        assert_eq!(found("CREATE EXTENSION PostGIS;"), [("postgis".into(), false)]);
        assert_eq!(
            found(r#"create extension if not exists "uuid-ossp" schema x"#),
            [("uuid-ossp".into(), false)]
        );
        assert_eq!(
            found("do $x$ begin create extension a; execute 'create extension b'; end $x$"),
            [("a".into(), true), ("b".into(), true)]
        );
        assert_eq!(found("select 'create extension a' -- create extension b"), []);
    }

    #[test]
    fn roles_are_found_where_a_dump_names_them() {
        let cases: [(&str, &[&str]); 8] = [
            (r#"ALTER TABLE public.t OWNER TO "Alice";"#, &["Alice"]),
            ("GRANT SELECT ON TABLE t TO a, b WITH GRANT OPTION;", &["a", "b"]),
            ("REVOKE ALL ON SCHEMA public FROM PUBLIC;", &[]),
            ("ALTER DEFAULT PRIVILEGES FOR ROLE a IN SCHEMA s GRANT ALL ON TABLES TO b;", &["a", "b"]),
            ("CREATE POLICY p ON t TO a, b USING (x similar to y);", &["a", "b"]),
            ("SET SESSION AUTHORIZATION 'a';", &["a"]),
            ("ALTER TABLE t RENAME TO u;", &[]),
            ("ALTER TABLE t ATTACH PARTITION p FOR VALUES FROM (1) TO (2);", &[]),
        ];
        for (text, roles) in cases {
            assert_eq!(statement(text).roles(), roles, "{text}");
        }
    }
}
