//! The stdio transport, with one message on each line.
//!
//! This replaces rmcp's reader, which silently drops most invalid lines and so leaves their sender waiting
//! for ever.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, Empty};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of each end of a larger message is searched for its id.
const EDGE_BYTES: usize = 1024;

enum Line {
    Message(Box<ClientJsonRpcMessage>),
    Refused(ErrorData, Option<RequestId>),
    Ignored,
}

/// The part of a message that an error reply needs.
#[derive(Deserialize)]
struct Envelope {
    id: Option<RequestId>,
}

pub(crate) struct Stdio {
    lines: mpsc::Receiver<Line>,
    output: AsyncRwTransport<RoleServer, Empty, Box<dyn AsyncWrite + Send + Unpin>>,
}

impl Stdio {
    pub fn open() -> Self {
        let (sender, lines) = mpsc::channel(1);
        let mut input = BufReader::new(input());
        // Read in a task, so that a partly read line is not lost when `receive` is cancelled.
        tokio::spawn(async move {
            while let Ok(Some(line)) = next_line(&mut input).await
                && sender.send(line).await.is_ok()
            {}
        });
        Self { lines, output: AsyncRwTransport::new(tokio::io::empty(), output()) }
    }
}

/// A pipe or a socket is read directly, since tokio's `stdin` costs each message a trip to another thread.
fn input() -> Box<dyn AsyncRead + Send + Unpin> {
    let stdin = io::stdin();
    if let Ok(pipe) = stdin.as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd) {
        return Box::new(pipe);
    }
    match socket(stdin.as_fd()) {
        Ok(socket) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdin()),
    }
}

fn output() -> Box<dyn AsyncWrite + Send + Unpin> {
    let stdout = io::stdout();
    if let Ok(pipe) = stdout.as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd) {
        return Box::new(pipe);
    }
    match socket(stdout.as_fd()) {
        Ok(socket) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdout()),
    }
}

/// Node connects a child's standard streams with Unix sockets instead of pipes.
fn socket(descriptor: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.lines.recv().await? {
                Line::Message(message) => return Some(*message),
                // Send in a task, so that the reply is completed even if this future is dropped.
                Line::Refused(error, id) => {
                    tokio::spawn(self.output.send(ServerJsonRpcMessage::error(error, id)))
                        .await
                        .ok()?
                        .ok()?;
                }
                Line::Ignored => {}
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

/// `None` at the end of the input.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
    if line.len() <= MAX_MESSAGE_BYTES || line.ends_with(b"\n") {
        return Ok((!line.is_empty()).then(|| parse(&line)));
    }
    // Some clients put the id last, so the end is kept too.
    let (mut end, start) = (line.split_off(MAX_MESSAGE_BYTES - EDGE_BYTES), &line[..EDGE_BYTES]);
    while !end.ends_with(b"\n") && input.take(1 << 16).read_until(b'\n', &mut end).await? > 0 {
        end.drain(..end.len().saturating_sub(EDGE_BYTES));
    }
    let message = format!("a message may have at most {} MiB", MAX_MESSAGE_BYTES >> 20);
    Ok(Some(Line::Refused(ErrorData::invalid_request(message, None), id_at_an_edge(start, &end))))
}

/// Finds the id in the start or the end of an oversized message. Each fragment is cut at a comma and closed
/// with a brace; if that parses, its fields are top-level fields of the message.
fn id_at_an_edge(start: &[u8], end: &[u8]) -> Option<RequestId> {
    let commas = |edge: &[u8]| Vec::from_iter((0..edge.len()).filter(|&at| edge[at] == b','));
    let starts = commas(start).into_iter().map(|at| [&start[..at], b"}"].concat());
    let ends = commas(end).into_iter().map(|at| [b"{", &end[at + 1..]].concat());
    starts.chain(ends).find_map(|object| serde_json::from_slice::<Envelope>(&object).ok()?.id)
}

fn parse(line: &[u8]) -> Line {
    let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let error = match serde_json::from_slice(json) {
        Ok(message) => return Line::Message(message),
        Err(_) if json.is_empty() => return Line::Ignored,
        Err(error) => error,
    };
    let invalid = |why: String, id| Line::Refused(ErrorData::invalid_request(why, None), id);
    match serde_json::from_slice(json) {
        _ if json.starts_with(b"[") => {
            invalid("batches are not taken; send one message on each line".into(), None)
        }
        _ if needs_no_reply(json) => Line::Ignored,
        Ok(Envelope { id }) => invalid(format!("this is not a JSON-RPC request: {error}"), id),
        Err(error) if error.is_data() => invalid(format!("this is not a JSON-RPC request: {error}"), None),
        Err(error) => Line::Refused(ErrorData::parse_error(format!("this is not JSON: {error}"), None), None),
    }
}

/// Whether the message is a notification or a reply, neither of which gets a reply.
fn needs_no_reply(json: &[u8]) -> bool {
    let keys: HashMap<String, IgnoredAny> = serde_json::from_slice(json).unwrap_or_default();
    let has = |key| keys.contains_key(key);
    if has("method") { !has("id") } else { has("result") || has("error") }
}
