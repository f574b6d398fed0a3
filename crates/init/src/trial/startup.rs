//! Watches the app as it starts, to learn its port and its paths without waiting for a wrong guess to time out.

use std::time::{Duration, Instant};

use regex::regex;
use sandtest_spec::config::Ready;
use sandtest_stack::{Error, Plan, Stack};
use sandtest_store::{Progress, Store};

use super::{Success, failed_start, failure, find_successes, log, no_success};
use crate::draft::Draft;
use crate::mend::{self, Failure, Stage};
use crate::routes::Routes;

pub(super) const POLL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_mins(2);
/// How long an app gets to open its own port after it has opened another, or has logged a fatal error.
const GRACE: Duration = Duration::from_secs(3);
/// A start that takes longer than this could miss the default timeout on a busy machine.
const SLOW: Duration = Duration::from_secs(20);
/// RabbitMQ's ports for its peers, and Node's debugger.
const NOT_THE_APPS: [u16; 3] = [4369, 25672, 9229];
const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub(crate) struct Exploration {
    pub successes: Vec<Success>,
    pub is_slow: bool,
}

/// Starts the stack of `draft` without waiting for its app, and without its seed, which may need the app.
pub(crate) async fn explore(
    mut plan: Plan,
    draft: &Draft,
    routes: &Routes,
    store: &Store,
    progress: &Progress,
) -> Result<Exploration, Failure> {
    let config = &mut plan.config;
    config.tests.service = draft.web().map(|web| web.name.clone());
    config.services.values_mut().filter(|it| it.image.is_none()).for_each(|it| it.ready = Ready::AtOnce);
    config.postgres.iter_mut().for_each(|postgres| postgres.seed = Some(Vec::new()));
    config.mysql.iter_mut().for_each(|mysql| mysql.seed.clear());
    config.mongodb.iter_mut().for_each(|mongodb| mongodb.seed.clear());
    let stack = Stack::start(plan, store, progress).await.map_err(|error| failed_start(&error, draft))?;
    let outcome = watch(&stack, draft, routes).await;
    stack.close().await;
    outcome.map_err(|error| failed_start(&error, draft))?
}

async fn watch(stack: &Stack, draft: &Draft, routes: &Routes) -> Result<Result<Exploration, Failure>, Error> {
    let started = Instant::now();
    if let Some((stage, headline)) = await_port(stack, draft).await? {
        return Ok(Err(failure(stack, stage, headline).await?));
    }
    let is_slow = started.elapsed() > SLOW;
    let (successes, refusals) = find_successes(stack, &routes.candidates()).await?;
    let failure = match exit(stack, draft).await? {
        Some((stage, headline)) => failure(stack, stage, headline).await?,
        None if successes.is_empty() => no_success(stack, &refusals).await?,
        None => failure(stack, Stage::App, "the app could not connect to a server".into()).await?,
    };
    let is_well = !successes.is_empty() && stack.exits().await?.is_empty();
    let misses_server = mend::refused(draft, &failure.output).is_some();
    Ok(if is_well && !misses_server { Ok(Exploration { successes, is_slow }) } else { Err(failure) })
}

/// Waits until the app listens on its port, or says why it will not.
async fn await_port(stack: &Stack, draft: &Draft) -> Result<Option<(Stage, String)>, Error> {
    let own = draft.web().and_then(|web| web.port).unwrap_or_default();
    let is_apps = |port: &u16| {
        *port < FIRST_EPHEMERAL_PORT
            && !NOT_THE_APPS.contains(port)
            && draft.servers.iter().all(|server| server.value.resource.port() != *port)
            && draft.services.iter().all(|service| service.value.port != Some(*port))
    };
    // A watcher outlives the app that it runs, and a client may try a missing server for ever.
    let has_crashed =
        regex!(r"app crashed|Failed running|Waiting for file changes|Application startup failed");
    let (started, mut first_doubt) = (Instant::now(), None);
    while started.elapsed() < TIMEOUT {
        let ports = stack.sandbox().listening_ports().await?;
        if ports.contains(&own) {
            return Ok(None);
        } else if let Some(exit) = exit(stack, draft).await? {
            return Ok(Some(exit));
        }
        let output = log(stack, 50).await?.join("\n");
        let doubt = match ports.into_iter().find(is_apps) {
            Some(port) => {
                Some((Stage::Port(port), format!("the app listens on port {port}, and not on {own}")))
            }
            None if has_crashed.is_match(&output) || mend::refused(draft, &output).is_some() => {
                Some((Stage::App, "the app did not start".into()))
            }
            None => None,
        };
        if doubt.is_some() && first_doubt.get_or_insert_with(Instant::now).elapsed() > GRACE {
            return Ok(doubt);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(Some((Stage::App, format!("the app did not listen on any port within {} s", TIMEOUT.as_secs()))))
}

/// A service that has ended. The app comes first, since the others tend to fail for the same reason.
async fn exit(stack: &Stack, draft: &Draft) -> Result<Option<(Stage, String)>, Error> {
    let is_other = |name: &String| draft.services.iter().skip(1).any(|service| service.value.name == *name);
    let exit = stack.exits().await?.into_iter().min_by_key(|exit| is_other(&exit.service));
    Ok(exit.map(|exit| {
        (
            if is_other(&exit.service) { Stage::Service(exit.service.clone()) } else { Stage::App },
            exit.headline(),
        )
    }))
}
