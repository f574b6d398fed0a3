//! The server that shows host folders to a microVM, over virtiofs.
//!
//! It starts with nothing to show, and takes [`ControlRequest`]s on its standard input. Each export is held by
//! a descriptor and walked one name at a time, with no `..` and no link followed, so the guest reaches
//! nothing else whatever it sends. A withdrawn export is gone at once, open files included.

mod device;
mod fuse;
mod operations;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use self::tree::Tree;

/// The `argv[0]` that tells the sandtest binary to be this server.
pub const PROGRAM_NAME: &str = "sandtest-files";
/// How many requests fit in each of the device's queues.
pub const QUEUE_SIZE: usize = 1024;

/// A request from the host, as one line of JSON. The reply is a line too: empty, or what went wrong.
#[derive(Debug, Serialize, Deserialize)]
pub enum ControlRequest {
    /// Waits for QEMU on a socket at this path.
    Listen(PathBuf),
    /// Adds these to the file system's top folder.
    Export(Vec<Export>),
    /// Takes away the exports with these names.
    Withdraw(Vec<String>),
}

/// A file or folder for the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    /// Its name in the top folder.
    pub name: String,
    /// Where the server finds it.
    pub path: PathBuf,
    /// Whether others may change it while it is exported. Otherwise the guest may cache what it saw for a second.
    pub live: bool,
}

/// Handles control requests until the standard input ends.
pub fn run() -> io::Result<()> {
    // Abort on any panic: if only the queue's thread died, the guest would wait for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    // The guest has already applied its own umask.
    rustix::process::umask(0.into());
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // A quarter of the descriptors may be cached. The rest are for the files that the guest has open.
    let spare = maximum.and_then(|maximum| usize::try_from(maximum / 4).ok()).unwrap_or(usize::MAX);
    let tree = Arc::new(Mutex::new(Tree::new(spare.min(16_384))));
    for line in io::stdin().lock().lines() {
        let problem = handle(&tree, serde_json::from_str(&line?)?).err().map(|error| error.to_string());
        writeln!(io::stdout(), "{}", problem.unwrap_or_default().replace('\n', " "))?;
    }
    Ok(())
}

fn handle(tree: &Arc<Mutex<Tree>>, request: ControlRequest) -> io::Result<()> {
    match request {
        ControlRequest::Listen(socket) => device::listen(&socket, Arc::clone(tree)),
        ControlRequest::Export(exports) => {
            Ok(exports.iter().try_for_each(|export| tree.lock().export(export))?)
        }
        ControlRequest::Withdraw(names) => {
            tree.lock().withdraw(&names);
            Ok(())
        }
    }
}
