//! The frames of AMQP 0-9-1 with which a client logs in. They never vary, so they need no library.

use std::io;

use sandtest_sandbox::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CONNECTION_CLASS: [u8; 2] = [0, 10];
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// Each method of the class `connection` that we send, with its arguments and the method that must come back.
const EXCHANGES: [(u8, &[u8], Option<u8>); 4] = [
    // `start-ok`, with no properties, the mechanism, the credentials and the locale. Then comes `tune`.
    (11, b"\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US", Some(30)),
    // `tune-ok`, with one channel, frames of 128 KiB and no heartbeat.
    (31, b"\0\x01\0\x02\0\0\0\0", None),
    // `open`, of the default virtual host.
    (40, b"\x01/\0\0", Some(41)),
    // `close`, with the code for success.
    (50, b"\0\xc8\0\0\0\0\0", Some(51)),
];

pub(crate) async fn open_and_close(mut broker: Connection) -> io::Result<()> {
    const START: u8 = 10;
    broker.write_all(b"AMQP\0\0\x09\x01").await?;
    expect(&mut broker, START).await?;
    for (method, arguments, reply) in EXCHANGES {
        let size = u32::try_from(arguments.len() + 4).map_err(io::Error::other)?.to_be_bytes();
        let frame = [&[1, 0, 0][..], &size, &CONNECTION_CLASS, &[0, method], arguments, &[0xce]];
        broker.write_all(&frame.concat()).await?;
        if let Some(reply) = reply {
            expect(&mut broker, reply).await?;
        }
    }
    Ok(())
}

async fn expect(broker: &mut Connection, method: u8) -> io::Result<()> {
    broker.read_exact(&mut [0; 3]).await?;
    let mut payload = vec![0; broker.read_u32().await?.min(MAX_FRAME_BYTES) as usize + 1];
    broker.read_exact(&mut payload).await?;
    if payload.starts_with(&[CONNECTION_CLASS, [0, method]].concat()) {
        return Ok(());
    }
    Err(io::Error::other(format!("it refused the login: {}", payload.escape_ascii())))
}
