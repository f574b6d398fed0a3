use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandtest_runner::report::{JsonLines, Junit, Report, Terminal};
use sandtest_runner::{Error, Event, Options, Result, Run, Suite};
use sandtest_spec::config::{Backend, Image, Overrides};
use sandtest_spec::harmless;
use sandtest_stack::{Name, Plan, Record, Stack};
use sandtest_store::{Progress, Store};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::options::backend_parser;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file, a folder, file:line, or part of a test's name
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Stop after the first test that fails
    #[arg(long)]
    fail_fast: bool,
    /// Print the tests and start nothing
    #[arg(long, conflicts_with_all = ["fail_fast", "keep", "record", "verify_reset", "no_cache", "junit"])]
    list: bool,
    /// Use this running stack; without a name, this project's
    #[arg(long, value_name = "NAME", conflicts_with_all = ["backend", "image", "no_cache"])]
    name: Option<Option<Name>>,
    /// Stop after the first test that fails, and leave its stack up
    #[arg(long)]
    keep: bool,
    /// Let `replay` stubs ask the real hosts, and save their answers
    #[arg(long)]
    record: bool,
    /// Compare the database with its baseline after each reset
    #[arg(long)]
    verify_reset: bool,
    /// What isolates the sandbox
    #[arg(long, value_name = "B", value_parser = backend_parser())]
    backend: Option<Backend>,
    /// `host`, an OCI reference, oci:DIR[:TAG], or a folder
    #[arg(long, value_name = "REF", value_parser = |text: &str| text.parse().map(|image: Image| (image, text.to_owned())))]
    image: Option<(Image, String)>,
    /// Repeat set-up and migrations, whatever is cached
    #[arg(long)]
    no_cache: bool,
    /// Print one JSON event a line
    #[arg(long)]
    json: bool,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[arg(from_global)]
    directory: Option<PathBuf>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    if args.list {
        return list(&args, cwd);
    }
    let mut reports = reports(&args)?;
    let mut run = Run::new(&mut reports);
    let mut stage = Stage::default();
    let work = async { Ok::<_, Failure>(test(&args, cwd, &mut run, &mut stage).await) };
    let result = interruptible(work).await.unwrap_or(Err(Error::Interrupted));
    let cleared = stage.clear(result.is_ok(), &mut run).await;
    Ok(run.finish(result.and(cleared))?.verdict.exit_code().into())
}

fn list(args: &Args, cwd: &Path) -> Outcome {
    for (test, skip) in Suite::load(&args.plan(cwd)?, cwd, &args.filters)?.tests() {
        if args.json {
            output::json(&json!({ "name": test.name, "file": test.file, "line": test.line, "skip": skip }))?;
        } else {
            let remark = skip.map(|reason| format!(" (skipped: {reason})")).unwrap_or_default();
            output::line(harmless(&format!("{test}{remark}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn reports(args: &Args) -> Result<Vec<Box<dyn Report>>, Failure> {
    let mut reports: Vec<Box<dyn Report>> = vec![match args.json {
        true => Box::new(JsonLines(std::io::stdout())),
        false => Box::new(Terminal::new(anstream::stdout(), anstream::stderr())),
    }];
    if let Some(path) = &args.junit {
        // Emptied now, so that a run that is killed leaves no earlier run's result behind.
        let file = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(path));
        let file =
            file.map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
        reports.push(Box::new(Junit::new(file)));
    }
    Ok(reports)
}

async fn test(args: &Args, cwd: &Path, run: &mut Run<'_>, stage: &mut Stage) -> Result<()> {
    let plan = args.plan(cwd)?;
    let suite = Suite::load(&plan, cwd, &args.filters)?;
    if !run.select(&suite)? {
        return Ok(());
    }
    let (store, progress, running) = (open_store()?, Progress::stderr(), args.running_stack(cwd)?);
    let stack = match &running {
        Some(name) => Stack::attach(name, &store).await?,
        None if args.keep => {
            let name = Name::new(&format!("kept-{:08x}", fastrand::u32(..)))?;
            Stack::create(stage.to_keep.insert(name), plan, &store, &progress).await?
        }
        None => Stack::start(plan, &store, &progress).await?,
    };
    let options = Options {
        fail_fast: args.fail_fast || args.keep,
        record: args.record,
        verify_reset: args.verify_reset,
        repeat_with: Some(args.repeat_with(running.as_ref())),
        ..Options::default()
    };
    run.execute(stage.stack.insert(stack), &suite, &options, &progress).await
}

/// What a run has started, held apart from it so that it is cleared away after an interruption too.
#[derive(Default)]
struct Stage {
    stack: Option<Stack>,
    /// The long-lived stack that `--keep` made, which stays only if a test fails.
    to_keep: Option<Name>,
}

impl Stage {
    async fn clear(self, completed: bool, run: &mut Run<'_>) -> Result<()> {
        if let Some(stack) = self.stack {
            stack.close().await;
        }
        let Some(name) = self.to_keep else { return Ok(()) };
        if completed && run.has_failed() {
            return run.emit(&Event::Kept { name: name.to_string() });
        }
        match sandtest_stack::remove(&open_store()?, &name, &Progress::silent()).await {
            // A start that failed has removed it already.
            Ok(()) | Err(sandtest_stack::Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Args {
    fn running_stack(&self, cwd: &Path) -> Result<Option<Name>> {
        Ok(self.name.clone().map(|name| name.map_or_else(|| Name::for_project(cwd), Ok)).transpose()?)
    }

    fn plan(&self, cwd: &Path) -> Result<Plan> {
        let mut plan = Plan::require(cwd)?;
        if let Some(name) = self.running_stack(cwd)? {
            // What `up` was told on its command line, such as `--env`, counts for the tests too.
            let started = Record::get(&open_store()?, &name)?.plan;
            return Ok(if started.file == plan.file { started.reloaded()? } else { plan });
        }
        let image = self.image.as_ref().map(|(image, _)| image.clone());
        plan.apply(Overrides { image, backend: self.backend, ..Overrides::default() }, cwd);
        plan.options.no_cache = self.no_cache;
        Ok(plan)
    }

    /// This command line, with only the options that decide where and how a test runs.
    fn repeat_with(&self, running: Option<&Name>) -> Vec<String> {
        let options = [
            ("-C", self.directory.as_ref().map(|directory| directory.display().to_string())),
            ("--name", running.map(Name::to_string)),
            ("--backend", self.backend.map(|backend| backend.to_string())),
            ("--image", self.image.as_ref().map(|(_, typed)| typed.clone())),
        ];
        let given = options.into_iter().filter_map(|(option, value)| Some([option.to_owned(), value?]));
        ["sandtest", "test"].map(str::to_owned).into_iter().chain(given.flatten()).collect()
    }
}

fn open_store() -> Result<Store> {
    Ok(Store::open().map_err(sandtest_stack::Error::from)?)
}
