//! Users and groups, read from the files themselves: libc would ask the host, not the image.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::{Error, User};

pub(crate) const USERS: &str = "/etc/passwd";
pub(crate) const GROUPS: &str = "/etc/group";
pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) user: User,
    pub(crate) home: PathBuf,
}

/// Resolves `USER[:GROUP]` as the OCI image specification says.
pub(crate) fn find(spec: &str, users: &str, groups: &str) -> Result<Account, Error> {
    let (user, group) = spec.split_once(':').map_or((spec, None), |(user, group)| (user, Some(group)));
    let unknown = |kind, name: &str, file| Error::UnknownAccount { kind, name: name.to_owned(), file };
    let row = find_row(users, user);
    let field = |index| row.as_ref().and_then(|row| row.get(index).copied());
    let uid = field(2).unwrap_or(if user == "root" { "0" } else { user });
    let uid = uid.parse().map_err(|_| unknown("user", user, USERS))?;
    let gid = match group {
        Some(group) => {
            let gid = find_row(groups, group).map_or(group, |row| row[2]);
            gid.parse().map_err(|_| unknown("group", group, GROUPS))?
        }
        None => field(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
    };
    let home = field(5).filter(|home| home.starts_with('/')).unwrap_or(if uid == 0 { "/root" } else { "/" });
    Ok(Account { user: User { uid, gid }, home: home.into() })
}

/// The fields of the line with this name or id.
pub(crate) fn find_row<'a>(file: &'a str, name_or_id: &str) -> Option<Vec<&'a str>> {
    let mut rows = file.lines().map(|line| line.split(':').collect::<Vec<_>>());
    rows.find(|row| row.len() > 2 && (row[0] == name_or_id || row[2] == name_or_id))
}

/// The topmost layer's version of an account file, or nothing where the image has none.
pub(crate) fn read_from_layers(layers: &[PathBuf], path: &str) -> String {
    let open = |layer: &PathBuf| {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            rustix::fs::openat2(File::open(layer).ok()?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        file.ok().map(File::from)
    };
    let mut bytes = Vec::new();
    if let Some(file) = layers.iter().rev().find_map(open) {
        // A name that is missing for want of the file is reported when it is looked up.
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:1000:100::/home/app:/bin/sh\n";

    #[test]
    fn resolves_every_form_of_user() {
        for (spec, uid, gid, home) in [
            ("app", 1000, 100, "/home/app"),
            ("1000", 1000, 100, "/home/app"),
            ("app:staff", 1000, 50, "/home/app"),
            ("7:8", 7, 8, "/"),
            ("7", 7, 0, "/"),
        ] {
            let expected = Account { user: User { uid, gid }, home: home.into() };
            assert_eq!(find(spec, PASSWD, "staff:x:50:\n").unwrap(), expected, "{spec}");
        }
        assert_eq!(find("root", "", "").unwrap().user, User::ROOT);
    }

    #[test]
    fn names_what_is_unknown() {
        assert!(find("ghost", PASSWD, "").unwrap_err().to_string().contains("no user named `ghost`"));
        assert!(find("app:ghosts", PASSWD, "").unwrap_err().to_string().contains("no group named `ghosts`"));
    }
}
