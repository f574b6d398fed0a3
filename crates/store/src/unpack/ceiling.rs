//! How much an archive may hold, since a small one can unpack to any size.

use std::io;
use std::path::Path;

use bytesize::ByteSize;

use super::refuse;

/// Linux takes no longer path.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Ceiling {
    pub bytes: u64,
    pub members: u64,
    /// Of all names together, which are kept in memory.
    pub name_bytes: u64,
}

impl Ceiling {
    pub const USUAL: Self = Self { bytes: 128 << 30, members: 4_000_000, name_bytes: 512 << 20 };
}

/// What an archive has held so far.
#[derive(Default)]
pub(super) struct Tally {
    bytes: u64,
    members: u64,
    name_bytes: u64,
}

impl Tally {
    /// Counts a member by its header, before any of it is written.
    pub fn add(&mut self, name: &Path, size: u64, ceiling: Ceiling) -> io::Result<()> {
        let length = name.as_os_str().len();
        self.bytes = self.bytes.saturating_add(size);
        self.members += 1;
        self.name_bytes += length as u64;
        let excess = if length > MAX_NAME_BYTES {
            format!("{MAX_NAME_BYTES} bytes in one name")
        } else if self.bytes > ceiling.bytes {
            format!("{} of files", ByteSize(ceiling.bytes))
        } else if self.members > ceiling.members {
            format!("{} files", ceiling.members)
        } else if self.name_bytes > ceiling.name_bytes {
            format!("{} of names", ByteSize(ceiling.name_bytes))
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
        let ceiling = Ceiling { bytes: 4, members: 3, name_bytes: 5 };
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
            let error = for_each(archive(members).as_slice(), ceiling, count).err().map(|it| it.to_string());
            let said =
                refusal.map(|it| format!("cannot read the archive: it holds more than the limit of {it}"));
            assert_eq!((visited, error), (visits, said));
        }
    }
}
