//! The command line, and the plan, tests and options that it means.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandtest_runner::{Options, Result, Shard, Suite};
use sandtest_spec::Invalid;
use sandtest_spec::config::{Backend, Env, Image, Overrides, Publish, Reset};
use sandtest_spec::read::parse_timeout;
use sandtest_stack::{Name, Plan, Record};

use super::open_store;
use crate::options::backend_parser;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file, a folder, file:line, part of a test's or a suite's name, or SUITE::CASE
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run only the tests with this tag; several mean any of them
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Run tests on N stacks at once [default: as many as end the run sooner]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Stop after the first test that fails
    #[arg(long)]
    fail_fast: bool,
    /// Stay, and run tests again after each edit
    #[arg(long, conflicts_with_all = ["name", "keep", "record"])]
    pub(super) watch: bool,
    /// Keep a hidden stack ready for the next run; it ends after 15 idle minutes, or with `down`
    #[arg(long, conflicts_with_all = ["watch", "keep", "list"])]
    pub(super) warm: bool,
    /// Be the process that `--warm` keeps, until no run has come for this long
    #[arg(long, hide = true, value_name = "DURATION", value_parser = parse_timeout)]
    pub(super) keep_warm: Option<Duration>,
    /// Run each test N times
    #[arg(long, value_name = "N", conflicts_with = "record")]
    repeat: Option<NonZero<u32>>,
    /// Run the tests in a random order, or in the one that SEED gives
    #[arg(long, value_name = "SEED", value_parser = seed)]
    shuffle: Option<Option<u64>>,
    /// Run only part K of N; every machine makes the same parts
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Print the tests and start nothing
    #[arg(long, conflicts_with_all = ["fail_fast", "keep", "record", "verify_reset", "no_cache", "junit"])]
    #[arg(conflicts_with_all = ["jobs", "watch", "repeat", "shuffle", "html", "reset"])]
    pub(super) list: bool,
    /// What is put back between tests, in place of `reset` under [tests]
    #[arg(long, value_name = "MODE", value_parser = reset_parser())]
    reset: Option<(&'static str, Reset)>,
    /// Test with the options and secrets of this running stack; without a name, this project's
    #[arg(long, value_name = "NAME", conflicts_with_all = ["backend", "image", "no_cache"])]
    name: Option<Option<Name>>,
    /// Stop after the first test that fails, and leave its stack up
    #[arg(long)]
    pub(super) keep: bool,
    /// Let `replay` stubs ask the real hosts, and save their responses
    #[arg(long)]
    record: bool,
    /// Write `golden` files in place of comparing them
    #[arg(long, conflicts_with_all = ["list", "watch"])]
    update: bool,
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
    /// Set a variable
    #[arg(long, value_name = "K=V", value_parser = Env::parse_assignment, conflicts_with = "list")]
    env: Vec<(String, String)>,
    /// Give every step this long, and services and suites at least as long
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_timeout(text).map(|it| (it, text.to_owned())))]
    #[arg(conflicts_with = "list")]
    timeout: Option<(Duration, String)>,
    /// Offer a port on the host's loopback, as for a debugger; the tests then run one at a time
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = fixed_port, conflicts_with_all = ["list", "jobs", "name", "keep"])]
    publish: Vec<Publish>,
    /// Copy the files that each service's `collect` names into this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["list", "watch", "keep"])]
    artifacts: Option<PathBuf>,
    /// Print one JSON event a line
    #[arg(long)]
    pub(super) json: bool,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,
    /// Also write a page with a timeline and each step's trace
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    #[arg(from_global)]
    directory: Option<PathBuf>,
}

impl Args {
    pub(super) fn running_stack(&self, cwd: &Path) -> Result<Option<Name>> {
        Ok(match &self.name {
            None => None,
            Some(Some(name)) => Some(name.clone()),
            Some(None) => Some(Name::for_project(cwd)?),
        })
    }

