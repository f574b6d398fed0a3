//! A real Valkey in a sandbox.
//!
//! Its baseline and snapshots are [dumps](dump::Dump), which one transaction loads. So a reset keeps the app's
//! connections, and gives each key the time to live that it had then.

mod client;
mod dump;
mod error;
mod saved;
mod server;
mod valkey;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandtest_relay::Relay;
use sandtest_resource::{Commands, Context, Factory, Options, Resource, Result};
use sandtest_sandbox::{Capabilities, Sandbox};
use sandtest_server::download;
use sandtest_spec::config::Valkey as Settings;
use sandtest_store::{Entry, Key, Store};

pub use self::client::{Refusal, run};
use self::valkey::Valkey;

/// The factory of `[valkey]`, if the configuration has that table. It downloads the server unless that is cached.
pub async fn factory(context: Context<'_>) -> Result<Option<Box<dyn Factory>>> {
    let Some(Settings { server }) = &context.config.valkey else { return Ok(None) };
    let package = download(Settings::NAME, Settings::TITLE, server, &["valkey-server"], context).await?;
    let Context { store, capabilities, .. } = context;
    let (programs, is_traced) =
        (package.path().join("bin"), server.trace && Relay::is_possible(capabilities));
    Ok(Some(Box::new(Installation { package, programs, store: store.clone(), capabilities, is_traced })))
}

/// Valkey's programs, in the store.
#[derive(Clone)]
struct Installation {
    package: Entry,
    programs: PathBuf,
    store: Store,
    capabilities: Capabilities,
    is_traced: bool,
}

#[async_trait]
impl Factory for Installation {
    fn name(&self) -> &'static str {
        Settings::NAME
    }

    fn programs(&self) -> &Path {
        &self.programs
    }

    fn package(&self) -> Option<&Entry> {
        Some(&self.package)
    }

    fn build_key(&self) -> Key {
        self.package.id()
    }

    async fn start(
        &self,
        sandbox: &Sandbox,
        _: &dyn Commands,
        options: Options,
    ) -> Result<Box<dyn Resource>> {
        Ok(Box::new(Valkey::start(self, sandbox, options).await?))
    }
}
