//! `collect`: copying out the files that a service writes as it ends, such as coverage data.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use globset::GlobBuilder;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Derive, FileKind, Files, View};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Error, Plan, Result};

/// How long a service gets to write its files after SIGTERM.
const GRACE: Duration = Duration::from_secs(30);
const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 1 << 30;
/// How many files and folders one glob may look at.
const MAX_VISITS: usize = 1_000_000;

/// Collects the files of one service.
pub(super) struct Collector {
    service: String,
    /// Each glob, with the folder that it starts from.
    patterns: Vec<(PathBuf, String)>,
    /// The host folder that they go to.
    destination: PathBuf,
}

impl Collector {
    /// One for each service that has files to collect, by its name.
    pub fn all(plan: &Plan) -> HashMap<String, Self> {
        let Some(artifacts) = &plan.options.artifacts else { return HashMap::new() };
        let services = plan.config.services.iter().filter(|(_, service)| !service.collect.is_empty());
        let collectors = services.map(|(name, service)| {
            let patterns = service.collect.iter().map(|glob| split(&service.cwd, glob)).collect();
            (name.clone(), Self { service: name.clone(), patterns, destination: artifacts.join(name) })
        });
        collectors.collect()
    }

    /// Ends the processes of `view`, and moves their files to the host.
    pub async fn close(&self, view: &View) -> Result<()> {
        let remains = view.derive(&Derive::default()).await?;
        view.close(GRACE).await?;
        let files = remains.files();
        for (folder, glob) in &self.patterns {
            for name in self.find(&files, folder, glob).await? {
                self.copy(&files, &folder.join(&name), &self.destination.join(&name)).await?;
                // The service may run again in this sandbox. A read-only file is only copied once more.
                files.remove(folder.join(name)).await.log_ignored();
            }
        }
        Ok(remains.close(Duration::ZERO).await?)
    }

    /// The regular files beneath `folder` that match `glob`, or that are in a folder which does.
    async fn find(&self, files: &Files, folder: &Path, glob: &str) -> Result<Vec<PathBuf>> {
        let matcher = GlobBuilder::new(glob).literal_separator(true).build();
        let matcher = matcher.map_err(|error| self.refusal(&error.to_string()))?.compile_matcher();
        let depth = if glob.contains("**") { usize::MAX } else { glob.split('/').count() };
        let (mut pending, mut found, mut visits) = (vec![(PathBuf::new(), false)], Vec::new(), 0);
        while let Some((parent, parent_matches)) = pending.pop() {
            let entries = match files.list(folder.join(&parent)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries?,
            };
            visits += entries.len();
            for entry in entries {
                let path = parent.join(Path::new(&entry.name).file_name().unwrap_or_default());
                let matches = parent_matches || matcher.is_match(&path);
                match entry.metadata.kind {
                    FileKind::File if matches => found.push(path),
                    FileKind::Directory if matches || path.iter().count() < depth => {
                        pending.push((path, matches))
                    }
                    _ => {}
                }
            }
            if found.len() > MAX_FILES || visits > MAX_VISITS {
                return Err(self.refusal(&format!(
                    "`{glob}` matches more than {MAX_FILES} files, or looks at more than {MAX_VISITS}; narrow it"
                )));
            }
        }
        Ok(found)
    }

    async fn copy(&self, files: &Files, from: &Path, to: &Path) -> Result<()> {
        let reader = files.open(from, 0, u64::MAX).await?;
        if reader.remaining() > MAX_FILE_BYTES {
            return Err(self.refusal(&format!("{} is larger than 1 GiB", from.display())));
        }
        let copying = async {
            let mut file = tokio::fs::File::from_std(create_unique(to)?);
            tokio::io::copy(&mut reader.take(MAX_FILE_BYTES), &mut file).await?;
            file.flush().await
        };
        copying.await.map_err(Error::io("write", to))
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::Usage(format!("cannot collect the files of service `{}`: {problem}", self.service))
    }
}

/// The last folder of `glob` that has no wildcard, and the rest.
fn split(cwd: &Path, glob: &str) -> (PathBuf, String) {
    let glob = glob.trim_end_matches('/');
    let plain = glob.find(['*', '?', '[', '{']).unwrap_or(glob.len());
    let (folder, rest) = glob.split_at(glob[..plain].rfind('/').map_or(0, |slash| slash + 1));
    (cwd.join(folder), rest.to_owned())
}

/// Creates `path`. Every stack gives its processes the same ids, so a name that is taken gets a number.
fn create_unique(path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let (mut candidate, extension) = (path.to_owned(), path.extension().unwrap_or_default());
    for number in 2_u64.. {
        match File::create_new(&candidate) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                candidate = path.with_extension(number.to_string()).with_added_extension(extension);
            }
            created => return created,
        }
    }
    unreachable!("the numbers do not run out")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_searched_from_its_last_plain_folder() {
        let split = |glob| split("/app".as_ref(), glob);
        assert_eq!(split(".coverage*"), ("/app".into(), ".coverage*".into()));
        assert_eq!(split("out/a*/b.json"), ("/app/out".into(), "a*/b.json".into()));
        assert_eq!(split("/tmp/c8/"), ("/tmp".into(), "c8".into()));
    }

    #[test]
    fn a_name_that_is_taken_keeps_its_start_and_its_extension() {
        let folder = tempfile::tempdir().unwrap();
        for name in [".coverage", ".coverage", "a.json", "a.json", "a.json"] {
            create_unique(&folder.path().join(name)).unwrap();
        }
        let mut names: Vec<_> =
            fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, [".coverage", ".coverage.2", "a.2.json", "a.3.json", "a.json"]);
    }
}
