//! One connection of the runner, from its first stack to its last.

use std::io;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Connection, Destination};
use sandtest_wire::{Abort, copy_both_ways};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::protocol::{self, ConnectionState};
use crate::{Route, Shared, Target};

struct Forwarded<'a> {
    shared: &'a Shared,
    route: &'a Route,
    destination: &'a Destination,
    /// `None` until the login has ended, and for a protocol that cannot be resumed.
    state: Option<Box<dyn ConnectionState>>,
    /// Held while the open transaction has rows from set-up.
    setup_transaction: Option<TaskTrackerToken>,
    /// Held while a subscribed connection has no server.
    resuming: Option<TaskTrackerToken>,
}

pub(crate) async fn serve(
    shared: &Shared,
    mut client: Connection,
    destination: &Destination,
    first_bytes: Vec<u8>,
) {
    let route = shared.route_to(destination);
    let mut forwarded =
        Forwarded { shared, route, destination, state: None, setup_transaction: None, resuming: None };
    let outcome = forwarded.run(&mut client, first_bytes).await;
    if outcome.is_err() {
        client.abort();
    }
    outcome.log_ignored();
}

impl Forwarded<'_> {
    async fn run(&mut self, client: &mut Connection, mut first_bytes: Vec<u8>) -> io::Result<()> {
        loop {
            let target = self.route.target.subscribe().wait_for(Option::is_some).await.map(|it| it.clone());
            let target = target.ok().flatten().ok_or(io::ErrorKind::NotConnected)?;
            let user = target.users.token();
            let mut is_resumed = false;
            tokio::select! {
                biased;
                () = target.detached.cancelled() => {}
                ended = self.relay(client, &target, &first_bytes, &mut is_resumed) => return ended,
            }
            // Bytes that were read from the client and not passed on would be lost.
            let state = self.state.as_ref().filter(|state| is_resumed && state.can_resume());
            let is_subscribed = state.ok_or(io::ErrorKind::ConnectionReset)?.is_subscribed();
            self.resuming = is_subscribed.then(|| self.shared.resuming.token());
            drop((user, target));

            // Most connections of a pool are not used by the next case, so they get a server only when they are.
            first_bytes.clear();
            if !is_subscribed && client.read_buf(&mut first_bytes).await? == 0 {
                return Ok(());
            }
        }
    }

    async fn relay(
        &mut self,
        client: &mut Connection,
        target: &Target,
        first_bytes: &[u8],
        is_resumed: &mut bool,
    ) -> io::Result<()> {
        let mut server = match self.destination {
            Destination { host, port } if host == Destination::LOOPBACK => target.sandbox.dial(*port).await,
            outside => target.sandbox.connect(outside.clone()).await,
        }
        .map_err(io::Error::other)?;
        match &mut self.state {
            Some(state) => state.resume(&mut server).await?,
            None => {
                self.note_use();
                self.state =
                    protocol::open(&self.shared.config, self.destination, client, &mut server).await?;
            }
        }
        (self.resuming, self.setup_transaction, *is_resumed) = (None, None, true);
        if !first_bytes.is_empty() {
            self.client_sent(first_bytes);
            server.write_all(first_bytes).await?;
        }

        // Both directions are seen at the client's end, so the state is what the client believes.
        let this = Mutex::new(self);
        let client = InspectWriter::new(client, |bytes: &[u8]| this.lock().server_sent(bytes));
        let client = InspectReader::new(client, |bytes: &[u8]| this.lock().client_sent(bytes));
        let copied = copy_both_ways(client, &mut server).await;
        if copied.is_err() {
            server.abort();
        }
        copied
    }

    fn note_use(&self) {
        self.shared.note_use();
        self.route.is_used.fetch_or(self.setup_transaction.is_none(), Ordering::Relaxed);
    }

    fn client_sent(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.note_use();
        }
        if let Some(state) = &mut self.state {
            state.client_sent(bytes);
        }
    }

    fn server_sent(&mut self, bytes: &[u8]) {
        let Some(state) = &mut self.state else { return };
        let had_rows = state.has_uncommitted_rows();
        state.server_sent(bytes);
        if !state.has_uncommitted_rows() {
            self.setup_transaction = None;
        } else if !had_rows && self.shared.is_in_setup.load(Ordering::Relaxed) {
            self.setup_transaction = Some(self.route.setup_transactions.token());
        }
    }
}
