//! Notices edits that a restart does not apply.

use std::sync::Arc;

use sandtest_spec::config::SqlSource;
use sandtest_store::Key;

use crate::Result;
use crate::project::{Globs, Project, cached_steps};
use crate::resolved::Resolved;
use crate::setup::dependencies::Dependencies;
use crate::wait::blocking;

/// The configuration and SQL that a stack was started from.
pub(super) struct Fingerprint {
    resolved: Arc<Resolved>,
    sql: Key,
}

impl Fingerprint {
    pub async fn note(resolved: &Arc<Resolved>) -> Result<Self> {
        let resolved = resolved.clone();
        blocking(move || Ok(Self { sql: sql_digest(&resolved)?, resolved })).await
    }

    /// What has changed since, and how to apply it.
    pub async fn outdated(&self) -> Result<Option<String>> {
        let (resolved, sql) = (self.resolved.clone(), self.sql);
        blocking(move || {
            let plan = &resolved.plan;
            let (what, then) = match &plan.file {
                Some(file) if !plan.reloaded().is_ok_and(|now| now.config == plan.config) => {
                    (format!("{} has", file.display()), "")
                }
                _ if sql_digest(&resolved).ok() != Some(sql) || commands_changed(&resolved).unwrap_or(true) => {
                    ("the migrations have".into(), ", and then `reset`, which discards the database's data (`sandtest snapshot NAME` saves it first)")
                }
                _ => return Ok(None),
            };
            Ok(Some(format!(
                "{what} changed since this stack started; to apply that, `sandtest stop` and `up`{then}"
            )))
        })
        .await
    }
}

/// Whether anything that a migration command read has changed.
fn commands_changed(resolved: &Resolved) -> Result<bool> {
    let (Some(postgres), Some(root), config) = (&resolved.postgres, &resolved.root, resolved.config()) else {
        return Ok(false);
    };
    let reads = postgres.dependencies().map_err(|error| crate::Error::in_postgres(config, error))?;
    if reads.is_empty() {
        return Ok(false);
    }
    let project = Project::read(root, config)?;
    for (command, read) in cached_steps(config).skip(config.setup.len()).zip(reads) {
        let Ok(read) = serde_json::from_value::<Dependencies>(read) else { return Ok(true) };
        if read.change(command, &project, resolved)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn sql_digest(resolved: &Resolved) -> Result<Key> {
    let config = resolved.config();
    let sources = config.postgres.iter().flat_map(|postgres| &postgres.migrations);
    let patterns = sources.filter_map(|source| match source {
        SqlSource::Files(pattern) => Some(pattern.clone()),
        SqlSource::Command(_) => None,
    });
    let (mut key, mut hasher) = (Key::builder("migrations"), resolved.store.file_hasher(&config.dir));
    for file in Globs::new(&config.dir, &patterns.collect::<Vec<_>>())?.files()? {
        key.add_path(&file).add_key(hasher.hash(&file)?);
    }
    Ok(key.finish())
}
