//! Notices edits that a restart does not apply.

use std::sync::Arc;

use sandtest_spec::config::SqlSource;
use sandtest_store::Key;

use crate::Result;
use crate::ground::Ground;
use crate::project::Globs;
use crate::wait::blocking;

/// The configuration and SQL that a stack was started from.
pub(super) struct Origin {
    ground: Arc<Ground>,
    sql: Key,
}

impl Origin {
    pub async fn note(ground: &Arc<Ground>) -> Result<Self> {
        let ground = ground.clone();
        blocking(move || Ok(Self { sql: sql_digest(&ground)?, ground })).await
    }

    /// What has changed since, and how to apply it.
    pub async fn outdated(&self) -> Result<Option<String>> {
        let (ground, sql) = (self.ground.clone(), self.sql);
        blocking(move || {
            let plan = &ground.plan;
            let (what, then) = match &plan.file {
                Some(file) if !plan.reloaded().is_ok_and(|now| now.config == plan.config) => {
                    (format!("{} has", file.display()), "")
                }
                _ if sql_digest(&ground).ok() != Some(sql) => {
                    ("the migrations have".into(), ", and then `reset`")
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

/// A command without `inputs` is left out, since any edit at all would count.
fn sql_digest(ground: &Ground) -> Result<Key> {
    let config = ground.config();
    let sources = config.postgres.iter().flat_map(|postgres| &postgres.migrations);
    let patterns = sources.flat_map(|source| match source {
        SqlSource::Files(pattern) => vec![pattern.clone()],
        SqlSource::Command(step) => step.inputs.clone().unwrap_or_default(),
    });
    let (mut key, mut hasher) = (Key::builder("migrations"), ground.store.file_hasher(&config.dir));
    for file in Globs::new(&config.dir, &patterns.collect::<Vec<_>>())?.files()? {
        key.add_path(&file).add_key(hasher.hash(&file)?);
    }
    Ok(key.finish())
}
