use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use sandtest_exec_server::{Address, Edits, Error, Listener, Secret, Server};
use sandtest_spec::Decoded;
use sandtest_spec::config::Writes;
use sandtest_spec::{escape_controls, parse_duration};
use sandtest_stack::{Name, Record, Stack};
use sandtest_store::{Progress, Store};

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::options::StackOptions;
use crate::output;

/// The default resume period, which is that of Codex's own server.
const RESUME_PERIOD: Duration = Duration::from_secs(80);
/// How many refused calls are shown. A client may never read this process's stderr, which must not fill up.
const MAX_CALLS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ws://IP:PORT, where port 0 is a free one, or `stdio`
    #[arg(long, value_name = "ADDRESS", default_value = "ws://127.0.0.1:0")]
    listen: Address,
    /// Take the secret from this file, and print the URL without it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let in anyone on this machine; only for a loopback address
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// How long processes outlive their connection [default: 80s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    resume_period: Option<Duration>,
    /// Serve this running stack in place of a new one
    #[arg(long, conflicts_with = "StackOptions")]
    name: Option<Name>,
    #[command(flatten)]
    stack: StackOptions,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let listener = args.bind().await?;
    let store = Store::open()?;
    let (stack, writes) = if let Some(name) = &args.name {
        (Stack::attach(name, &store).await?, Record::get(&store, name)?.plan.config.sandbox.writes)
    } else {
        let mut plan = args.stack.clone().plan(cwd)?;
        let writes = *plan.config.sandbox.writes.get_or_insert(Writes::Shared);
        plan.options.skip_baseline = true;
        (interruptible(Stack::start(plan, &store, &Progress::stderr())).await?, Some(writes))
    };
    let outcome = serve(&stack, listener, &args, writes).await;
    stack.close().await;
    outcome
}

impl Args {
    async fn bind(&self) -> Result<Option<Listener>, Failure> {
        let Address::Socket(address) = self.listen else {
            if self.token_file.is_some() || self.no_auth || self.resume_period.is_some() {
                return Err(Failure::usage(
                    "--token-file, --no-auth and --resume-period need a ws:// address",
                ));
            }
            return Ok(None);
        };
        let secret = match &self.token_file {
            Some(file) => Some(read_secret(file)?),
            None => (!self.no_auth).then(Secret::random),
        };
        Ok(Some(Listener::bind(address, secret).await?))
    }
}

fn read_secret(file: &Path) -> Result<Secret, Failure> {
    const MAX_BYTES: usize = 16 << 10;
    let read = || {
        let mut bytes = Vec::new();
        if File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
            return Err(io::Error::other(format!("it is larger than {} KiB", MAX_BYTES >> 10)));
        }
        Decoded::new(&bytes).text.parse().map_err(io::Error::other)
    };
    read().map_err(|error| Failure::usage(format!("cannot use the token in {}: {error}", file.display())))
}

async fn serve(stack: &Stack, listener: Option<Listener>, args: &Args, writes: Option<Writes>) -> Outcome {
    let edits = if writes == Some(Writes::Private) { Edits::StayInside } else { Edits::ReachCheckout };
    let server = Server::new(stack.clone(), edits, args.resume_period.unwrap_or(RESUME_PERIOD)).await?;
    let serving = async {
        let Some(listener) = &listener else {
            describe(stack, writes);
            return Ok(server.serve_pipes(tokio::io::stdin(), tokio::io::stdout()).await?);
        };
        output::line(if args.token_file.is_some() { listener.url() } else { listener.url_with_secret() })?;
        describe(stack, writes);
        match server.serve(listener).await {}
    };
    let outcome = interruptible(async {
        tokio::select! {
            served = serving => served,
            failure = watch(stack) => Err::<(), _>(failure),
        }
    });
    let outcome = outcome.await;
    server.close().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

fn describe(stack: &Stack, writes: Option<Writes>) {
    let info = stack.info();
    info.warnings.iter().for_each(output::warning);
    for published in &info.published {
        output::note(published);
    }
    if info.root.is_some() && writes.is_none() {
        output::warning(
            "edits are refused, since this stack keeps its writes; set `writes = \"shared\"` under [sandbox]",
        );
    }
}

/// Until the stack ends, warns of refused outbound calls, which a command sees only as a reset connection.
async fn watch(stack: &Stack) -> Failure {
    let explain = async {
        let (mut cursor, mut shown) = (stack.cursors().await?.calls, HashSet::new());
        while shown.len() < MAX_CALLS_SHOWN {
            let calls = stack.calls(cursor, Some(Duration::from_hours(1))).await?;
            for call in calls.entries.iter().filter(|call| call.problem().is_some()) {
                if shown.len() < MAX_CALLS_SHOWN && shown.insert(call.destination.to_string()) {
                    output::warning(escape_controls(&call.to_string()));
                }
            }
            cursor = calls.next;
        }
        sandtest_stack::Result::Ok(())
    };
    // A keeper's two sockets close in either order, so `NotRunning` also means that the stack has ended.
    tokio::select! {
        biased;
        () = stack.sandbox().ended() => {}
        Err(error) = explain => if !matches!(error, sandtest_stack::Error::NotRunning(_)) {
            return error.into();
        },
    }
    Failure::broken("the stack has ended")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NeedsSecret(_) => Self::usage(format!("{error}; leave out --no-auth")),
            Error::Stack(error) => error.into(),
            other => Self::broken(other),
        }
    }
}
