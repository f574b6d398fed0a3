//! A real Valkey in a sandbox.
//!
//! Its baseline and snapshots are [dumps](dump::Dump), which one transaction loads. So a reset keeps the app's
//! connections, and gives each key the time to live that it had then.

mod dump;
mod error;
mod saved;
mod server;
mod valkey;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandtest_resource::{Commands, Context, Factory, Options, Resource, Result};
use sandtest_sandbox::Sandbox;
use sandtest_spec::config::Valkey as Settings;
use sandtest_spec::{Diagnostic, Diagnostics};
use sandtest_store::{Entry, Key, Store};

use self::error::Error;
use self::valkey::Valkey;

/// The factory of `[valkey]`, if the configuration has that table. It downloads the server unless that is cached.
pub async fn factory(context: Context<'_>) -> Result<Option<Box<dyn Factory>>> {
    let Context { config, store, progress, .. } = context;
    let Some(Settings { version }) = &config.valkey else { return Ok(None) };
    let suffix = version.as_ref().map(|version| format!("={version}")).unwrap_or_default();
    match sandtest_packages::install(store, &[format!("valkey-server{suffix}")], progress).await {
        Ok(package) => {
            let programs = package.path().join("bin");
            Ok(Some(Box::new(Installation { package, programs, store: store.clone() })))
        }
        Err(error) if error.is_usage() => {
            let problem = Diagnostic::new(error.to_string(), config.locate("valkey.version"));
            Err(Diagnostics::from(problem.help("choose another `version`, or leave it out")).into())
        }
        Err(error) => Err(Error::Download(error).into()),
    }
}

/// Valkey's programs, in the store.
#[derive(Clone)]
struct Installation {
    package: Entry,
    programs: PathBuf,
    store: Store,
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
