//! The system calls whose result depends on a path, and the filter that stops a command at them.

use std::collections::BTreeMap;

use sandtest_wire::agent::Access;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Where among a call's arguments a path is.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    /// This argument is a path, which starts from the working directory.
    Path(usize),
    /// This argument is a folder's descriptor, and the next is a path that starts from there.
    At(usize),
    /// This argument is a descriptor.
    Descriptor(usize),
}

/// A `stat` counts as reading the file. Python, make and cargo take an unchanged size and time to
/// mean unchanged contents, and then use what they made of the file earlier without opening it.
const CALLS: &[(i64, Operand, Access)] = {
    use Access::{Contents, Entries, Kind, Tree};
    use Operand::{At, Descriptor, Path};
    &[
        (libc::SYS_openat, At(0), Contents),
        (libc::SYS_openat2, At(0), Contents),
        (libc::SYS_newfstatat, At(0), Contents),
        (libc::SYS_statx, At(0), Contents),
        (libc::SYS_execve, Path(0), Contents),
        (libc::SYS_execveat, At(0), Contents),
        (libc::SYS_getdents64, Descriptor(0), Entries),
        (libc::SYS_faccessat, At(0), Kind),
        (libc::SYS_faccessat2, At(0), Kind),
        (libc::SYS_readlinkat, At(0), Kind),
        (libc::SYS_chdir, Path(0), Kind),
        (libc::SYS_mkdirat, At(0), Kind),
        (libc::SYS_symlinkat, At(1), Kind),
        (libc::SYS_fchmodat, At(0), Kind),
        (libc::SYS_utimensat, At(0), Kind),
        (libc::SYS_truncate, Path(0), Contents),
        (libc::SYS_unlinkat, At(0), Entries),
        (libc::SYS_linkat, At(0), Contents),
        (libc::SYS_linkat, At(2), Kind),
        (libc::SYS_renameat2, At(0), Tree),
        (libc::SYS_renameat2, At(2), Entries),
        (libc::SYS_renameat, At(0), Tree),
        (libc::SYS_renameat, At(2), Entries),
        // Paths mean something else after this call, so all that they could reach counts.
        (libc::SYS_chroot, Path(0), Tree),
    ]
};

/// The older forms, which newer architectures lack.
#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(i64, Operand, Access)] = {
    use Access::{Contents, Entries, Kind, Tree};
    use Operand::{Descriptor, Path};
    &[
        (libc::SYS_open, Path(0), Contents),
        (libc::SYS_creat, Path(0), Kind),
        (libc::SYS_stat, Path(0), Contents),
        (libc::SYS_lstat, Path(0), Contents),
        (libc::SYS_getdents, Descriptor(0), Entries),
        (libc::SYS_access, Path(0), Kind),
        (libc::SYS_readlink, Path(0), Kind),
        (libc::SYS_mkdir, Path(0), Kind),
        (libc::SYS_symlink, Path(1), Kind),
        (libc::SYS_chmod, Path(0), Kind),
        (libc::SYS_unlink, Path(0), Kind),
        (libc::SYS_rmdir, Path(0), Entries),
        (libc::SYS_link, Path(0), Contents),
        (libc::SYS_link, Path(1), Kind),
        (libc::SYS_rename, Path(0), Tree),
        (libc::SYS_rename, Path(1), Entries),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(i64, Operand, Access)] = &[];

/// The paths that the call with this number takes, and what it learns of each.
pub(super) fn operands(number: u64) -> impl Iterator<Item = (Operand, Access)> {
    let calls = CALLS.iter().chain(OLDER_CALLS).filter(move |(call, ..)| call.cast_unsigned() == number);
    calls.map(|&(_, operand, access)| (operand, access))
}

/// A filter that hands each of these calls, and `ptrace`, to the tracer, with `tag`.
///
/// The agent cannot trace before the command's own `execve` is through, so the filter lets that pass.
/// It knows that call by `first_argv`, the address of its arguments.
pub(super) fn filter(tag: u16, first_argv: u64) -> Result<BpfProgram, BackendError> {
    let mut rules: BTreeMap<_, _> =
        CALLS.iter().chain(OLDER_CALLS).map(|&(call, ..)| (call, vec![])).collect();
    rules.insert(libc::SYS_ptrace, Vec::new());
    let is_later = SeccompCondition::new(1, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, first_argv)?;
    rules.insert(libc::SYS_execve, vec![SeccompRule::new(vec![is_later])?]);
    let action = SeccompAction::Trace(tag.into());
    SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}
