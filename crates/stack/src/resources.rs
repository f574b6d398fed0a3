//! The kinds of resource. This is the only list of them outside the configuration.

use std::path::Path;

use sandtest_resource::{Context, Factory, Result};
use sandtest_server::factory;
use sandtest_spec::Config;

/// A factory for each resource in the configuration. Their programs are downloaded unless they are installed
/// or cached.
pub(crate) async fn factories(context: Context<'_>) -> Result<Vec<Box<dyn Factory>>> {
    let config = context.config;
    sandtest_mysql::check_settings(config)?;
    let all = [
        sandtest_postgres::factory(context).await?,
        factory(config.mysql.clone().map(sandtest_mysql::Mysql), context).await?,
        factory(config.mongodb.clone().map(sandtest_mongodb::Mongodb), context).await?,
        sandtest_valkey::factory(context).await?,
        factory(config.s3.clone().map(sandtest_s3::S3), context).await?,
        factory(config.rabbitmq.clone().map(sandtest_rabbitmq::Rabbitmq), context).await?,
    ];
    Ok(all.into_iter().flatten().collect())
}

/// Checks the files that the resources' configuration names, without downloading anything. It blocks.
pub(crate) fn check(config: &Config, root: &Path) -> Result<()> {
    sandtest_postgres::check(config, root)?;
    sandtest_mysql::check_settings(config)?;
    sandtest_mysql::check_files(config, root)
}
