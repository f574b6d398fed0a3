//! A process's mappings, without their contents.

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::open_files::OpenFiles;
use super::pages::Dirty;
use super::remote::Remote;
use super::shared_memory::SharedMemories;
use crate::arch::{CALL_INSTRUCTION, INSTRUCTION_ALIGNMENT};
use crate::error::{Context, refuse};
use crate::image::{Backing, Mapping};
use crate::{Result, data, proc};

const DELETED: &str = " (deleted)";
const KERNEL_MAPPINGS: [&str; 3] = ["[vdso]", "[vvar]", "[vvar_vclock]"];
/// The flags of `smaps` that `madvise` sets.
const ADVICE: [(&str, i32); 5] = [
    ("dc", libc::MADV_DONTFORK),
    ("wf", libc::MADV_WIPEONFORK),
    ("dd", libc::MADV_DONTDUMP),
    ("hg", libc::MADV_HUGEPAGE),
    ("nh", libc::MADV_NOHUGEPAGE),
];
const NOT_SAVED: [(&str, &str); 9] = [
    ("lo", "locked memory"),
    ("ht", "hugetlb memory"),
    ("io", "a device's memory"),
    ("pf", "a device's memory"),
    ("de", "memory of the kernel's, such as a ring for asynchronous I/O"),
    ("ss", "a shadow stack"),
    ("sl", "sealed memory"),
    ("gu", "guard pages"),
    ("mt", "tagged memory"),
];
/// `PROT_BTI`, with which arm64 checks the targets of branches.
const CHECK_BRANCHES: i32 = 0x10;

/// One entry of `/proc/PID/smaps`.
#[derive(Default)]
pub(super) struct Area {
    pub start: u64,
    pub end: u64,
    pub path: String,
    access: String,
    offset: u64,
    device: String,
    inode: u64,
    flags: String,
    protection_key: u64,
    /// In kB: anonymous pages in memory, pages in swap, and pages that another process maps too.
    anonymous: u64,
    swapped: u64,
    shared: u64,
    /// Whether it holds the variables of a program or a library, which the loader has mostly rewritten. As anonymous
    /// memory they need no copying, and only `MADV_DONTNEED`, which nothing uses on them, could tell the difference.
    is_program_data: bool,
}

impl Area {
    fn parse(line: &str) -> Result<Self> {
        let mut words = line.splitn(6, ' ');
        let mut range = words.next().unwrap_or_default().split('-');
        Ok(Self {
            start: proc::number(range.next(), 16)?,
            end: proc::number(range.next(), 16)?,
            access: words.next().unwrap_or_default().to_owned(),
            offset: proc::number(words.next(), 16)?,
            device: words.next().unwrap_or_default().to_owned(),
            inode: proc::number(words.next(), 10)?,
            path: words.next().unwrap_or_default().trim_start().to_owned(),
            ..Self::default()
        })
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|own| own == flag)
    }
}

pub(super) fn read(pid: i32) -> Result<Vec<Area>> {
    let mut areas: Vec<Area> = Vec::new();
    for line in proc::text(format_args!("{pid}/smaps"))?.lines() {
        let (name, value) = line.split_once(' ').unwrap_or_default();
        let number = || proc::number(value.split_whitespace().next(), 10);
        match (name, areas.last_mut()) {
            ("Anonymous:", Some(area)) => area.anonymous = number()?,
            ("Swap:", Some(area)) => area.swapped = number()?,
            ("Shared_Dirty:", Some(area)) => area.shared = number()?,
            ("ProtectionKey:", Some(area)) => area.protection_key = number()?,
            ("VmFlags:", Some(area)) => value.clone_into(&mut area.flags),
            _ if name.ends_with(':') => {}
            _ => areas.push(Area::parse(line)?),
        }
    }
    areas.retain(|area| area.path != "[vsyscall]");
    let programs: HashSet<_> =
        areas.iter().filter(|it| it.access == "r-xp").map(|it| it.path.clone()).collect();
    for area in areas.iter_mut().filter(|area| area.inode != 0 && area.access.ends_with("-p")) {
        let is_mostly_written = 2 * 1024 * area.anonymous >= area.end - area.start;
        area.is_program_data = is_mostly_written && programs.contains(&area.path);
    }
    Ok(areas)
}

/// Where this process has the vDSO and its data, in order, each with whether it is the code.
pub(crate) fn kernel_mappings() -> Result<Vec<(Range<u64>, bool)>> {
    let areas = proc::text("self/maps")?.lines().map(Area::parse).collect::<Result<Vec<_>>>()?;
    let of_the_kernel = areas.into_iter().filter(|area| KERNEL_MAPPINGS.contains(&area.path.as_str()));
    Ok(of_the_kernel.map(|area| (area.start..area.end, area.path == "[vdso]")).collect())
}

