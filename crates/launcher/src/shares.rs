//! Which of the user's files a container is shown: the project, and what the command or its configuration names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use sandtest_wire::launcher::{NamedPath, Needs, PathUse, ProjectPaths, ProjectUse, SessionRequest};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::installation::setting;
use crate::session::Session;

const CONFIG_FILE: &str = "sandtest.toml";
/// A larger configuration is not read here, and the run refuses it.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file or folder that a container sees.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Share {
    /// Its real path.
    pub source: PathBuf,
    /// The same, or a path that leads there through a link, as `/tmp` does on a Mac.
    pub target: PathBuf,
    pub is_writable: bool,
    /// A mount does not follow a folder that is removed and made again, so that needs a new container.
    identity: (u64, Option<std::time::SystemTime>),
}

/// All that one container sees. Commands with equal shares use the same container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Shares(Vec<Share>);

/// The folder with `sandtest.toml`, or else the working directory.
pub(crate) struct Project {
    folder: PathBuf,
    paths: ProjectPaths,
}

impl Project {
    pub async fn find(cwd: &Path, usage: ProjectUse, helper: &Session) -> Result<Option<Self>> {
        let configured = cwd.ancestors().find(|folder| folder.join(CONFIG_FILE).symlink_metadata().is_ok());
        Ok(match (usage, configured) {
            (ProjectUse::None, _) | (ProjectUse::IfConfigured, None) => None,
            (ProjectUse::Always, None) => {
                Some(Self { folder: cwd.to_owned(), paths: ProjectPaths::default() })
            }
            (_, Some(folder)) => {
                let text = read_small(&folder.join(CONFIG_FILE)).unwrap_or_default();
                Some(Self {
                    folder: folder.to_owned(),
                    paths: helper.ask(&SessionRequest::ReadConfig(text)).await?,
                })
            }
        })
    }

    /// Its own folders, without any that holds the home folder: the run itself refuses such a project.
    fn folders(&self, cwd: &Path, home: &Path) -> Vec<NamedPath> {
        let is_narrow = |folder: &Path| folder.canonicalize().is_ok_and(|real| !home.starts_with(real));
        let work_tree = self.folder.ancestors().find(|folder| folder.join(".git").exists());
        let root = self.paths.root.as_ref().map(|root| self.folder.join(root));
        let root = root.or_else(|| work_tree.map(Path::to_owned));
        let written = root.into_iter().chain([self.folder.clone(), cwd.to_owned()]);
        // Git's index and ignore rules decide which files a sandbox sees.
        let read = work_tree.map(Path::to_owned).into_iter().chain(work_tree.and_then(outside_repository));
        let written = written.map(|path| NamedPath { path, access: PathUse::Write });
        let read = read.map(|path| NamedPath { path, access: PathUse::Read });
        written.chain(read).filter(|named| is_narrow(&named.path)).collect()
    }
}

