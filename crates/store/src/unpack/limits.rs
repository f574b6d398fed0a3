//! How much an archive may hold, since a small one can unpack to any size.

use std::io;
use std::path::Path;

use bytesize::ByteSize;

use super::refuse;

/// Linux takes no longer path.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub bytes: u64,
    pub members: u64,
    /// The length of all names together, since they are kept in memory.
    pub name_bytes: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self { bytes: 128 << 30, members: 4_000_000, name_bytes: 512 << 20 };
}

/// What an archive has held so far.
#[derive(Default)]
pub(super) struct Totals {
    bytes: u64,
    members: u64,
    name_bytes: u64,
}

impl Totals {
    /// Counts a member by its header, before any of it is written.
    pub fn add(&mut self, name: &Path, size: u64, limits: Limits) -> io::Result<()> {
        let length = name.as_os_str().len();
        self.bytes = self.bytes.saturating_add(size);
        self.members += 1;
        self.name_bytes += length as u64;
        let excess = if length > MAX_NAME_BYTES {
            format!("{MAX_NAME_BYTES} bytes in one name")
        } else if self.bytes > limits.bytes {
            format!("{} of files", ByteSize(limits.bytes))
        } else if self.members > limits.members {
            format!("{} files", limits.members)
        } else if self.name_bytes > limits.name_bytes {
            format!("{} of names", ByteSize(limits.name_bytes))
        } else {
            return Ok(());
        };
        Err(refuse(format!("it holds more than the limit of {excess}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unpack::member::for_each;
    use crate::unpack::tests::archive;

    #[test]
    fn an_archive_is_refused_at_the_first_member_that_is_too_much() {
        let limits = Limits { bytes: 4, members: 3, name_bytes: 5 };
        for (members, visits, refusal) in [
            (&["a=12", "b=34", "cde"][..], 3, None),
            (&["a=12", "b=345"], 1, Some("4 B of files")),
            (&["a", "b", "c", "d"], 3, Some("3 files")),
            (&["abc", "def"], 1, Some("5 B of names")),
        ] {
            let mut visited = 0;
            let count = |_: crate::unpack::Member<'_>| {
                visited += 1;
                Ok(())
            };
            let error = for_each(archive(members).as_slice(), limits, count).err().map(|it| it.to_string());
            let said =
                refusal.map(|it| format!("cannot read the archive: it holds more than the limit of {it}"));
            assert_eq!((visited, error), (visits, said));
        }
    }
}
