//! Starting a command in a view.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit};
use sandtest_wire::agent::{Context, Fault, ResourceLimit, Spawn, User, ViewId};

use super::pump::{Started, Tracked};
use super::{Processes, seccomp, snapshot, stdio, to_wire};
use crate::launch::write_maps;
use crate::sys::{self, Confinement, Program};
use crate::view::{Stage, View};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const RESOURCES: [(&str, Resource); 16] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("locks", Resource::Locks),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

/// Where a command is to run.
pub(super) struct Placement<'a> {
    /// Its `/dev`, as the agent reaches it.
    pub(super) dev: &'a Path,
    pub(super) namespaces: &'a [BorrowedFd<'a>],
    /// A limit to set in addition to those that the command asks for.
    pub(super) limit: Option<(Resource, Rlimit)>,
}

impl Processes {
    /// Does ahead of time what the first command of `user` would wait for.
    pub(crate) fn prepare_for(&self, user: User) -> Result<(), Fault> {
        namespace_of(&mut self.users.lock(), user)?;
        seccomp::filters(false).map(drop)
    }

    pub(crate) fn spawn(&self, id: ViewId, view: &View, spawn: &Spawn) -> Result<Started, Fault> {
        let mut users = self.users.lock();
        let own = if spawn.apart { Some(user_namespace(spawn.user)?) } else { None };
        let user: &File = match &own {
            Some(own) => own,
            None => namespace_of(&mut users, spawn.user)?,
        };
        let namespaces: Vec<_> = view.namespaces().chain([user.as_fd()]).collect();
        let started =
            self.spawn_in(&Placement { dev: &Stage::dev(), namespaces: &namespaces, limit: None }, spawn)?;
        started.process.origin.get_or_init(|| snapshot::state_of(to_wire(started.process.pid), id, spawn));
        Ok(started)
    }

    pub(super) fn spawn_in(&self, placement: &Placement<'_>, spawn: &Spawn) -> Result<Started, Fault> {
        let name = spawn.argv.first().ok_or_else(|| Fault::new("start a process", "the command is empty"))?;
        let program = program(name, spawn).context(format_args!("start {name}"))?;
        let cwd =
            CString::new(spawn.cwd.as_os_str().as_encoded_bytes()).context("use the working directory")?;
        let limits = std::iter::once(Ok((Resource::Nofile, self.open_files)))
            .chain(spawn.limits.iter().map(resource_limit))
            .chain(placement.limit.map(Ok))
            .collect::<Result<Vec<_>, _>>()?;
        let (ours, theirs) = stdio::open(spawn, placement.dev).context("connect a process's streams")?;
        let mut observer = self.observer.lock();
        let observer_filter = if spawn.observe.is_empty() { None } else { observer.next_filter(&program)? };
        // What an observed command builds is cached, so it keeps the real time.
        let clock_filter = if spawn.observe.is_empty() { self.clock.lock().filter()? } else { None };
        let confinement = Confinement {
            stdio: theirs.each_ref().map(AsFd::as_fd),
            on_terminal: spawn.terminal.is_some(),
            expendable: self.oom_events.is_some(),
            namespaces: placement.namespaces,
            cwd: &cwd,
            limits: &limits,
            filters: &seccomp::filters(spawn.emulate_root)?,
            tracing_filter: observer_filter.as_deref().or(clock_filter),
            is_traced: false.into(),
        };
        let oom_kills = self.oom_kills();
        let pid = sys::start_command(&program, &confinement).or_else(|(step, error)| {
            let action = match step.as_str() {
                sys::EXECUTE => format!("run {name}"),
                sys::ENTER => format!("enter {}", spawn.cwd.display()),
                other => other.to_owned(),
            };
            Err(error)
                .context(action)
                .map_err(|fault| Fault { is_exec_failure: step == sys::EXECUTE, ..fault })
        })?;
        if confinement.is_traced.get() && clock_filter.is_some() {
            self.clock.lock().attach(pid)?;
        } else if confinement.is_traced.get() {
            observer.attach(pid, &program, spawn.observe.clone())?;
        }
        let process = Arc::new(Tracked::new(pid, &ours, oom_kills));
        self.started.lock().insert(to_wire(pid), Arc::clone(&process));
        Ok(Started { process, streams: ours })
    }
}

fn program(name: &str, spawn: &Spawn) -> std::io::Result<Program> {
    let path =
        spawn.env.iter().find(|(variable, _)| variable == "PATH").map_or(DEFAULT_PATH, |(_, path)| path);
    let candidates = if name.contains('/') || name.is_empty() {
        vec![name.to_owned()]
    } else {
        path.split(':')
            .map(|folder| format!("{}/{name}", if folder.is_empty() { "." } else { folder }))
            .collect()
    };
    let argv =
        [spawn.arg0.as_deref().unwrap_or(name)].into_iter().chain(spawn.argv[1..].iter().map(String::as_str));
    Program::new(candidates, argv, spawn.env.iter().map(|(variable, value)| format!("{variable}={value}")))
}

fn resource_limit(limit: &ResourceLimit) -> Result<(Resource, Rlimit), Fault> {
    let known = RESOURCES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&limit.resource));
    let (_, resource) = known.ok_or_else(|| {
        let names = RESOURCES.map(|(name, _)| name).join(", ");
        Fault::new(format_args!("limit `{}`", limit.resource), format_args!("the resources are {names}"))
    })?;
    Ok((*resource, Rlimit { current: Some(limit.soft), maximum: Some(limit.hard) }))
}

pub(super) fn namespace_of(users: &mut HashMap<User, File>, user: User) -> Result<&File, Fault> {
    Ok(match users.entry(user) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(user_namespace(user)?),
    })
}

/// A namespace in which the sandbox's root appears as `user`. It owns none of the sandbox's mounts or
/// its network, so even its root can change neither.
fn user_namespace(user: User) -> Result<File, Fault> {
    sys::hold_user_namespace(|holder| {
        write_maps(holder, &format!("{} 0 1", user.uid), &format!("{} 0 1", user.gid), false)?;
        File::open(format!("/proc/{}/ns/user", holder.as_raw_nonzero()))
            .context("open a nested user namespace")
    })
}
