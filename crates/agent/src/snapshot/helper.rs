//! A process in a sandbox that saves it, or restores a snapshot in it, as the host commands.
//!
//! It is not the agent, so the agent's reaper cannot take the stops of the threads that it traces. If it dies, the
//! kernel kills those threads, and no process goes on half restored.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use sandtest_snapshot::{Confinement, Error, Frozen, Sandbox, Snapshot};
use sandtest_wire::agent::snapshot::{Command, Handles, Reply};

use crate::process::{encode_filter, seccomp_filters};
use crate::view::Stage;

pub(super) struct Helper(BufReader<UnixStream>);

impl Helper {
    pub fn new(host: UnixStream) -> Self {
        Self(BufReader::new(host))
    }

    /// Writes the image to `image_file`. Returns whether the server is to keep it.
    pub fn save(&mut self, image_file: &File, data: &File) -> io::Result<bool> {
        let Command::Save(handles) = self.command()? else { return Err(io::ErrorKind::InvalidInput.into()) };
        let saved = open(&handles).and_then(|sandbox| sandtest_snapshot::save(&sandbox, Stage::root(), data));
        let (image, frozen) = match saved {
            Ok(saved) => saved,
            Err(error) => return self.refuse(error),
        };
        self.reply(&Reply::Saved {
            last_pid: image.last_pid,
            outbound: image.outbound_connections().collect(),
        })?;
        let is_kept = self.thaw(frozen)?;
        let mut writer = BufWriter::new(image_file);
        serde_json::to_writer(&mut writer, &image)?;
        writer.flush()?;
        Ok(is_kept)
    }

    pub fn restore(&mut self, snapshot: &Snapshot) -> io::Result<bool> {
        let Command::RestoreFiles = self.command()? else { return Err(io::ErrorKind::InvalidInput.into()) };
        if let Err(error) = snapshot.restore_files(Stage::root()) {
            return self.refuse(error);
        }
        self.reply(&Reply::Done)?;
        let Command::Restore { handles, verify } = self.command()? else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let restored = open(&handles).and_then(|sandbox| {
            let frozen = snapshot.restore(&sandbox)?;
            if verify {
                snapshot.verify(&frozen, &sandbox)?;
            }
            Ok(frozen)
        });
        match restored {
            Ok(frozen) => {
                self.reply(&Reply::Done)?;
                self.thaw(frozen)
            }
            Err(error) => self.refuse(error),
        }
    }

    fn thaw(&mut self, frozen: Frozen) -> io::Result<bool> {
        let Command::Thaw { keep } = self.command()? else { return Err(io::ErrorKind::InvalidInput.into()) };
        frozen.thaw();
        self.reply(&Reply::Done)?;
        Ok(keep)
    }

    fn refuse(&mut self, error: Error) -> io::Result<bool> {
        self.reply(&match error {
            Error::Busy(cause) => Reply::Busy(cause),
            Error::Refused(cause) => Reply::Refused(cause),
        })?;
        Ok(false)
    }

    fn command(&mut self) -> io::Result<Command> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.0.get_mut().write_all((serde_json::to_string(reply)? + "\n").as_bytes())
    }
}

/// Copies the agent's descriptors.
fn open(handles: &Handles) -> sandtest_snapshot::Result<Sandbox> {
    let failed = |error: &dyn std::fmt::Display| {
        Error::Refused(format!("cannot copy the agent's descriptors: {error}"))
    };
    let agent =
        rustix::process::pidfd_open(Pid::INIT, PidfdFlags::empty()).map_err(|error| failed(&error))?;
    let copy = |number| {
        rustix::process::pidfd_getfd(&agent, number, PidfdGetfdFlags::empty()).map_err(|error| failed(&error))
    };
    let mut sandbox = Sandbox { confinements: Vec::new(), outputs: Vec::new() };
    for process in handles {
        let filters =
            seccomp_filters(process.emulate_root).map_err(|fault| Error::Refused(fault.to_string()))?;
        let filters = filters.into_iter().map(encode_filter).collect();
        sandbox.confinements.push(Confinement::new(
            copy(process.user_namespace)?,
            copy(process.mount_namespace)?,
            filters,
        )?);
        for &output in &process.outputs {
            sandbox.outputs.push(copy(output)?);
        }
    }
    Ok(sandbox)
}