impl Shares {
    pub fn for_command(cwd: &Path, project: Option<&Project>, needs: &Needs, home: &Path) -> Result<Self> {
        let lists = needs.path_lists.iter().filter_map(|variable| setting(variable));
        let listed = lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
        let listed = listed.map(|path| NamedPath { path, access: PathUse::Write });
        let mut wanted: Vec<_> =
            needs.paths.iter().cloned().chain(listed).map(|named| (cwd, named)).collect();
        if let Some(project) = project {
            let paths = project.folders(cwd, home).into_iter().chain(project.paths.others.iter().cloned());
            wanted.extend(paths.map(|named| (project.folder.as_path(), named)));
        }
        let mut all = Vec::new();
        for (base, NamedPath { path, access }) in wanted {
            all.extend(shares_for(&fold(&base.join(path)), access, home)?);
        }
        // Outer folders come first, and at one path the writable share.
        all.sort_by(|one, other| (&one.target, !one.is_writable).cmp(&(&other.target, !other.is_writable)));
        let mut shares: Vec<Share> = Vec::new();
        for share in all {
            // A link inside a share leads to the real path, which has a share of its own.
            let covers = |outer: &Share| {
                share.target.starts_with(&outer.target)
                    && (outer.is_writable
                        || !share.is_writable
                        || share.source != share.target && outer.source == outer.target)
            };
            if !shares.iter().any(covers) {
                shares.push(share);
            }
        }
        Ok(Self(shares))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Share> {
        self.0.iter()
    }
}

/// A missing path gets no share, and the run reports it. `/dev/stdout` and its like must stay the container's.
fn shares_for(path: &Path, access: PathUse, home: &Path) -> Result<Vec<Share>> {
    let target = match access {
        _ if path.starts_with("/dev") || path.starts_with("/proc") => None,
        PathUse::Create => path.ancestors().find(|folder| folder.is_dir()),
        PathUse::Read | PathUse::Write => Some(path),
    };
    let found =
        target.and_then(|target| Some((target, target.canonicalize().ok()?, target.metadata().ok()?)));
    let Some((target, source, metadata)) = found else { return Ok(Vec::new()) };
    if home.starts_with(&source) {
        return Err(Error::HoldsHome(path.to_owned()));
    }
    let (is_writable, identity) = (access != PathUse::Read, (metadata.ino(), metadata.created().ok()));
    let share =
        |target: &Path| Share { source: source.clone(), target: target.to_owned(), is_writable, identity };
    Ok(vec![share(&source), share(target)])
}

/// The repository of a worktree or a submodule.
fn outside_repository(work_tree: &Path) -> Option<PathBuf> {
    let own = work_tree.join(read_small(&work_tree.join(".git"))?.strip_prefix("gitdir: ")?.trim_end());
    let common =
        read_small(&own.join("commondir")).map_or_else(|| own.clone(), |path| own.join(path.trim_end()));
    common.join("objects").is_dir().then_some(common)
}

fn read_small(file: &Path) -> Option<String> {
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned())
}

/// Resolves `..` by the names alone, as sandtest does.
fn fold(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            folded.pop();
        } else {
            folded.push(component);
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares for a project at `repo/app` in a home folder, as `TARGET` or `TARGET:ro`.
    fn shown(root: Option<&str>, paths: &[(&str, PathUse)]) -> Result<Vec<String>> {
        let outer = tempfile::tempdir().unwrap();
        let home = outer.path().canonicalize().unwrap();
        for folder in ["repo/.git", "repo/app", "data", ".ssh"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink("data", home.join("link")).unwrap();
        let cwd = home.join("repo/app");
        let project = Project {
            folder: cwd.clone(),
            paths: ProjectPaths { root: root.map(Into::into), others: Vec::new() },
        };
        let paths = paths.iter().map(|&(path, access)| NamedPath { path: path.into(), access }).collect();
        let shares = Shares::for_command(&cwd, Some(&project), &Needs { paths, ..Needs::default() }, &home)?;
        let describe = |share: &Share| {
            let target = share.target.strip_prefix(&home).unwrap().display();
            format!("{target}{}", if share.is_writable { "" } else { ":ro" })
        };
        Ok(shares.iter().map(describe).collect())
    }

    #[test]
    fn a_project_is_shown_and_nothing_beside_it() {
        assert_eq!(
            shown(None, &[("out/junit.xml", PathUse::Create), ("/dev/stdout", PathUse::Create)]).unwrap(),
            ["repo"]
        );
        assert_eq!(shown(Some("."), &[]).unwrap(), ["repo:ro", "repo/app"]);
        assert_eq!(shown(Some("../.."), &[]).unwrap(), ["repo:ro", "repo/app"]);
    }

    #[test]
    fn a_named_path_is_shown_unless_it_takes_the_home_folder() {
        assert_eq!(shown(None, &[("../../link", PathUse::Read)]).unwrap(), ["data:ro", "link:ro", "repo"]);
        assert_eq!(shown(None, &[("../../data/new/report", PathUse::Create)]).unwrap(), ["data", "repo"]);
        assert!(matches!(shown(None, &[("../../report", PathUse::Create)]), Err(Error::HoldsHome(_))));
    }
}
