//! Reading the sandbox's `/proc`.

use std::fmt::Display;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::error::{Context, refuse};
use crate::{Error, Result};

/// The contents of `/proc/{path}`.
pub(crate) fn bytes(path: impl Display) -> Result<Vec<u8>> {
    fs::read(format!("/proc/{path}")).context(format_args!("read /proc/{path}"))
}

/// The same as text. A file name that is not UTF-8 is changed, so that it fails when it is opened.
pub(crate) fn text(path: impl Display) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(path)?).into_owned())
}

pub(crate) fn write(path: impl Display, value: impl Display) -> Result<()> {
    fs::write(format!("/proc/{path}"), value.to_string()).context(format_args!("write /proc/{path}"))
}

pub(crate) fn link(path: impl Display) -> Result<PathBuf> {
    fs::read_link(format!("/proc/{path}")).context(format_args!("read /proc/{path}"))
}

/// The inode that `/proc/{path}` leads to.
pub(crate) fn inode(path: impl Display) -> Result<u64> {
    Ok(fs::metadata(format!("/proc/{path}")).context(format_args!("read /proc/{path}"))?.ino())
}

/// The entries of `/proc/{path}` that are numbers, in order. There are none if the folder has gone.
pub(crate) fn numbers(path: impl Display) -> Vec<i32> {
    let entries = fs::read_dir(format!("/proc/{path}")).into_iter().flatten().flatten();
    let mut numbers: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// The name of a process, for a message.
pub(crate) fn name(pid: i32) -> String {
    text(format_args!("{pid}/comm")).unwrap_or_default().trim_end().to_owned()
}

/// A path that leads this process to one of its own descriptors.
pub(crate) fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

/// What follows `name` in the first line that starts with it.
pub(crate) fn line<'a>(lines: &'a str, name: &str) -> Result<&'a str> {
    match lines.lines().find_map(|line| line.strip_prefix(name)) {
        Some(value) => Ok(value.trim()),
        None => refuse!("needs a kernel that shows `{name}`"),
    }
}

/// The number that follows `name` in the first line that starts with it.
pub(crate) fn field<T: TryFrom<i128>>(lines: &str, name: &str, radix: u32) -> Result<T> {
    number(line(lines, name)?.split(' ').next(), radix)
}

/// The number after the first `name` in a line such as `tfd: 5 events: 19` or `wd:1 ino:2a`.
pub(crate) fn number_after<T: TryFrom<i128>>(line: &str, name: &str, radix: u32) -> Result<T> {
    number(line.split_once(name).and_then(|(_, rest)| rest.split_whitespace().next()), radix)
}

pub(crate) fn number<T: TryFrom<i128>>(word: Option<&str>, radix: u32) -> Result<T> {
    let number = word.and_then(|word| i128::from_str_radix(word, radix).ok()?.try_into().ok());
    number
        .ok_or_else(|| Error::Refused(format!("shows `{}` in /proc for a number", word.unwrap_or_default())))
}
