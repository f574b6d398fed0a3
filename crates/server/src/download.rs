//! Getting a server from conda-forge.

use sandtest_resource::{Context, Error, Result};
use sandtest_spec::config::Server;
use sandtest_spec::{Diagnostic, Diagnostics};
use sandtest_store::Entry;

/// The prefix with the `packages` of the table `name`, unless it is cached. Its `version` is that of the first.
pub async fn download(
    name: &str,
    title: &str,
    settings: &Server,
    packages: &[&str],
    Context { config, store, progress, .. }: Context<'_>,
) -> Result<Entry> {
    let mut specs: Vec<_> = packages.iter().map(ToString::to_string).collect();
    if let (Some(server), Some(version)) = (specs.first_mut(), &settings.version) {
        *server = format!("{server}={version}");
    }
    sandtest_packages::install(store, &specs, progress).await.map_err(|error| {
        if !error.is_usage() {
            return Error::Failed(format!("cannot get {title}: {error}").into());
        }
        let problem = Diagnostic::new(error.to_string(), config.locate(&format!("{name}.version")));
        Diagnostics::from(problem.help("choose another `version`, or leave it out")).into()
    })
}
