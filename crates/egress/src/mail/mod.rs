//! The mail catcher.

mod message;
mod parts;
mod smtp;

use std::io;

pub use self::message::Message;
use self::smtp::{Ending, Session};
use crate::call::Outcome;
use crate::connection::Connection;
use crate::guest::Transport;

/// The port on which clients start with TLS.
const IMPLICIT_TLS_PORT: u16 = 465;

pub(crate) async fn serve(connection: &Connection, mut stream: impl Transport) {
    let mailbox = &connection.world.mail;
    let failed =
        |error: io::Error| Outcome::Failed { stub: None, reason: format!("mail was not taken: {error}") };
    let conversation = async {
        let starts_plain = connection.destination.port != IMPLICIT_TLS_PORT;
        if starts_plain {
            let session = Session::new(&mut stream, mailbox, false);
            if session.run(true).await.map_err(failed)? == Ending::Done {
                return Ok(());
            }
        }
        let secured = connection.secure(stream).await?;
        Session::new(secured, mailbox, true).run(!starts_plain).await.map(drop).map_err(failed)
    };
    if let Err(outcome) = conversation.await {
        connection.note(outcome);
    }
}
