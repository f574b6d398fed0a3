//! Facts about the host's file tree.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sandtest_wire::agent::Context;

use crate::Fault;

/// The top-level folders that `image = "host"` shows, where they exist.
pub(crate) const SYSTEM_FOLDERS: [&str; 10] =
    ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

pub(crate) fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// One line of `/proc/self/mountinfo`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct HostMount {
    /// The folder of its file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) file_system: String,
    pub(crate) options: String,
}

pub(crate) fn mounts() -> Result<Vec<HostMount>, Fault> {
    let table = std::fs::read("/proc/self/mountinfo").context("read /proc/self/mountinfo")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse_mount).collect())
}

fn parse_mount(line: &[u8]) -> Option<HostMount> {
    let mut fields = line.split(|&byte| byte == b' ').skip(3);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut rest = fields.skip_while(|&field| field != b"-").map(|field| String::from_utf8_lossy(field));
    Some(HostMount {
        root,
        point,
        file_system: rest.nth(1)?.into_owned(),
        options: rest.nth(1)?.into_owned(),
    })
}

/// The kernel writes white space and backslashes in a path as `\ooo`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (octal, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(octal), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_mount_with_a_space_in_its_path() {
        let mount =
            parse_mount(br"36 35 98:0 /a /mnt/my\040disk rw shared:1 - cgroup cgroup rw,memory").unwrap();
        assert_eq!((mount.root.to_str(), mount.point.to_str()), (Some("/a"), Some("/mnt/my disk")));
        assert_eq!((mount.file_system.as_str(), mount.options.as_str()), ("cgroup", "rw,memory"));
    }
}
