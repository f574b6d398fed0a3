//! `test --watch`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandtest_runner::{Error, Reload, Result, Run, Suite, Verdict, Watch};
use sandtest_spec::escape_controls;
use sandtest_stack::Plan;
use sandtest_store::Progress;

use super::{Args, open_store, reports, until_interrupted};
use crate::advice::advice;
use crate::failure::Outcome;
use crate::output;

pub(super) async fn run(args: &Args, cwd: &Path) -> Outcome {
    let mut watch = Watch::new(cwd, outputs(args, cwd), &open_store()?, &Progress::stderr()).await?;
    let outcome = repeat(&mut watch, args, cwd).await;
    watch.close().await;
    outcome
}

async fn repeat(watch: &mut Watch, args: &Args, cwd: &Path) -> Outcome {
    let (source, options) = (Source { args, cwd }, args.options(None));
    loop {
        let mut reports = reports::open(args, cwd)?;
        let mut run = Run::new(&mut reports);
        let result = until_interrupted(watch.run(&mut run, &source, &options)).await;
        let must_end = matches!(result, Err(Error::Interrupted | Error::Report(_) | Error::Watch(_)));
        let verdict = run.finish(result, advice)?.verdict;
        if must_end {
            return Ok(verdict.exit_code().into());
        } else if verdict != Verdict::Interrupted {
            output::note("\nWaiting for an edit. Ctrl-C ends.");
        }
        match until_interrupted(watch.next_edit()).await {
            Err(Error::Interrupted) => return Ok(Verdict::Interrupted.exit_code().into()),
            edited => output::note(format_args!("\nEdited: {}", escape_controls(&names(edited?, cwd)))),
        }
    }
}

struct Source<'a> {
    args: &'a Args,
    cwd: &'a Path,
}

impl Reload for Source<'_> {
    fn plan(&self) -> Result<Plan> {
        self.args.plan(self.cwd)
    }

    fn suite(&self, plan: &Plan) -> Result<Suite> {
        self.args.suite(plan, self.cwd)
    }
}

/// The canonical paths of the files that sandtest writes, which must not count as edits: reports, and
/// redirected output.
fn outputs(args: &Args, cwd: &Path) -> Vec<PathBuf> {
    let real = |file: &Path| {
        let file = cwd.join(file);
        let existing = |part: &Path| Some((part.canonicalize().ok()?, file.strip_prefix(part).ok()?));
        file.ancestors().find_map(existing).map(|(real, rest)| real.iter().chain(rest).collect())
    };
    reports::files(args)
        .chain(["/proc/self/fd/1", "/proc/self/fd/2"].map(Path::new))
        .filter_map(real)
        .chain(crate::helper::caller().into_iter().flat_map(|caller| caller.outputs))
        .collect()
}

fn names(files: &BTreeSet<PathBuf>, cwd: &Path) -> String {
    const SHOWN: usize = 3;
    let name = |file: &PathBuf| file.strip_prefix(cwd).unwrap_or(file).display().to_string();
    let mut names: Vec<_> = files.iter().take(SHOWN).map(name).collect();
    if files.len() > SHOWN {
        names.push(format!("and {} more", files.len() - SHOWN));
    }
    names.join(", ")
}
