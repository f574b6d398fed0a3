//! A server in the sandbox that gets the requests for some real hosts.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::client_stream::Transport;

type Dial = dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Transport>>> + Send + Sync;

/// A plain HTTP server in the sandbox. It gets each request of a connection that no stub matches, and the real
/// host gets none.
#[derive(Clone)]
pub struct LocalServer(Arc<Dial>);

impl LocalServer {
    /// `dial` makes a new connection to it.
    pub fn new<F, S>(dial: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: Transport,
    {
        Self(Arc::new(move || {
            let connecting = dial();
            Box::pin(async { Ok(Box::new(connecting.await?) as Box<dyn Transport>) })
        }))
    }

    pub(crate) async fn dial(&self) -> io::Result<Box<dyn Transport>> {
        self.0().await
    }
}
