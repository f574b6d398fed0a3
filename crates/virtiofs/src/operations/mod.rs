//! What each request does on the host. Its fields are untrusted. The guest's kernel checks permissions.

mod contents;
mod names;

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid};
use rustix::io::{Errno, Result};

use crate::fuse::{Fields, Reply, opcode};
use crate::tree::Tree;

/// One request, about `node`.
struct Call<'a> {
    tree: &'a mut Tree,
    node: u64,
    fields: Fields<'a>,
    reply: Reply,
}

/// The bytes to send back, which for some requests are none.
pub(crate) fn handle(tree: &mut Tree, request: &[u8]) -> Vec<u8> {
    let mut fields = Fields(request);
    let Ok((opcode, serial, node)) = header(&mut fields) else { return Vec::new() };
    let mut call = Call { tree, node, fields, reply: Reply::new() };
    let outcome = call.dispatch(opcode);
    match opcode {
        opcode::FORGET | opcode::BATCH_FORGET => Vec::new(),
        _ => call.reply.finish(serial, outcome),
    }
}

fn header(fields: &mut Fields<'_>) -> Result<(u32, u64, u64)> {
    let header = (fields.skip(4)?.u32()?, fields.u64()?, fields.u64()?);
    // Who asks does not matter: a sandbox has one user.
    fields.skip(16).map(|_| header)
}

/// A path to the file that `descriptor` refers to, for calls that do not accept an `O_PATH` descriptor.
fn path_to(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

impl Call<'_> {
    fn dispatch(&mut self, opcode: u32) -> Result<()> {
        match opcode {
            opcode::INIT => self.reply.init(self.fields.skip(8)?.u32()?, self.fields.u32()?),
            opcode::DESTROY => {}
            opcode::FORGET => self.tree.forget(self.node, self.fields.u64()?),
            opcode::BATCH_FORGET => self.forget_many()?,
            opcode::GETATTR => self.reply.attributes(&self.tree.attributes(self.node)?),
            opcode::SETATTR => self.change_attributes()?,
            opcode::STATFS => self.reply.space(&rustix::fs::fstatvfs(self.tree.descriptor(self.node)?)?),
            opcode::LOOKUP => self.look_up()?,
            opcode::READLINK => self.read_link()?,
            opcode::SYMLINK => self.make_symlink()?,
            opcode::MKNOD => self.make_special_file()?,
            opcode::MKDIR => self.make_folder()?,
            opcode::LINK => self.link()?,
            opcode::UNLINK => self.remove(AtFlags::empty())?,
            opcode::RMDIR => self.remove(AtFlags::REMOVEDIR)?,
            opcode::RENAME => self.rename(false)?,
            opcode::RENAME2 => self.rename(true)?,
            opcode::CREATE => self.create()?,
            opcode::OPEN => self.open()?,
            opcode::READ => self.read()?,
            opcode::WRITE => self.write()?,
            opcode::FALLOCATE => self.allocate()?,
            opcode::FSYNC | opcode::FSYNCDIR => self.sync()?,
            opcode::RELEASE => self.release()?,
            opcode::OPENDIR => self.open_folder()?,
            opcode::READDIR => self.list()?,
            opcode::RELEASEDIR => drop(self.tree.node(self.node)?.listings.remove(&self.fields.u64()?)),
            opcode::IOCTL => return Err(Errno::NOTTY),
            // After `ENOSYS` the guest does without the operation, or emulates it, and does not ask again.
            _ => return Err(Errno::NOSYS),
        }
        Ok(())
    }

    fn forget_many(&mut self) -> Result<()> {
        self.fields.skip(8)?;
        while !self.fields.0.is_empty() {
            self.tree.forget(self.fields.u64()?, self.fields.u64()?);
        }
        Ok(())
    }

    fn change_attributes(&mut self) -> Result<()> {
        const MODE: u32 = 1;
        const USER: u32 = 1 << 1;
        const GROUP: u32 = 1 << 2;
        const SIZE: u32 = 1 << 3;
        const ACCESSED: u32 = 1 << 4;
        const MODIFIED: u32 = 1 << 5;
        const ACCESSED_NOW: u32 = 1 << 7;
        const MODIFIED_NOW: u32 = 1 << 8;

        let fields = &mut self.fields;
        let (given, size) = (fields.u32()?, fields.skip(12)?.u64()?);
        let seconds = [fields.skip(8)?.u64()?, fields.u64()?];
        let nanoseconds = [fields.skip(8)?.u32()?, fields.u32()?];
        let (mode, user, group) = (fields.skip(4)?.u32()?, fields.skip(4)?.u32()?, fields.u32()?);
        let has = |flags| given & flags != 0;
        let file = self.tree.descriptor(self.node)?;

        if has(USER | GROUP) {
            let id = |flag, id| Some(id).filter(|&id| has(flag) && id != u32::MAX);
            let (user, group) = (id(USER, user).map(Uid::from_raw), id(GROUP, group).map(Gid::from_raw));
            rustix::fs::chownat(&file, c"", user, group, AtFlags::EMPTY_PATH)?;
        }
        if has(MODE) {
            rustix::fs::chmod(path_to(&file), Mode::from_raw_mode(mode))?;
        }
        if has(SIZE) {
            let writer = match self.tree.node(self.node)?.writer.clone() {
                Some(writer) => writer,
                None => self.reopen(self.node, OFlags::WRONLY)?,
            };
            rustix::fs::ftruncate(writer, size)?;
        }
        if has(ACCESSED | MODIFIED) {
            let time = |which: usize, set, now| match (has(set), has(now)) {
                (false, _) => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                (true, true) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
                (true, false) => {
                    Timespec { tv_sec: seconds[which].cast_signed(), tv_nsec: nanoseconds[which].into() }
                }
            };
            let (last_access, last_modification) =
                (time(0, ACCESSED, ACCESSED_NOW), time(1, MODIFIED, MODIFIED_NOW));
            let times = Timestamps { last_access, last_modification };
            rustix::fs::utimensat(CWD, path_to(&file), &times, AtFlags::empty())?;
        }
        self.reply.attributes(&self.tree.attributes(self.node)?);
        Ok(())
    }
}
