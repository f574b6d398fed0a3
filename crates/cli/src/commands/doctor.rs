use std::process::ExitCode;

use sandtest_stack::doctor::{self, Finding, Health};

use crate::failure::{FAILED, Outcome};
use crate::output::{self, BAD, DOUBTFUL, GOOD};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Outcome {
    let findings = doctor::examine().await;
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
        Health::Warning => (DOUBTFUL, "warning"),
        Health::Fault => (BAD, "fault"),
    };
    output::line(format_args!("{style}{word:<8}{style:#}{check}: {detail}"))?;
    fix.iter()
        .try_for_each(|fix| output::line(format_args!("{:8}fix: {}", "", fix.replace('\n', "\n        "))))
}
