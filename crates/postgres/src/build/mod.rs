//! Chooses the Postgres to run: the host's if it has the right version and extensions, else one from conda-forge.

mod host;

use std::path::PathBuf;

use sandtest_spec::config::{self, Preset};
use sandtest_store::{Entry, Key, Progress, Store};

use crate::migrations::ExtensionRequest;
use crate::{Error, preset};

/// Set to `download`, it makes us ignore the host's Postgres.
const SOURCE_VARIABLE: &str = "SANDTEST_POSTGRES";

/// What comes with conda-forge's `postgresql`, in at least one version.
const CONTRIB: &str = "adminpack amcheck autoinc bloom btree_gin btree_gist citext cube dblink dict_int dict_xsyn \
    earthdistance file_fdw fuzzystrmatch hstore insert_username intagg intarray isn lo ltree moddatetime \
    old_snapshot pageinspect pg_buffercache pg_freespacemap pg_logicalinspect pg_prewarm pg_stat_statements \
    pg_surgery pg_trgm pg_visibility pg_walinspect pgcrypto pgrowlocks pgstattuple plpgsql postgres_fdw refint seg \
    sslinfo tablefunc tcn tsm_system_rows tsm_system_time unaccent uuid-ossp xml2";

const POSTGIS: &str = "address_standardizer address_standardizer_data_us postgis postgis_raster \
    postgis_tiger_geocoder postgis_topology";

/// conda-forge's packages, each with its extensions.
const PACKAGES: &[(&str, &str)] = &[("postgresql", CONTRIB), ("postgis", POSTGIS), ("pgvector", "vector")];

/// An installation of Postgres.
#[derive(Debug)]
pub(crate) struct Build {
    pub version: u32,
    pub bin: PathBuf,
    /// The folder of control files.
    pub extensions: PathBuf,
    /// The conda prefix, unless the build is the host's.
    pub prefix: Option<Entry>,
    pub key: Key,
}

/// Where a build will come from.
pub(crate) enum Choice {
    Host(Build),
    Download { version: u32, packages: Vec<String>, needs: Vec<ExtensionRequest> },
}

impl Build {
    pub fn program(&self, name: &str) -> String {
        self.bin.join(name).display().to_string()
    }

    fn has(&self, need: &ExtensionRequest) -> bool {
        !need.name.contains('/') && self.extensions.join(format!("{}.control", need.name)).is_file()
    }
}

impl Choice {
    /// Reads only the host's files.
    pub fn new(
        config: &config::Postgres,
        needs: &[ExtensionRequest],
        is_portable: bool,
    ) -> Result<Self, Error> {
        let real = needs.iter().filter(|need| !preset::has_shim(config.preset, &need.name));
        // An optional extension that we can download is required, or its `DO` block would silently skip it.
        let needs: Vec<_> =
            real.filter(|need| !need.optional || package(&need.name).is_some()).cloned().collect();
        let is_suitable = |build: &Build| {
            config.version.is_none_or(|wanted| wanted == build.version)
                && needs.iter().all(|need| build.has(need))
        };
        if may_use_host()?
            && !is_portable
            && let Some(build) = host::builds().find(is_suitable)
        {
            return Ok(Self::Host(build));
        }
        let version = config.version.unwrap_or(*config::Postgres::VERSIONS.end());
        let mut packages = vec![format!("postgresql={version}")];
        for need in &needs {
            match package(&need.name) {
                Some("postgresql") => {}
                Some(package) => packages.push(package.into()),
                None if is_portable => {
                    return Err(unavailable(need, "a pod gets contrib, PostGIS and pgvector only".into()));
                }
                None => return Err(unavailable(need, remedy(&need.name))),
            }
        }
        Ok(Self::Download { version, packages, needs })
    }

    /// Downloads the build, unless it is there.
    pub async fn obtain(self, store: &Store, progress: &Progress) -> Result<Build, Error> {
        let (version, packages, needs) = match self {
            Self::Host(build) => return Ok(build),
            Self::Download { version, packages, needs } => (version, packages, needs),
        };
        let prefix = sandtest_packages::install(store, &packages, progress).await?;
        let (bin, extensions) = (prefix.path().join("bin"), prefix.path().join("share/extension"));
        let build = Build { version, bin, extensions, key: prefix.id(), prefix: Some(prefix) };
        match needs.iter().find(|need| !need.optional && !build.has(need)) {
            Some(need) => {
                Err(unavailable(need, format!("Postgres {version} lacks it; try another `version`")))
            }
            None => Ok(build),
        }
    }
}

fn may_use_host() -> Result<bool, Error> {
    match std::env::var_os(SOURCE_VARIABLE).filter(|value| !value.is_empty()) {
        None => Ok(true),
        Some(value) if value == "download" => Ok(false),
        Some(value) => Err(Error::Unusable {
            place: SOURCE_VARIABLE.into(),
            problem: format!("`{}` is not a known value", value.display()),
            help: "set it to `download` to ignore the host's Postgres, or unset it".into(),
        }),
    }
}

fn package(extension: &str) -> Option<&'static str> {
    let found = PACKAGES.iter().find(|(_, extensions)| extensions.split(' ').any(|name| name == extension));
    found.map(|(package, _)| *package)
}

fn unavailable(need: &ExtensionRequest, help: String) -> Error {
    Error::Unusable {
        place: need.place.clone(),
        problem: format!("the extension `{}` cannot be had", need.name),
        help,
    }
}

fn remedy(extension: &str) -> String {
    if preset::has_shim(Some(Preset::Supabase), extension) {
        return "`preset = \"supabase\"` under [postgres] has a stand-in for it".into();
    }
    let known = PACKAGES.iter().flat_map(|(_, extensions)| extensions.split(' '));
    let typed = extension.to_lowercase();
    let nearest = known.map(|name| (strsim::damerau_levenshtein(name, &typed), name)).min();
    match nearest {
        Some((0..=2, name)) if typed.len() > 4 => format!("did you mean `{name}`?"),
        _ => "sandtest can download contrib, PostGIS and pgvector; install any other in the host's Postgres"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(config: &config::Postgres, names: &[&str], optional: bool) -> Result<Choice, Error> {
        let need = |name: &&str| ExtensionRequest { name: (*name).into(), optional, place: "a.sql:3".into() };
        Choice::new(config, &names.iter().map(need).collect::<Vec<_>>(), false)
    }

    #[test]
    fn an_extension_that_cannot_be_had_is_named_with_a_remedy() {
        let message = |name| choose(&config::Postgres::default(), &[name], false).err().unwrap().to_string();
        assert_eq!(
            message("pgvector"),
            "a.sql:3: the extension `pgvector` cannot be had\n  help: did you mean `vector`?"
        );
        assert!(message("pgjwt").contains("preset = \"supabase\""));
        assert!(message("../plpgsql").contains("install any other"));
    }

    #[test]
    fn stand_ins_and_optional_extensions_need_no_build() {
        let supabase = config::Postgres { preset: Some(Preset::Supabase), ..Default::default() };
        assert!(choose(&supabase, &["pg_net", "http", "pg_cron"], false).is_ok());
        assert!(choose(&config::Postgres::default(), &["no_such_extension"], true).is_ok());
    }
}
