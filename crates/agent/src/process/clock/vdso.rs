//! Makes a process's vDSO read clocks through system calls, which a seccomp filter can see.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use elf::ElfBytes;
use elf::endian::NativeEndian;
use rustix::process::Pid;
use sandtest_snapshot::tracee;

/// Each function, without the prefix that it has on this processor, and the call that does the same.
const FUNCTIONS: &[(&str, i64)] = &[
    ("clock_gettime", libc::SYS_clock_gettime),
    ("gettimeofday", libc::SYS_gettimeofday),
    #[cfg(target_arch = "x86_64")]
    ("time", libc::SYS_time),
];
/// A function that is only a jump is shorter than our code, but is padded up to the start of the next.
const FUNCTION_ALIGNMENT: u64 = 16;

/// The vDSO of a stopped process.
pub(super) struct Vdso {
    memory: File,
    /// The code that has yet to be written, with its address.
    patches: Vec<(u64, Vec<u8>)>,
}

impl Vdso {
    pub(super) fn of(thread: Pid) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))?;
        let maps = fs::read(format!("/proc/{thread}/maps"))?;
        // A process with no vDSO makes system calls anyway.
        let Some((start, end)) = String::from_utf8_lossy(&maps).lines().find_map(vdso_range) else {
            return Ok(Self { memory, patches: Vec::new() });
        };
        let mut image = vec![0; usize::try_from(end - start).map_err(io::Error::other)?];
        memory.read_exact_at(&mut image, start)?;
        let patches = patches(&image)?.into_iter().map(|(offset, code)| (start + offset, code)).collect();
        Ok(Self { memory, patches })
    }

    /// Whether a thread that is at `address` would go on in the middle of the new code.
    pub(super) fn would_overwrite(&self, address: u64) -> bool {
        self.patches.iter().any(|(start, code)| (start + 1..start + code.len() as u64).contains(&address))
    }

    /// The kernel gives the process a copy of the page, as it does for a debugger's breakpoint.
    pub(super) fn patch(&self) -> io::Result<()> {
        self.patches.iter().try_for_each(|(address, code)| self.memory.write_all_at(code, *address))
    }
}

fn vdso_range(line: &str) -> Option<(u64, u64)> {
    let (start, end) = line.strip_suffix(" [vdso]")?.split_once(' ')?.0.split_once('-')?;
    Some((u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?))
}

/// The code that `image` lacks, with its offset.
fn patches(image: &[u8]) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let file = ElfBytes::<NativeEndian>::minimal_parse(image).map_err(io::Error::other)?;
    let table = file.dynamic_symbol_table().map_err(io::Error::other)?;
    let (symbols, names) = table.ok_or_else(|| io::Error::other("its vDSO has no symbols"))?;
    let mut patches = Vec::new();
    for symbol in symbols {
        let name = names.get(symbol.st_name as usize).map_err(io::Error::other)?;
        let bare = name.strip_prefix("__vdso_").or_else(|| name.strip_prefix("__kernel_"));
        let Some(&(_, number)) = FUNCTIONS.iter().find(|(function, _)| bare == Some(function)) else {
            continue;
        };
        let code = tracee::function_for_call(number.try_into().map_err(io::Error::other)?);
        if symbol.st_size < code.len() as u64 && symbol.st_value % FUNCTION_ALIGNMENT != 0 {
            return Err(io::Error::other(format!("this kernel's `{name}` is too short to be replaced")));
        }
        let present = usize::try_from(symbol.st_value).ok().and_then(|offset| image.get(offset..));
        if !present.is_some_and(|present| present.starts_with(&code)) {
            patches.push((symbol.st_value, code));
        }
    }
    Ok(patches)
}
