//! Reading conda-forge's index and choosing builds.

use std::path::Path;
use std::time::Duration;

use rattler_conda_types::package::BuildString;
use rattler_conda_types::{GenericVirtualPackage, MatchSpec, PackageName, RepoDataRecord, Subdir, Version};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};
use sandtest_store::blocking;
use sandtest_store::network::{self, setting, with_causes};
use url::Url;

use crate::{Error, Request};

const MIRROR: &str = "SANDTEST_CONDA_MIRROR";
/// conda's own setting: the server that has a folder for each channel.
const ALIAS: &str = "CONDA_CHANNEL_ALIAS";
const DEFAULT_ALIAS: &str = "https://conda.anaconda.org";
const SOLVE_TIMEOUT: Duration = Duration::from_secs(300);
/// The oldest kernel that mounts overlays without root.
const LINUX: &str = "5.11";
const VERSIONS_SHOWN: usize = 8;

/// conda-forge, or a mirror of it.
pub(crate) struct Channel {
    url: Url,
    client: reqwest::Client,
}

impl Channel {
    pub(crate) fn configured() -> Result<Self, Error> {
        let (name, url) = setting(MIRROR).map(|url| (MIRROR, url)).unwrap_or_else(|| {
            let alias = setting(ALIAS).unwrap_or_else(|| DEFAULT_ALIAS.to_owned());
            (ALIAS, format!("{}/conda-forge", alias.trim_end_matches('/')))
        });
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "https" | "http" | "file"));
        let url = url
            .ok_or_else(|| Error::Setting { name, reason: "it is not an https, http or file URL".into() })?;
        let client = network::client().map_err(|error| Error::Index(with_causes(&error)))?;
        Ok(Self { url, client })
    }

    pub(crate) fn into_client(self) -> reqwest::Client {
        self.client
    }

    /// The builds that satisfy `specs`, dependencies included.
    pub(crate) async fn solve(
        &self,
        request: &Request,
        specs: Vec<MatchSpec>,
        cache: &Path,
    ) -> Result<Vec<RepoDataRecord>, Error> {
        let unsolvable = |reason| Error::Unsolvable { specs: request.describe(), reason };
        let virtual_packages = system(&request.glibc)?;
        let platform =
            Subdir::current().ok_or_else(|| unsolvable("it has no builds for this processor".into()))?;
        let gateway = Gateway::builder().with_client(self.client.clone()).with_cache_dir(cache).finish();
        let query = |specs: Vec<MatchSpec>| {
            gateway.query(
                [rattler_conda_types::Channel::from_url(self.url.clone())],
                [platform, Subdir::NoArch],
                specs,
            )
        };
        let unreadable = |error| Error::Index(with_causes(&error));

        for spec in &specs {
            if query(vec![spec.clone()]).execute().await.map_err(unreadable)?.iter().all(RepoData::is_empty) {
                let any_version = MatchSpec { name: spec.name.clone(), ..MatchSpec::default() };
                let builds = query(vec![any_version]).execute().await.map_err(unreadable)?;
                return Err(unsolvable(no_match(spec, &builds)));
            }
        }
        let index = query(specs.clone()).recursive(true).execute().await.map_err(unreadable)?;
        let solved = blocking(move || {
            let timeout = Some(SOLVE_TIMEOUT);
            resolvo::Solver.solve(SolverTask {
                specs,
                virtual_packages,
                timeout,
                ..SolverTask::from_iter(&index)
            })
        });
        match solved.await {
            Ok(solution) => Ok(solution.records),
            Err(SolveError::Unsolvable(reasons)) => Err(unsolvable(condense(&reasons.join("\n")))),
            Err(SolveError::Cancelled) => {
                Err(unsolvable("choosing versions took too long; name exact ones".into()))
            }
            Err(error) => Err(unsolvable(error.to_string())),
        }
    }
}

/// What packages may assume of any sandbox.
fn system(glibc: &str) -> Result<Vec<GenericVirtualPackage>, Error> {
    let package = |(name, version, build): (&str, &str, &str)| {
        let invalid = |_| Error::Setting {
            name: "CONDA_OVERRIDE_GLIBC",
            reason: format!("`{version}` is not a version"),
        };
        Ok(GenericVirtualPackage {
            name: PackageName::new_unchecked(name),
            version: version.parse().map_err(invalid)?,
            build_string: BuildString::new_unchecked(build),
        })
    };
    [
        ("__unix", "0", "0"),
        ("__linux", LINUX, "0"),
        ("__glibc", glibc, "0"),
        ("__archspec", "1", std::env::consts::ARCH),
    ]
    .into_iter()
    .map(package)
    .collect()
}

/// Explains that none of a package's `builds` is what `spec` asks for.
fn no_match(spec: &MatchSpec, builds: &[RepoData]) -> String {
    let mut versions: Vec<&Version> =
        builds.iter().flatten().map(|build| build.package_record.version.version()).collect();
    versions.sort_by(|a, b| b.cmp(a));
    versions.dedup_by_key(|version| version.as_major_minor().ok_or(*version));
    if versions.is_empty() {
        return format!("it has no package named `{}`; check the spelling", spec.name);
    }
    let newest: Vec<String> = versions.iter().take(VERSIONS_SHOWN).map(ToString::to_string).collect();
    format!("no build matches `{spec}`; its newest versions are {}", newest.join(", "))
}

/// The solver gives a line to each build that it rules out. Of consecutive lines with the same reason, only
/// the first is kept.
fn condense(explanation: &str) -> String {
    let mut lines: Vec<&str> = explanation.lines().collect();
    let reason = |line: &str| line.split_once(", which").map(|(_, reason)| reason.to_owned());
    lines.dedup_by(|line, above| {
        line.contains('├') && reason(line).is_some() && reason(line) == reason(above)
    });
    lines.join("\n")
}
