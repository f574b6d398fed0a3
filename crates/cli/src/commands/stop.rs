use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use sandtest_stack::Urgency;
use sandtest_store::Store;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

/// Services get two seconds of this, and the rest is for Postgres to write out a large database.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn run(named: &Named, cwd: &Path) -> Outcome {
    let name = named.name(cwd)?;
    let was_running = sandtest_stack::stop(&Store::open()?, &name, Urgency::Within(PATIENCE)).await?;
    output::line(format_args!("{name} {} stopped", if was_running { "is" } else { "was already" }))?;
    Ok(ExitCode::SUCCESS)
}
