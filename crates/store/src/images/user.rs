//! Who an image's commands run as. We read its files ourselves, since it may have no libc.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::read_capped;
use crate::unpack::Merged;

/// An image's `USER`, looked up in its own `/etc/passwd` and `/etc/group`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// The user's id.
    pub uid: u32,
    /// The group's id.
    pub gid: u32,
    /// `None` for an id that the image does not list.
    pub name: Option<String>,
    /// `/` if the image lists none.
    pub home: PathBuf,
}

/// A user or group name that an image does not list.
#[derive(Debug, thiserror::Error)]
#[error("the image's {file} does not list `{name}`; use a name from that file, or a number")]
pub struct UnknownAccount {
    name: String,
    file: &'static str,
}

impl User {
    pub(super) fn find(text: &str, layers: &[&Path]) -> Result<Self, UnknownAccount> {
        let root = Merged::root(layers.iter().copied());
        // An unreadable file lists nobody, which is an error only if a name is needed.
        let read = |path: &str| {
            let contents = root.file(Path::new(path)).ok().flatten().and_then(|file| read_capped(&file).ok());
            String::from_utf8_lossy(&contents.unwrap_or_default()).into_owned()
        };
        Self::look_up(text, &read("/etc/passwd"), &read("/etc/group"))
    }

    /// Finds `USER[:GROUP]`, each a name or a number, in the text of the account files. Empty means root.
    pub fn look_up(text: &str, passwd: &str, groups: &str) -> Result<Self, UnknownAccount> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if matches!(user, "" | "root") { "0" } else { user };
        let unknown = |name: &str, file| UnknownAccount { name: name.to_owned(), file };
        let number = user.parse().ok();
        let listed = rows(passwd).find_map(|row| {
            let [name, _, uid, gid, _, home, ..] = row[..] else { return None };
            let home = if home.is_empty() { "/" } else { home };
            let found = Self {
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                name: Some(name.into()),
                home: home.into(),
            };
            number.map_or(name == user, |uid| uid == found.uid).then_some(found)
        });
        let unlisted = number.map(|uid| Self { uid, gid: 0, name: None, home: "/".into() });
        let mut found = listed.or(unlisted).ok_or_else(|| unknown(user, "/etc/passwd"))?;
        if !group.is_empty() {
            let listed = || rows(groups).find(|row| row[0] == group)?.get(2)?.parse().ok();
            let gid = group.parse().ok().or_else(listed).or((group == "root").then_some(0));
            found.gid = gid.ok_or_else(|| unknown(group, "/etc/group"))?;
        }
        Ok(found)
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# users\nroot:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n";
    const GROUPS: &str = "root:x:0:\nstaff:x:50:app\n";

    #[test]
    fn every_form_of_user() {
        for (text, uid, gid, home) in [
            ("", 0, 0, "/root"),
            ("app", 1000, 1001, "/home/app"),
            ("1000", 1000, 1001, "/home/app"),
            ("app:staff", 1000, 50, "/home/app"),
            ("65532", 65532, 0, "/"),
            ("7:8", 7, 8, "/"),
        ] {
            let user = User::look_up(text, PASSWD, GROUPS).unwrap();
            assert_eq!((user.uid, user.gid, user.home), (uid, gid, home.into()), "{text:?}");
        }
        assert_eq!(User::look_up("root:root", "", "").unwrap().uid, 0);
    }

    #[test]
    fn an_unknown_name_never_falls_back_to_root() {
        for (text, file) in [("ghost", "/etc/passwd"), ("app:ghost", "/etc/group")] {
            let error = User::look_up(text, PASSWD, GROUPS).unwrap_err();
            assert_eq!((error.name.as_str(), error.file), ("ghost", file));
        }
    }
}
