//! The kinds of resource. This is the only list of them outside the configuration.

use std::path::Path;

use sandtest_resource::{Context, Factory, Result};
use sandtest_spec::Config;

/// A factory for each resource in the configuration. Their programs are downloaded unless they are installed
/// or cached.
pub(crate) async fn factories(context: Context<'_>) -> Result<Vec<Box<dyn Factory>>> {
    let all = [sandtest_postgres::factory(context).await?, sandtest_valkey::factory(context).await?];
    Ok(all.into_iter().flatten().collect())
}

/// Checks the files that the resources' configuration names, without downloading anything. It blocks.
pub(crate) fn check(config: &Config, root: &Path) -> Result<()> {
    sandtest_postgres::check(config, root)
}
