//! Gives the agent to the init container, which needs no more than `sh` and `tar`.

use std::io::{self, Cursor};

use async_compression::tokio::bufread::{GzipDecoder, GzipEncoder};
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use crate::exec::Exec;
use crate::{OWN_FOLDER, PodConfig};

/// The container's own command. [`RECEIVE`] tells it how to end; 75 is `UNCLAIMED`.
pub(crate) const WAIT: &str = "\
trap 'exit 0' USR1; trap 'exit 1' USR2
if command -v sleep > /dev/null; then sleep \"$1\" & wait; test -e /sandtest/claimed || exit 75; fi
read -r _; exit 1";

/// Its first byte of output says whether it can take compressed input. The shell must keep its own
/// stderr open, or containerd closes its input too.
pub(crate) const RECEIVE: &str = "\
: > /sandtest/claimed
if command -v gzip > /dev/null; then echo z; z=z; else echo; z=; fi
if cd /sandtest && tar -x${z}f - 2> /dev/termination-log; then kill -USR1 1; else kill -USR2 1; fi";

/// Sends the archive to [`RECEIVE`]. The container's exit code shows whether unpacking worked.
pub(crate) async fn send(mut exec: Exec, pod_config: &PodConfig, agent: tokio::fs::File) -> io::Result<()> {
    let (folders, agent) =
        (Cursor::new(nested_mount_points(pod_config)?), BufReader::with_capacity(1 << 20, agent));
    let archive: Box<dyn AsyncRead + Send + Unpin> = match exec.peek().await {
        // Two gzip streams in a row are one.
        Ok(b'z') => Box::new(GzipEncoder::new(folders).chain(agent)),
        _ => Box::new(folders.chain(GzipDecoder::new(agent))),
    };
    exec.join(archive, tokio::io::sink()).await
}

/// A tar file of the nested mount points, without the end marker, so that the agent's archive can follow it.
fn nested_mount_points(pod_config: &PodConfig) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for folder in pod_config.nested_mount_points() {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Directory);
        header.set_mode(0o755);
        header.set_size(0);
        header.set_mtime(tar::DETERMINISTIC_TIMESTAMP);
        archive.append_data(&mut header, folder.strip_prefix(OWN_FOLDER).unwrap_or(&folder), io::empty())?;
    }
    Ok(archive.get_ref().clone())
}
