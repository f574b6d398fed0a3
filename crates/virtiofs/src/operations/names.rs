//! Requests that find, make, move and remove the names in a folder.

use std::ffi::CStr;

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};

use super::{Call, path_to};
use crate::tree::TOP;

impl Call<'_> {
    pub(super) fn look_up(&mut self) -> Result<()> {
        let name = self.fields.name()?;
        match self.reply_with_entry(name) {
            Err(Errno::NOENT) if self.node != TOP => {
                self.reply.no_entry(self.tree.node(self.node)?.name_lifetime())
            }
            replied => drop(replied?),
        }
        Ok(())
    }

    /// Replies with the entry that `name` leads to, and returns that node.
    pub(super) fn reply_with_entry(&mut self, name: &CStr) -> Result<u64> {
        let node = self.tree.look_up(self.node, name)?;
        self.describe(node).map(|()| node)
    }

    fn describe(&mut self, node: u64) -> Result<()> {
        let attributes = self.tree.attributes(node).inspect_err(|_| self.tree.forget(node, 1))?;
        self.reply.entry(node, self.tree.node(node)?.name_lifetime(), &attributes);
        Ok(())
    }

    pub(super) fn read_link(&mut self) -> Result<()> {
        let target = rustix::fs::readlinkat(self.tree.descriptor(self.node)?, c"", Vec::new())?;
        self.reply.0.extend_from_slice(target.as_bytes());
        Ok(())
    }

    pub(super) fn make_symlink(&mut self) -> Result<()> {
        let (name, target) = (self.fields.name()?, self.fields.text()?);
        rustix::fs::symlinkat(target, self.tree.descriptor(self.node)?, name)?;
        self.reply_with_entry(name).map(drop)
    }

    /// A pipe or socket is only a name here. The guest's kernel does the rest.
    pub(super) fn make_special_file(&mut self) -> Result<()> {
        let (mode, name) = (self.fields.u32()?, self.fields.skip(12)?.name()?);
        let kind = FileType::from_raw_mode(mode);
        if !matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket) {
            return Err(Errno::PERM);
        }
        rustix::fs::mknodat(self.tree.descriptor(self.node)?, name, kind, Mode::from_raw_mode(mode), 0)?;
        self.reply_with_entry(name).map(drop)
    }

    pub(super) fn make_folder(&mut self) -> Result<()> {
        let (mode, name) = (self.fields.u32()?, self.fields.skip(4)?.name()?);
        rustix::fs::mkdirat(self.tree.descriptor(self.node)?, name, Mode::from_raw_mode(mode))?;
        self.reply_with_entry(name).map(drop)
    }

    pub(super) fn link(&mut self) -> Result<()> {
        let (node, name) = (self.fields.u64()?, self.fields.name()?);
        let (file, folder) = (self.tree.descriptor(node)?, self.tree.descriptor(self.node)?);
        rustix::fs::linkat(CWD, path_to(&file), folder, name, AtFlags::SYMLINK_FOLLOW)?;
        self.tree.count_lookup(node, (self.node, name.to_owned()))?;
        self.describe(node)
    }

    pub(super) fn remove(&mut self, flags: AtFlags) -> Result<()> {
        let name = self.fields.name()?;
        rustix::fs::unlinkat(self.tree.descriptor(self.node)?, name, flags)?;
        self.tree.unname(&(self.node, name.to_owned()));
        Ok(())
    }

    pub(super) fn rename(&mut self, with_flags: bool) -> Result<()> {
        let folder = self.fields.u64()?;
        let flags = if with_flags {
            self.fields.u32().and_then(|flags| self.fields.skip(4).map(|_| flags))?
        } else {
            0
        };
        let flags = RenameFlags::from_bits_retain(flags);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let (from, to) =
            ((self.node, self.fields.name()?.to_owned()), (folder, self.fields.name()?.to_owned()));
        rustix::fs::renameat_with(
            self.tree.descriptor(from.0)?,
            &from.1,
            self.tree.descriptor(to.0)?,
            &to.1,
            flags,
        )?;
        let (moved, displaced) = (self.tree.unname(&from), self.tree.unname(&to));
        if let Some(moved) = moved {
            self.tree.name(moved, to);
        }
        if flags.contains(RenameFlags::EXCHANGE)
            && let Some(displaced) = displaced
        {
            self.tree.name(displaced, from);
        }
        Ok(())
    }
}
