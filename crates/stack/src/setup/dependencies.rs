//! Records which project files a cached command read, and detects changes to them. Every function here
//! blocks.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandtest_resource::{Dependencies, Dependency};
use sandtest_sandbox::{Access, Reads};
use sandtest_spec::config::SetupStep;
use sandtest_spec::escape_controls;

use super::inputs;
use super::scanner::Scanner;
use crate::Result;
use crate::project::Project;
use crate::resolved::Resolved;

/// What was observed of a command that has just run.
pub(crate) struct ObservedRun {
    pub started: SystemTime,
    pub reads: Reads,
    /// The paths at which its layer hides the project's own files.
    pub shadows: Vec<PathBuf>,
}

/// The folders in which a command's reads are recorded.
pub(crate) fn observed_folders(project: &Project) -> Vec<PathBuf> {
    [&project.root].into_iter().chain(project.git.as_ref().map(|git| &git.path)).cloned().collect()
}

pub(crate) fn record(
    run: ObservedRun,
    step: &SetupStep,
    project: &Project,
    resolved: &Resolved,
) -> Result<Dependencies> {
    let reads = match run.reads {
        Reads::Paths(paths) => paths,
        Reads::Unknown | Reads::TriedToTrace => {
            observed_folders(project).into_iter().map(|path| (path, Access::Tree)).collect()
        }
    };
    let relative = |path: PathBuf| path.strip_prefix(&project.root).map(Path::to_owned).unwrap_or(path);
    let mut reads: Vec<_> = reads.into_iter().map(|(path, access)| (relative(path), access)).collect();
    reads.extend(run.shadows.into_iter().map(|path| (path, Access::Tree)));
    reads.sort_unstable();

    let mut scanner = Scanner::new(project, &resolved.store);
    let mut paths = Vec::new();
    for (path, access) in reads {
        // A path in a missing folder is skipped, because the missing folder is recorded itself.
        if path.parent().is_none_or(|parent| scanner.is_folder(parent)) {
            paths.push(Dependency { state: scanner.state(&path, access)?, path, access });
        }
    }
    let inputs = inputs::digest(step, project, resolved.config(), &mut scanner)?;
    Ok(Dependencies { paths, inputs, was_disturbed: scanner.finish()? >= run.started })
}

/// Why the command has to run again, or `None` if its cached result is still valid.
pub(crate) fn change(
    read: &Dependencies,
    step: &SetupStep,
    project: &Project,
    resolved: &Resolved,
) -> Result<Option<String>> {
    if read.was_disturbed {
        return Ok(Some("the project was edited during its last run".into()));
    }
    let mut scanner = Scanner::new(project, &resolved.store);
    let mut change = None;
    // In reverse order a file comes before its folder, and a file makes the more precise message.
    for dependency in read.paths.iter().rev() {
        if scanner.state(&dependency.path, dependency.access)? != dependency.state {
            change = Some(describe_change(dependency, &scanner));
            break;
        }
    }
    if change.is_none() && inputs::digest(step, project, resolved.config(), &mut scanner)? != read.inputs {
        change = Some("its `inputs` have changed".into());
    }
    scanner.finish()?;
    Ok(change)
}

fn describe_change(dependency: &Dependency, scanner: &Scanner<'_>) -> String {
    let name = match dependency.path.to_string_lossy() {
        path if path.is_empty() => "the project's folder".to_owned(),
        path => format!("`{}`", escape_controls(&path)),
    };
    match dependency.access {
        _ if dependency.state == Scanner::missing() => format!("{name} is new"),
        _ if !scanner.exists(&dependency.path) => format!("{name} is gone"),
        Access::Entries if scanner.is_folder(&dependency.path) => {
            format!("the list of files in {name} has changed")
        }
        Access::Tree if scanner.is_folder(&dependency.path) => format!("something in {name} has changed"),
        _ => format!("{name} has changed"),
    }
}
