//! The system calls that commands may not make, and those that succeed without effect.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use sandtest_wire::agent::Fault;
use seccompiler::{
    BackendError, BpfProgram, BpfProgramRef, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

/// Ways to leave a view or reach beyond the sandbox, and parts of the kernel that are often attacked
/// and that an app under test does not need.
const REFUSED: &[i64] = &[
    libc::SYS_unshare,
    libc::SYS_setns,
    // A filter cannot read the flags of `clone3`. Callers fall back to `clone`.
    libc::SYS_clone3,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    // The caller's keyrings are not namespaced.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_io_uring_setup,
    libc::SYS_syslog,
    libc::SYS_kexec_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
];
const NEW_NAMESPACES: [libc::c_int; 2] = [libc::CLONE_NEWUSER, libc::CLONE_NEWNS];
/// With one mapped id these would fail. Package managers only need them to succeed.
const FAKED: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
    libc::SYS_capset,
];
/// On x86-64, every call exists a second time under a number with bit 30 set. This refuses those.
const REFUSE_X32: [sock_filter; 3] = {
    const LOAD_WORD: u16 = 0x20;
    const JUMP_IF_SET: u16 = 0x45;
    const RETURN: u16 = 0x06;
    [
        sock_filter { code: LOAD_WORD, jt: 0, jf: 0, k: 0 },
        sock_filter { code: JUMP_IF_SET, jt: 0, jf: 1, k: 1 << 30 },
        sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned() },
    ]
};

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

static REFUSE: LazyLock<Result<BpfProgram, BackendError>> = LazyLock::new(|| {
    let mut rules = always(REFUSED);
    let has_flag = |flag: libc::c_int| {
        let flag = flag.cast_unsigned().into();
        first_argument(SeccompCmpOp::MaskedEq(flag), flag)
    };
    rules.insert(libc::SYS_clone, NEW_NAMESPACES.map(has_flag).into_iter().collect::<Result<_, _>>()?);
    // A network namespace does not separate the sockets that lead to a hypervisor.
    rules.insert(
        libc::SYS_socket,
        vec![first_argument(SeccompCmpOp::Eq, libc::AF_VSOCK.cast_unsigned().into())?],
    );
    // "Not implemented" makes programs try another way, where "not permitted" makes them give up.
    Ok(REFUSE_X32.into_iter().chain(compile(rules, libc::ENOSYS)?).collect())
});
static FAKE: LazyLock<Result<BpfProgram, BackendError>> = LazyLock::new(|| compile(always(FAKED), 0));

pub(crate) fn filters(emulate_root: bool) -> Result<Vec<BpfProgramRef<'static>>, Fault> {
    let chosen = [&REFUSE].into_iter().chain(emulate_root.then_some(&FAKE));
    chosen
        .map(|filter| filter.as_deref().map_err(|error| Fault::new("build the seccomp filter", error)))
        .collect()
}

/// A filter's instructions as the kernel reads them.
pub(crate) fn encode(filter: BpfProgramRef<'_>) -> Vec<u8> {
    let bytes = |&sock_filter { code, jt, jf, k }| {
        [code.to_ne_bytes().as_slice(), &[jt, jf], &k.to_ne_bytes()].concat()
    };
    filter.iter().flat_map(bytes).collect()
}

fn always(calls: &[i64]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn first_argument(comparison: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value)?])
}

fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let action = SeccompAction::Errno(errno.cast_unsigned());
    SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}
