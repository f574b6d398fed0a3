use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use sandtest_stack::{Error, LogPage, LogQuery, Record, Stack, Status};
use sandtest_store::Store;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

/// How long one request waits for more lines.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// A service, a resource such as `postgres`, or `network` for outbound calls
    #[arg(value_name = "SERVICE")]
    source: Option<String>,
    /// Go on printing until the stack stops
    #[arg(short, long)]
    follow: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Print each line as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let (store, name) = (Store::open()?, args.named.name(cwd)?);
    let mut query = LogQuery { source: args.source.clone(), tail: args.tail, ..LogQuery::default() };
    let mut record = Record::get(&store, &name)?;
    // A keeper that is still starting takes no requests, but already writes its log file.
    while args.follow && record.status == Status::Starting {
        let page = record.logs(&store, &query)?;
        args.print(&query, &page)?;
        (query.since, query.tail) = (page.next, None);
        tokio::time::sleep(POLL_INTERVAL).await;
        record = Record::get(&store, &name)?;
    }
    let stack = match record.status {
        Status::Running => Some(Stack::attach(&name, &store).await?),
        Status::Starting | Status::Stopped => None,
    };
    while let Some(stack) = &stack {
        let page = match stack.logs(query.clone()).await {
            // The lines that the stack wrote as it stopped are read from disk below.
            Err(Error::NotRunning(_)) => break,
            page => page?,
        };
        args.print(&query, &page)?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        query = LogQuery { since: page.next, tail: None, wait: Some(LONG_POLL_TIMEOUT), ..query };
    }
    args.print(&query, &record.logs(&store, &query)?)?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn print(&self, query: &LogQuery, page: &LogPage) -> io::Result<()> {
        if page.omitted > 0 && query.tail.is_none() {
            output::note(format_args!("{} lines are no longer in the log", page.omitted));
        }
        let mut out = io::BufWriter::new(io::stdout().lock());
        for line in &page.lines {
            match self.source {
                _ if self.json => writeln!(out, "{}", serde_json::to_string(line)?),
                Some(_) => writeln!(out, "{}", line.text),
                None => writeln!(out, "{} | {}", line.source, line.text),
            }?;
        }
        out.flush()
    }
}
