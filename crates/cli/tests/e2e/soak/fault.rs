//! What can go wrong, and finding the process to kill.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Victim),
    FullDisk,
    CutDownload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Client,
    Keeper,
    Agent,
    /// The server's first process, or one that `initdb` runs.
    Postgres,
    /// Its checkpointer, whose death the server takes for a crash, as it does a backend's.
    PostgresChild,
    App,
}

/// A process that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    /// Its arguments, with spaces between them.
    pub command: String,
}

impl Process {
    /// Those of the soak's PID namespace.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn read(id: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        let command = fs::read_to_string(format!("/proc/{id}/cmdline")).ok()?.replace('\0', " ");
        Some(Self { id, parent: fields.next()?.parse().ok()?, command })
    }

    /// A cycle's client and its keeper, with all that descends from them.
    pub fn family(client: Option<u32>, stack: &str) -> Vec<Self> {
        let keeper = format!("sandtest-keeper {stack} ");
        let is_root = |it: &Self| Some(it.id.cast_unsigned()) == client || it.command == keeper;
        let (mut family, mut others): (Vec<_>, Vec<_>) = Self::all().into_iter().partition(is_root);
        while let Some(child) = others.iter().position(|it| family.iter().any(|kin| kin.id == it.parent)) {
            family.push(others.swap_remove(child));
        }
        family
    }

    fn is(&self, victim: Victim, client: Option<u32>, family: &[Self]) -> bool {
        // Between its fork and its exec, a child looks like its parent.
        let is_fork = family.iter().any(|parent| parent.id == self.parent && parent.command == self.command);
        !is_fork
            && match victim {
                Victim::Client => Some(self.id.cast_unsigned()) == client,
                Victim::Keeper => self.command.starts_with("sandtest-keeper "),
                Victim::Agent => self.command.starts_with("sandtest-agent "),
                Victim::Postgres => {
                    self.command.split(' ').next().is_some_and(|program| program.ends_with("/postgres"))
                }
                Victim::PostgresChild => self.command.starts_with("postgres: checkpointer"),
                Victim::App => self.command.ends_with(" app.py "),
            }
    }

    /// Returns whether it was still there.
    fn kill(&self) -> bool {
        // The descriptor stands for one process, whoever gets the id after it.
        let Ok(handle) = pidfd_open(Pid::from_raw(self.id).unwrap(), PidfdFlags::empty()) else {
            return false;
        };
        Self::read(self.id).as_ref() == Some(self) && pidfd_send_signal(handle, Signal::KILL).is_ok()
    }
}

impl Victim {
    /// Kills it, if a cycle has one just now, and waits until that has taken effect.
    pub fn kill(self, client: Option<u32>, stack: &str, dice: &mut fastrand::Rng) -> Option<String> {
        let family = Process::family(client, stack);
        let candidates: Vec<_> = family.iter().filter(|it| it.is(self, client, &family)).collect();
        let victim = dice.choice(candidates).filter(|victim| victim.kill())?;
        // A server answers a crash by ending its other children.
        let goes =
            |it: &&Process| *it == victim || (self == Self::PostgresChild && it.parent == victim.parent);
        settles(|| family.iter().filter(goes).all(|it| Process::read(it.id).is_none()));
        Some(format!("killed {}: {:.60}", victim.id, victim.command))
    }
}

/// Whether `holds` comes true in the time that the kernel may take to end some processes.
pub fn settles(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}
