//! The imports that a service made in a normal start, and whether a later start has made the same.

use std::io::ErrorKind;
use std::time::Duration;

use sandtest_sandbox::{Command, View};

use super::Hook;
use crate::Result;
use crate::wait::Backoff;

pub(super) const NO_IMPORTS: &str =
    "no Python process with its `PYTHONPATH` had imported a library when it became ready";

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_PROCESSES: usize = 64;
/// A service may be ready a little before its last import. It is waited for until the stack has been idle this long.
const IDLE_TIME: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// One Python process of a service.
#[derive(Clone)]
pub(super) struct Recording {
    pub hook: Hook,
    pub command: Command,
    /// A line for each import, which only the hook reads.
    pub imports: Vec<String>,
}

/// The first import of a service that could not be made ahead of time.
pub(super) struct Fault {
    pub service: String,
    pub import: usize,
    pub reason: String,
}

/// How far a process has come with its imports.
#[derive(Default, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    /// How many it has begun.
    pub count: usize,
    pub problem: Option<(usize, String)>,
}

impl Recording {
    pub async fn begin(hook: &Hook, view: &View) -> Result<()> {
        Ok(view.files().create_dir(hook.folder.join("recording")).await?)
    }

    /// Returns the process that has made the most imports.
    pub async fn end(hook: &Hook, view: &View) -> Result<Option<Self>> {
        let (files, folder) = (view.files(), hook.folder.join("recorded"));
        files.rename(hook.folder.join("recording"), &folder).await?;
        let mut entries = files.list(&folder).await?;
        entries.retain(|entry| entry.metadata.size <= MAX_FILE_BYTES);
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.metadata.size));
        let mut recordings = Vec::new();
        for entry in entries.iter().take(MAX_PROCESSES) {
            let text = files.read(folder.join(&entry.name), MAX_FILE_BYTES).await?;
            recordings.extend(Self::parse(hook, &String::from_utf8_lossy(&text)));
        }
        Ok(recordings.into_iter().max_by_key(|recording| recording.imports.len()))
    }

    fn parse(hook: &Hook, text: &str) -> Option<Self> {
        // The process may be writing its last line.
        let mut lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lists: Vec<_> =
            lines.next()?.trim_end_matches('\n').split(' ').map(hex_list).collect::<Option<_>>()?;
        let [cwd, argv, env] = <[_; 3]>::try_from(lists).ok()?;
        let command = Command { clear_env: true, merge_stderr: true, ..Command::new(argv) }
            .envs(env.iter().filter_map(|variable| variable.split_once('=')))
            .cwd(cwd.first()?);
        let imports: Vec<_> = lines.map(str::to_owned).collect();
        (!imports.is_empty()).then(|| Self { hook: hook.clone(), command, imports })
    }

    pub async fn progress(&self, view: &View) -> Result<Progress> {
        match view.files().read(self.hook.folder.join("progress"), MAX_FILE_BYTES).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Progress::default()),
            read => Ok(Progress::parse(&String::from_utf8_lossy(&read?))),
        }
    }

    /// Checks that services which started on preloaded libraries have imported just those.
    pub async fn first_fault(recordings: &[Self], view: &View, are_ready: bool) -> Result<Option<Fault>> {
        for recording in recordings {
            if let Some((import, reason)) = recording.problem(view, are_ready).await? {
                return Ok(Some(recording.fault(import, reason)));
            }
        }
        // The error must come from a normal start too.
        Ok(recordings
            .first()
            .filter(|_| !are_ready)
            .map(|first| first.fault(0, "the stack fails to start with it")))
    }

    async fn problem(&self, view: &View, may_go_on: bool) -> Result<Option<(usize, String)>> {
        let (backoff, mut last_busy) = (Backoff::start(), Duration::ZERO);
        loop {
            let Progress { count, problem } = self.progress(view).await?;
            if problem.is_some() || count == self.imports.len() {
                return Ok(problem);
            } else if !may_go_on || backoff.elapsed() > LONGEST_WAIT.min(last_busy + IDLE_TIME) {
                let reason = match count {
                    0 => "its Python process gets other arguments or variables at each start",
                    _ => "it does not make the same imports at each start",
                };
                return Ok(Some((count, reason.into())));
            } else if view.sandbox().is_computing().await? {
                last_busy = backoff.elapsed();
            }
            backoff.pause().await;
        }
    }

    pub fn fault(&self, import: usize, reason: impl Into<String>) -> Fault {
        // A number from the sandbox must not keep a cut from shortening the list.
        let import = import.min(self.imports.len() - 1);
        Fault { import, ..Fault::at_start(&self.hook, reason) }
    }
}

impl Fault {
    pub fn at_start(hook: &Hook, reason: impl Into<String>) -> Self {
        Self { service: hook.service.clone(), import: 0, reason: reason.into() }
    }

    /// Drops the import and those after it, which would otherwise come before it.
    pub fn cut(&self, recordings: &mut Vec<Recording>) {
        for recording in recordings.iter_mut().filter(|recording| recording.hook.service == self.service) {
            recording.imports.truncate(self.import);
        }
        recordings.retain(|recording| !recording.imports.is_empty());
    }
}

impl Progress {
    /// The workers of a server all write to the same file.
    fn parse(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        let lines = lines.filter_map(|(number, problem)| Some((number.parse::<usize>().ok()?, problem)));
        let (passed, failed): (Vec<_>, Vec<_>) = lines.partition(|(_, problem)| problem.is_empty());
        Self {
            count: passed.iter().map(|(number, _)| number.saturating_add(1)).max().unwrap_or(0),
            problem: failed.into_iter().min().map(|(number, problem)| (number, problem.to_owned())),
        }
    }
}

/// Strings that each end in a NUL, written in hex.
fn hex_list(hex: &str) -> Option<Vec<String>> {
    let byte = |start| u8::from_str_radix(hex.get(start..start + 2)?, 16).ok();
    let text = String::from_utf8((0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?).ok()?;
    Some(text.split_terminator('\0').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_has_its_command_and_its_whole_lines() {
        let parse = |text| Recording::parse(&Hook::new(0, "api", Duration::ZERO), text);
        let recording = parse("2f7000 70790000 413d313d3200\nfirst\nhalf").unwrap();
        assert_eq!(recording.command.argv, ["py", ""]);
        assert_eq!((&*recording.command.env["A"], recording.command.cwd), ("1=2", Some("/p".into())));
        assert_eq!(recording.imports, ["first\n"]);
        for damaged in ["", "2f7000 707900 \n", "2f7000 7\nfirst\n", "2f7000 ff00 \nfirst\n"] {
            assert!(parse(damaged).is_none(), "{damaged}");
        }
    }

    #[test]
    fn the_earliest_problem_of_any_worker_counts() {
        let progress = Progress::parse("0 \n1 \n2 \n3 late\n1 \n2 early\n");
        assert_eq!(progress, Progress { count: 3, problem: Some((2, "early".into())) });
    }
}
