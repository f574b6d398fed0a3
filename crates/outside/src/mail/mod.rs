//! The mail catcher.

mod message;
mod smtp;

use std::io;

use sandtest_spec::config::SMTP_HOST;

pub use self::message::Message;
use self::smtp::{Ending, Session};
use crate::call::Outcome;
use crate::connection::{Connection, distrust};
use crate::guest::Transport;

/// The port on which clients start with TLS.
const IMPLICIT_TLS_PORT: u16 = 465;

pub(crate) async fn serve(connection: &Connection, mut stream: impl Transport) {
    let (mailbox, authority) = (&connection.world.mail, &connection.world.authority);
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
        let secured = authority.accept(SMTP_HOST, stream).await;
        let secured = secured.map_err(|error| distrust(&format!("the TLS handshake failed ({error})")))?;
        Session::new(secured, mailbox, true).run(!starts_plain).await.map(drop).map_err(failed)
    };
    if let Err(outcome) = conversation.await {
        connection.note(outcome);
    }
}