/// The address of an instruction for system calls in the vDSO.
pub(crate) fn syscall_instruction(memory: &File, vdso: &Range<u64>) -> Result<u64> {
    let code = data::read(memory, vdso).context("read the vDSO")?;
    let mut offsets = (0..code.len()).step_by(INSTRUCTION_ALIGNMENT);
    match offsets.find(|&offset| code[offset..].starts_with(CALL_INSTRUCTION)) {
        Some(offset) => Ok(vdso.start + offset as u64),
        None => refuse!("has a vDSO that makes no system call"),
    }
}

/// Turns the areas of one process into mappings, and records the files and shared memory behind them.
pub(super) struct Mapper<'a, 'sandbox> {
    pub remote: &'a Remote,
    pub confinement: usize,
    pub open_files: &'a mut OpenFiles<'sandbox>,
    pub shared: &'a mut SharedMemories,
}

impl Mapper<'_, '_> {
    pub fn save(&mut self, area: &Area) -> Result<(Mapping, Dirty)> {
        let bits =
            |pairs: &[(bool, i32)]| pairs.iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum();
        let may = |access| area.access.contains(access);
        let is_shared = may('s');
        let backing = self.backing(area, is_shared)?;
        let mapping = Mapping {
            start: area.start,
            size: area.end - area.start,
            backing,
            protection: bits(&[
                (may('r'), libc::PROT_READ),
                (may('w'), libc::PROT_WRITE),
                (may('x'), libc::PROT_EXEC),
                (area.has("bt"), CHECK_BRANCHES),
            ]),
            protection_key: area.protection_key,
            flags: bits(&[
                (is_shared, libc::MAP_SHARED),
                (!is_shared, libc::MAP_PRIVATE),
                (area.has("gd"), libc::MAP_GROWSDOWN),
                (area.has("nr"), libc::MAP_NORESERVE),
            ]),
            advice: ADVICE.iter().filter(|(flag, _)| area.has(flag)).map(|&(_, advice)| advice).collect(),
            pages: Vec::new(),
        };
        let dirty = match backing {
            // A fork would wipe these pages, so the random generators that rely on that take a new seed.
            _ if is_shared || backing == Backing::Kernel || area.has("wf") => Dirty::None,
            Backing::Anonymous if area.inode != 0 && (mapping.protection != 0 || area.anonymous > 0) => {
                Dirty::All
            }
            _ if area.anonymous + area.swapped == 0 => Dirty::None,
            _ => Dirty::Written { total_kb: area.anonymous, shared_kb: area.shared },
        };
        Ok((mapping, dirty))
    }

    fn backing(&mut self, area: &Area, is_shared: bool) -> Result<Backing> {
        if KERNEL_MAPPINGS.contains(&area.path.as_str()) {
            return Ok(Backing::Kernel);
        }
        if let Some((_, what)) = NOT_SAVED.iter().find(|(flag, _)| area.has(flag)) {
            refuse!("has {what}");
        }
        let (offset, addresses) = (area.offset, area.start..area.end);
        if area.path.starts_with("/SYSV") {
            let memory = self.shared.segment(area.inode, offset)?;
            self.shared.add_mapped(memory, self.remote, addresses, offset, area.swapped > 0)?;
            return Ok(Backing::Shared { memory, offset });
        }
        let is_unnamed = area.path.ends_with(DELETED) || area.path.starts_with("[anon_shmem:");
        let path = if is_unnamed { self.other_name(area) } else { Some(PathBuf::from(&area.path)) };
        match path {
            _ if area.inode == 0 || area.is_program_data || area.path == "/dev/zero" => {
                Ok(Backing::Anonymous)
            }
            Some(path) => {
                let flags = if is_shared && area.has("mw") { libc::O_RDWR } else { libc::O_RDONLY };
                let open_file = self.open_files.add_named(self.confinement, &path, flags, area.inode)?;
                Ok(Backing::File { open_file, offset })
            }
            None => match self.shared.find_open(area.inode, Path::new(&area.path)) {
                Some(memory) => Ok(Backing::Shared { memory, offset }),
                // The JVM unpacks native libraries, loads them and deletes them.
                None if !is_shared => Ok(Backing::Anonymous),
                None => {
                    let memory = self.shared.unnamed(&area.device, area.inode);
                    self.shared.add_mapped(memory, self.remote, addresses, offset, area.swapped > 0)?;
                    Ok(Backing::Shared { memory, offset })
                }
            },
        }
    }

    /// `sem_open` maps a file in `/dev/shm`, links it under the semaphore's name and deletes the first name.
    fn other_name(&self, area: &Area) -> Option<PathBuf> {
        if !area.path.starts_with("/dev/shm/") {
            return None;
        }
        let mut entries =
            std::fs::read_dir(format!("/proc/{}/root/dev/shm", self.remote.pid)).ok()?.flatten();
        Some(Path::new("/dev/shm").join(entries.find(|entry| entry.ino() == area.inode)?.file_name()))
    }
}
