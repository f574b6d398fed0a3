//! The agent's own log, which goes to the host because the agent has no terminal.

use std::io::{self, Write};

use sandtest_wire::Stream;
use sandtest_wire::agent::Fault;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::serve::reply;

/// Lines past this many are dropped while the host does not read, so that logging never blocks the agent.
const BACKLOG: usize = 4096;

/// Starts the log and sends its lines until the host drops the stream.
pub(crate) async fn follow(setting: &str, mut stream: Stream) -> io::Result<()> {
    let (sender, mut lines) = mpsc::channel(BACKLOG);
    let started = sandtest_logging::start(setting, move || Lines(sender.clone()));
    reply(&mut stream, started.map_err(|error| Fault::new("start the agent's log", error))).await?;
    while let Some(line) = lines.recv().await {
        stream.write_all(&line).await?;
    }
    Ok(())
}

struct Lines(mpsc::Sender<Vec<u8>>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(room) = self.0.try_reserve() {
            room.send(line.to_vec());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
