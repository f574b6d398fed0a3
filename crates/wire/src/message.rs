//! A message is JSON behind a four-byte length.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest message that either side sends or accepts. Bulk data travels outside messages.
pub const MAX_MESSAGE_BYTES: u32 = 64 << 20;

/// Writes one message.
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&frame(message)?).await
}

pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message)?;
    let length = within_limit(frame.len() as u64 - 4)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Reads exactly one message. Not safe to cancel: the stream would be left in the middle of a message.
pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = u64::from(within_limit(from.read_u32().await?.into())?);
    // The buffer grows with what arrives, so a false length costs nothing.
    let mut json = Vec::new();
    if (from.take(length).read_to_end(&mut json).await? as u64) < length {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the stream ended inside a message"));
    }
    Ok(serde_json::from_slice(&json)?)
}

fn within_limit(length: u64) -> io::Result<u32> {
    u32::try_from(length).ok().filter(|&length| length <= MAX_MESSAGE_BYTES).ok_or_else(|| {
        let problem = format!("a message of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}");
        io::Error::new(io::ErrorKind::InvalidData, problem)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn leaves_the_bytes_after_a_message() {
        let mut bytes = Vec::new();
        send(&mut bytes, &["a", "b"]).await.unwrap();
        bytes.extend(b"rest");
        let mut reader = bytes.as_slice();
        assert_eq!(receive::<Vec<String>>(&mut reader).await.unwrap(), ["a", "b"]);
        assert_eq!(reader, b"rest");
    }

    #[tokio::test]
    async fn refuses_a_cut_or_oversized_message() {
        let cut = receive::<u32>(&mut &b"\0\0\0\x0312"[..]).await.unwrap_err();
        assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
        let oversized = receive::<u32>(&mut &b"\xff\xff\xff\xff"[..]).await.unwrap_err();
        assert!(oversized.to_string().contains("over the limit"));
    }
}
