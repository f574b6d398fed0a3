//! Command-line options that change a configuration.

use std::path::Path;

use super::{Allow, Backend, Config, Env, Image, Mount, Publish, Reset};

/// Options given beside or instead of `sandtest.toml`. Lists add to the file's; the rest replace.
///
/// Every part reads from text through `FromStr` or a `parse_*` function, so a command line can use
/// the same rules and messages as the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    /// `--image`.
    pub image: Option<Image>,
    /// `--backend`.
    pub backend: Option<Backend>,
    /// `--postgres [VERSION]`; see [`Postgres::parse_version`](super::Postgres::parse_version).
    pub postgres: Option<Option<u32>>,
    /// `--package`.
    pub packages: Vec<String>,
    /// `--mount`.
    pub mounts: Vec<Mount>,
    /// `--env`, taken literally; see [`Env::parse_assignment`].
    pub env: Vec<(String, String)>,
    /// `--allow`.
    pub allow: Vec<Allow>,
    /// `--publish`.
    pub publish: Vec<Publish>,
    /// `--memory`; see [`parse_size`](super::parse_size).
    pub memory: Option<u64>,
    /// `--cpus`; see [`parse_cpus`](super::parse_cpus).
    pub cpus: Option<f64>,
    /// `--reset`.
    pub reset: Option<Reset>,
}

impl Config {
    /// Applies `overrides`, whose relative paths start from `cwd`.
    pub fn apply(&mut self, overrides: Overrides, cwd: &Path) {
        let Overrides {
            image,
            backend,
            postgres,
            packages,
            mounts,
            env,
            allow,
            publish,
            memory,
            cpus,
            reset,
        } = overrides;
        if let Some(image) = image {
            self.sandbox.image = image.relative_to(cwd);
            self.origins.0.shift_remove("sandbox.image");
        }
        if let Some(backend) = backend {
            self.sandbox.backend = backend;
            self.origins.0.shift_remove("sandbox.backend");
        }
        if let Some(version) = postgres {
            let postgres = self.postgres.get_or_insert_default();
            postgres.version = version.or(postgres.version);
        }
        self.sandbox.packages.extend(packages);
        self.sandbox.mounts.extend(mounts.into_iter().map(|mount| mount.relative_to(cwd)));
        self.sandbox.memory = memory.or(self.sandbox.memory);
        self.sandbox.cpus = cpus.or(self.sandbox.cpus);
        self.tests.reset = reset.unwrap_or(self.tests.reset);
        self.env.extend(Env::from_iter(env));
        self.network.allow.extend(allow);
        for new in publish {
            self.network.publish.retain(|old| old.port != new.port);
            self.network.publish.push(new);
        }
    }
}