    pub(super) fn plan(&self, cwd: &Path) -> Result<Plan> {
        let mut plan = Plan::require(cwd)?;
        if let Some(name) = self.running_stack(cwd)? {
            // What `up` was told on its command line, such as `--env`, counts for the tests too.
            let started = Record::get(&open_store()?, &name)?.plan;
            started.check_same_project(&name, &plan)?;
            plan = started.reloaded()?;
        }
        let (image, reset) =
            (self.image.as_ref().map(|(image, _)| image.clone()), self.reset.map(|(_, mode)| mode));
        let (env, publish) = (self.env.clone(), self.publish.clone());
        plan.apply(
            Overrides { image, backend: self.backend, reset, env, publish, ..Overrides::default() },
            cwd,
        );
        plan.options.no_cache = self.no_cache;
        plan.options.artifacts = self.artifacts.as_ref().map(|folder| cwd.join(folder));
        if let Some((timeout, _)) = self.timeout {
            let services = plan.config.services.values_mut().map(|service| &mut service.timeout);
            let suites = plan.config.suites.values_mut().map(|suite| &mut suite.timeout);
            services.chain(suites).for_each(|own| *own = timeout.max(*own));
        }
        Ok(plan)
    }

    pub(super) fn suite(&self, plan: &Plan, cwd: &Path) -> Result<Suite> {
        let suite = Suite::load(plan, cwd, &self.filters)?;
        let suite = if self.tags.is_empty() { suite } else { suite.tagged(&self.tags)? };
        match self.shard {
            Some(shard) => suite.shard(shard),
            None => Ok(suite),
        }
    }

    pub(super) fn options(&self, running: Option<&Name>) -> Options {
        Options {
            fail_fast: self.fail_fast || self.keep,
            record: self.record,
            update: self.update,
            verify_reset: self.verify_reset,
            jobs: self.jobs,
            // A random seed is short, so that it is easy to type.
            shuffle: self.shuffle.map(|seed| seed.unwrap_or_else(|| fastrand::u64(..1_000_000))),
            repeat: self.repeat,
            timeout: self.timeout.as_ref().map(|(timeout, _)| *timeout),
            trace_steps: self.html.is_some(),
            repeat_with: Some(self.repeat_with(running)),
            ..Options::default()
        }
    }

    /// This command line, with only the options that decide where and how a test runs.
    fn repeat_with(&self, running: Option<&Name>) -> Vec<String> {
        let options = [
            ("-C", self.directory.as_ref().map(|directory| directory.display().to_string())),
            ("--name", running.map(Name::to_string)),
            ("--reset", self.reset.map(|(name, _)| name.to_owned())),
            ("--backend", self.backend.map(|backend| backend.to_string())),
            ("--image", self.image.as_ref().map(|(_, typed)| typed.clone())),
            ("--timeout", self.timeout.as_ref().map(|(_, typed)| typed.clone())),
        ];
        let env = self.env.iter().map(|(name, value)| ("--env", Some(format!("{name}={value}"))));
        let given =
            options.into_iter().chain(env).filter_map(|(option, value)| Some([option.to_owned(), value?]));
        let command = ["sandtest", "test"].into_iter().chain(self.warm.then_some("--warm"));
        command.map(str::to_owned).chain(given.flatten()).collect()
    }
}

fn reset_parser() -> impl TypedValueParser<Value = (&'static str, Reset)> {
    let find =
        |typed: String| Reset::NAMES.iter().copied().find(|(name, _)| *name == typed).ok_or("unknown mode");
    PossibleValuesParser::new(Reset::NAMES.iter().map(|(name, _)| name)).try_map(find)
}

/// Each test's stack takes the port in turn, so a free one that the system chooses would keep changing.
fn fixed_port(text: &str) -> Result<Publish, Invalid> {
    let publish: Publish = text.parse()?;
    Ok(Publish { host_port: publish.host_port.or(Some(publish.port)), ..publish })
}

fn seed(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "a seed is a whole number; a filter goes before `--shuffle`")
}
