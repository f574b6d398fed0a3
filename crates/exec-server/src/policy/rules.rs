//! A policy's entries with their links resolved.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use sandtest_sandbox::Files;
use sandtest_stack::Stack;

use super::request::{Access, Policy, Rule};
use crate::rpc::Result;

/// A rule applies to its path and everything below it, unless a more specific rule does. Parents sort first.
pub(crate) struct Rules(pub(super) BTreeMap<PathBuf, Rule>);

impl Rules {
    pub async fn of(policy: Option<&Policy>, stack: &Stack, files: &Files) -> Result<Self> {
        let temporary = stack.info().env.get("TMPDIR").map(Path::new).filter(|path| path.is_absolute());
        let entries = match policy {
            Some(policy) => policy.entries(temporary)?,
            None => None,
        };
        let Some(entries) = entries else {
            return Ok(Self::new([("/".into(), Rule { access: Access::Write, if_missing: true })]));
        };
        let paths = try_join_all(entries.iter().map(|(path, _)| resolve(files, path))).await?;
        Ok(Self::new(paths.into_iter().zip(entries.into_iter().map(|(_, rule)| rule))))
    }

    fn new(entries: impl IntoIterator<Item = (PathBuf, Rule)>) -> Self {
        let mut rules = BTreeMap::new();
        for (path, rule) in entries {
            rules.entry(path).and_modify(|other: &mut Rule| *other = rule.max(*other)).or_insert(rule);
        }
        Self(rules)
    }

    pub fn allow_everything(&self) -> bool {
        self.all(|access| access == Access::Write)
    }

    pub fn allow_all_reading(&self) -> bool {
        self.all(|access| access != Access::Deny)
    }

    /// What may be done with a path that has been [resolved](resolve).
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|path| self.0.get(path)).map_or(Access::Deny, |rule| rule.access)
    }

    fn all(&self, condition: impl Fn(Access) -> bool) -> bool {
        condition(self.access(Path::new("/"))) && self.0.values().all(|rule| condition(rule.access))
    }
}

/// `path` with the links resolved in its longest existing prefix.
pub(crate) async fn resolve(files: &Files, path: &Path) -> Result<PathBuf> {
    for (missing, start) in path.ancestors().enumerate() {
        match files.canonicalize(start).await {
            Ok(real) => {
                return Ok(real.iter().chain(path.iter().skip(path.iter().count() - missing)).collect());
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::Access::{Deny, Read, Write};
    use super::*;

    fn rules(entries: &[(&str, Access)]) -> Rules {
        Rules::new(entries.iter().map(|&(path, access)| (path.into(), Rule { access, if_missing: true })))
    }

    #[test]
    fn the_most_specific_rule_wins_and_none_means_deny() {
        let rules = rules(&[("/a/b", Read), ("/a", Write), ("/a/c", Deny), ("/a/c", Write)]);
        let access = ["/a/x", "/a/b/x", "/a/bb", "/a/c", "/z"].map(|path| rules.access(Path::new(path)));
        assert_eq!(access, [Write, Read, Write, Deny, Deny]);
    }

    #[test]
    fn only_a_rule_for_the_root_can_open_everything() {
        assert!(rules(&[("/", Write), ("/a", Write)]).allow_everything());
        assert!(!rules(&[("/", Write), ("/a", Read)]).allow_everything());
        assert!(!rules(&[("/a", Write)]).allow_all_reading() && !rules(&[]).allow_all_reading());
    }
}
