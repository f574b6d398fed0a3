use std::path::Path;
use std::process::ExitCode;

use sandtest_sandbox::doctor::{self, Finding, Health};
use sandtest_spec::config::{Backend, Config, Overrides};
use sandtest_stack::Plan;
use sandtest_store::Progress;

use crate::failure::{FAILED, Outcome};
use crate::options::backend_parser;
use crate::output::{self, BAD, GOOD, WARNING};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also try this backend, in place of the project's
    #[arg(long, value_name = "B", value_parser = backend_parser())]
    backend: Option<Backend>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Print the seccomp profile for Docker, and try nothing
    #[arg(long, conflicts_with_all = ["backend", "json"])]
    seccomp_profile: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    if args.seccomp_profile {
        output::line(sandtest_sandbox::SECCOMP_PROFILE.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    // Mistakes in the project's file are for `check` to report.
    let mut plan = Plan::require(cwd).unwrap_or_else(|_| Plan::new(Config::new(cwd)));
    plan.apply(Overrides { backend: args.backend, ..Overrides::default() }, cwd);
    let findings = doctor::examine(&plan.config, &Progress::stderr()).await;
    let healthy = findings.iter().all(|finding| finding.status != Health::Fault);
    if args.json {
        output::json(&serde_json::json!({ "ok": healthy, "findings": findings }))?;
    } else {
        findings.iter().try_for_each(show)?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { FAILED.into() })
}

fn show(Finding { check, status, detail, fix }: &Finding) -> std::io::Result<()> {
    let (style, word) = match status {
        Health::Ok => (GOOD, "ok"),
        Health::Warning => (WARNING, "warning"),
        Health::Fault => (BAD, "fault"),
    };
    output::line(format_args!("{style}{word:<8}{style:#}{check}: {detail}"))?;
    fix.iter()
        .try_for_each(|fix| output::line(format_args!("{:8}fix: {}", "", fix.replace('\n', "\n        "))))
}
