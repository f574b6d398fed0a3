use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::{Ending, Record, StopMode};
use sandtest_store::Store;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

pub(crate) async fn run(named: &Named, cwd: &Path) -> Outcome {
    let name = named.name(cwd)?;
    let store = Store::open()?;
    // A stack whose record cannot be read must still be stopped.
    if let Ok(record) = Record::get(&store, &name) {
        record.check_keeps_files()?;
    }
    let was_running = sandtest_stack::stop(&store, &name, StopMode::CLEAN).await?;
    if was_running && Record::get(&store, &name).is_ok_and(|record| record.ending == Some(Ending::Crashed)) {
        output::warning(format_args!(
            "{name} did not stop cleanly, so its latest writes may be lost; is the disk full?"
        ));
    }
    output::line(format_args!("{name} {} stopped", if was_running { "is" } else { "was already" }))?;
    Ok(ExitCode::SUCCESS)
}
