use futures_util::StreamExt;
pub use rustix::process::Signal;
use sandtest_wire::Reader;
use sandtest_wire::agent::{EventCodec, Request};
use tokio_util::codec::FramedRead;

use crate::{Activity, Error, Event, Exit, Pid, Reads, Sandbox, Stream, TerminalSize, Writer};

/// A process in a sandbox. Its three parts can go to different tasks.
#[derive(Debug)]
pub struct Process {
    /// Its input, if that is piped or a terminal. Dropping this ends the input.
    pub stdin: Option<Writer>,
    /// Its output and its end.
    pub events: Events,
    /// Signals and the like.
    pub control: Control,
}

impl Process {
    pub(crate) fn new(
        sandbox: Sandbox,
        pid: Pid,
        stream: Stream,
        piped_stdin: bool,
        kill_on_drop: bool,
    ) -> Self {
        let (reader, writer) = stream.into_split();
        let control = Control { sandbox, pid };
        let frames = FramedRead::new(reader, EventCodec::default());
        let events = Events { frames, control: control.clone(), exit: None, kill_on_drop };
        Self { stdin: piped_stdin.then_some(writer), events, control }
    }
}

/// What a process does, in order. While nobody reads, it blocks on its output; once this is dropped,
/// its output is thrown away.
#[derive(Debug)]
pub struct Events {
    frames: FramedRead<Reader, EventCodec>,
    control: Control,
    exit: Option<Exit>,
    kill_on_drop: bool,
}

impl Events {
    /// The next event, or `None` once the process has exited and nothing holds its output open.
    ///
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        let sandbox = &self.control.sandbox;
        let event = self.frames.next().await.transpose().map_err(|error| sandbox.lost(error))?;
        match event {
            Some(Event::Exited(exit)) => self.exit = Some(exit),
            None if self.exit.is_none() => return Err(sandbox.lost(std::io::ErrorKind::UnexpectedEof.into())),
            _ => {}
        }
        Ok(event)
    }

    /// Throws output away until the process exits.
    pub async fn exit(&mut self) -> Result<Exit, Error> {
        loop {
            if let Some(exit) = self.exit {
                return Ok(exit);
            }
            self.next().await?;
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if self.kill_on_drop
            && self.exit.is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let control = self.control.clone();
            runtime.spawn(async move { control.signal_group(Signal::KILL).await });
        }
    }
}

/// Acts on a process. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Control {
    sandbox: Sandbox,
    pid: Pid,
}

impl Control {
    /// Its id inside the sandbox.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Signals the process alone. Returns whether it was still running.
    pub async fn signal(&self, signal: Signal) -> Result<bool, Error> {
        self.sandbox.call(&Request::Signal(self.pid, signal.as_raw())).await
    }

    /// Signals the process and the children that stayed in its group. Returns whether any was left.
    pub async fn signal_group(&self, signal: Signal) -> Result<bool, Error> {
        self.sandbox.call(&Request::SignalGroup(self.pid, signal.as_raw())).await
    }

    /// Resizes its terminal.
    pub async fn resize(&self, size: TerminalSize) -> Result<(), Error> {
        self.sandbox.call(&Request::Resize(self.pid, size)).await
    }

    /// How much it has written by now, and whether it has ended: a barrier to read [`Events`] up to.
    pub async fn activity(&self) -> Result<Activity, Error> {
        self.sandbox.call(&Request::Inspect(self.pid)).await
    }

    /// What it and its descendants have read in the [observed](crate::Command::observe) folders. This
    /// ends the observation.
    pub async fn take_reads(&self) -> Result<Reads, Error> {
        self.sandbox.call(&Request::TakeReads(self.pid)).await
    }
}
