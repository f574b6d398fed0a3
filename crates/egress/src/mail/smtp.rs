//! An SMTP server that accepts any sender, recipient and password, and delivers nothing.

use std::io;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_spec::config::SMTP_HOST;
use smtp_proto::request::receiver::RequestReceiver;
use smtp_proto::{AUTH_LOGIN, AUTH_PLAIN, AUTH_XOAUTH2, Request};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::Message;
use super::parts::{self, MAX_PARTS};
use crate::journal::Journal;
use crate::open::{ResumePoint, Tracker};

const MAX_COMMAND_BYTES: usize = 12 << 10;
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MAX_RECIPIENTS: usize = 1000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const OK: &str = "250 OK";

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// The client sent `STARTTLS`, and a TLS handshake follows.
    StartTls,
}

pub struct Session<'a, S> {
    stream: BufReader<S>,
    mailbox: &'a Journal<Message>,
    secure: bool,
    sender: Option<String>,
    recipients: Vec<String>,
    tracker: Option<&'a Tracker>,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Session<'a, S> {
    pub fn new(stream: S, mailbox: &'a Journal<Message>, secure: bool) -> Self {
        Self {
            stream: BufReader::new(stream),
            mailbox,
            secure,
            sender: None,
            recipients: Vec::new(),
            tracker: None,
        }
    }

    /// Has the session say when it waits between two messages.
    pub fn reporting_to(self, tracker: &'a Tracker) -> Self {
        Self { tracker: Some(tracker), ..self }
    }

    fn set_resume_point(&self, is_idle: bool) {
        if let Some(tracker) = self.tracker {
            tracker.set_resume_point(is_idle.then_some(ResumePoint::Mail));
        }
    }

    pub async fn run(mut self, greet: bool) -> io::Result<Ending> {
        if greet {
            self.reply(&format!("220 {SMTP_HOST} ESMTP")).await?;
        }
        loop {
            self.set_resume_point(self.sender.is_none());
            let line = match self.line(MAX_COMMAND_BYTES).await {
                Ok(line) => line,
                // Between messages, a client may disconnect without `QUIT`.
                Err(error) if self.sender.is_none() && error.kind() != io::ErrorKind::InvalidData => {
                    return Ok(Ending::Done);
                }
                Err(error) => return Err(error),
            };
            self.set_resume_point(false);
            match RequestReceiver::default().ingest(&mut line.iter()).map(Request::into_owned) {
                Ok(Request::Quit) => {
                    // Some clients disconnect without waiting for the reply.
                    self.reply("221 Bye").await.log_ignored();
                    self.stream.shutdown().await.log_ignored();
                    return Ok(Ending::Done);
                }
                Ok(Request::StartTls) if !self.secure => {
                    self.reply("220 Go ahead").await?;
                    return Ok(Ending::StartTls);
                }
                Ok(request) => self.handle_command(request).await?,
                Err(_) => self.reply("500 That command cannot be read").await?,
            }
        }
    }

    async fn handle_command(&mut self, request: Request<String>) -> io::Result<()> {
        if matches!(
            request,
            Request::Ehlo { .. } | Request::Helo { .. } | Request::Mail { .. } | Request::Rset
        ) {
            self.sender = None;
            self.recipients.clear();
        }
        let reply = match request {
            Request::Ehlo { .. } => &format!(
                "250-{SMTP_HOST}\r\n{}250-AUTH PLAIN LOGIN XOAUTH2\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n\
                 250 SIZE {MAX_MESSAGE_BYTES}",
                if self.secure { "" } else { "250-STARTTLS\r\n" },
            ),
            Request::Auth { mechanism, initial_response } => {
                self.log_in(mechanism, &initial_response).await?
            }
            Request::Mail { from } => {
                self.sender = Some(from.address);
                OK
            }
            Request::Rcpt { .. } if self.sender.is_none() => "503 Send MAIL first",
            Request::Rcpt { .. } if self.recipients.len() >= MAX_RECIPIENTS => "452 Too many recipients",
            Request::Rcpt { to } => {
                self.recipients.push(to.address);
                OK
            }
            Request::Data if self.recipients.is_empty() => "503 Send RCPT first",
            Request::Data => self.take_message().await?,
            Request::Helo { .. } | Request::Noop { .. } | Request::Rset | Request::Vrfy { .. } => OK,
            _ => "502 That command is not offered",
        };
        self.reply(reply).await
    }

    async fn log_in(&mut self, mechanism: u64, initial_response: &str) -> io::Result<&'static str> {
        let challenges: &[&str] = match mechanism {
            AUTH_PLAIN | AUTH_XOAUTH2 => &["334 "],
            // "Username:" and "Password:".
            AUTH_LOGIN => &["334 VXNlcm5hbWU6", "334 UGFzc3dvcmQ6"],
            _ => return Ok("504 Use PLAIN, LOGIN or XOAUTH2"),
        };
        for challenge in challenges.iter().skip(usize::from(!initial_response.is_empty())) {
            self.reply(challenge).await?;
            self.line(MAX_COMMAND_BYTES).await?;
        }
        Ok("235 Accepted")
    }

    async fn take_message(&mut self) -> io::Result<&'static str> {
        const END: &[u8] = b".\r\n";
        self.reply("354 Go ahead").await?;
        let mut raw = Vec::new();
        loop {
            let line = self.line((MAX_MESSAGE_BYTES + END.len()).saturating_sub(raw.len())).await?;
            // Some clients send bare line feeds. A dot after one does not end the message.
            let starts_line = raw.is_empty() || raw.ends_with(b"\r\n");
            if starts_line && line == END {
                break;
            }
            match line.strip_prefix(b".") {
                Some(rest) if starts_line || rest.starts_with(b".") => raw.extend(rest),
                _ => raw.extend(&line),
            }
        }
        if !parts::are_few_enough(&raw) {
            self.reply("552 Too many parts").await?;
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("a message may have {MAX_PARTS} parts"),
            ));
        }
        let (sender, recipients) =
            (self.sender.take().unwrap_or_default(), std::mem::take(&mut self.recipients));
        self.mailbox.push(Message::decode(sender, recipients, &raw), raw.len());
        Ok(OK)
    }

    async fn line(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        timeout(IDLE_TIMEOUT, (&mut self.stream).take(limit as u64).read_until(b'\n', &mut line)).await??;
        if line.ends_with(b"\n") {
            Ok(line)
        } else if line.len() == limit {
            self.reply("552 Too large").await?;
            Err(io::Error::new(io::ErrorKind::InvalidData, "a message may have 32 MiB, and a command 12 KiB"))
        } else {
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the client left before the end of its message"))
        }
    }

    async fn reply(&mut self, text: &str) -> io::Result<()> {
        self.stream.write_all(format!("{text}\r\n").as_bytes()).await?;
        self.stream.flush().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cursor;

    async fn converse(script: &str) -> (io::Result<Ending>, String, Vec<Message>) {
        let (mailbox, mut replies) = (Journal::new(), Vec::new());
        let stream = tokio::io::join(script.as_bytes(), &mut replies);
        let ending = Session::new(stream, &mailbox, false).run(true).await;
        let codes: Vec<_> = str::from_utf8(&replies).unwrap().lines().map(|line| &line[..4]).collect();
        let codes = codes.into_iter().filter(|code| code.ends_with(' ')).collect();
        (ending, codes, mailbox.since(Cursor::default()).entries)
    }

    #[tokio::test]
    async fn a_message_is_taken_after_any_login() {
        let (ending, codes, messages) = converse(
            "EHLO app\r\nAUTH LOGIN\r\ndQ==\r\ncA==\r\nDATA\r\nnonsense\r\nMAIL FROM:<a@example.com>\r\n\
             RCPT TO:<b@example.com>\r\nDATA\r\nSubject: s\r\n\r\n..dotted\r\n.\r\nQUIT\r\n",
        )
        .await;
        assert_eq!(ending.unwrap(), Ending::Done);
        assert_eq!(codes, "220 250 334 334 235 503 500 250 250 354 250 221 ");
        assert_eq!(messages[0].text.as_deref(), Some(".dotted\n"));
    }

    #[tokio::test]
    async fn messages_inside_each_other_come_to_an_end() {
        for (depth, is_taken) in [(MAX_PARTS, true), (MAX_PARTS + 1, false)] {
            let message = "Content-Type: message/rfc822\r\n\r\n".repeat(depth);
            let (ending, codes, messages) =
                converse(&format!("MAIL FROM:<>\r\nRCPT TO:<b@example.com>\r\nDATA\r\n{message}\r\n.\r\n"))
                    .await;
            assert_eq!(
                (ending.is_ok(), messages.len() == 1, !codes.ends_with("552 ")),
                (is_taken, is_taken, is_taken)
            );
        }
    }

    #[tokio::test]
    async fn half_a_message_is_no_message() {
        let (ending, _, messages) =
            converse("MAIL FROM:<>\r\nRCPT TO:<b@example.com>\r\nDATA\r\nSubject: s\r\n").await;
        assert_eq!(ending.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert!(messages.is_empty());
    }
}
