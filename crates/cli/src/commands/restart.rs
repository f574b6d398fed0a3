use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::Restarted;
use sandtest_store::Progress;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// Only this service
    service: Option<String>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let restarted = args.named.change(cwd, async |stack| {
        let _restarting = Progress::stderr().spinner("Restarting");
        stack.restart(args.service.as_deref()).await
    });
    let Restarted { services, warning } = restarted.await?;
    warning.iter().for_each(output::warning);
    output::line(match services.as_slice() {
        [] => "new commands see the project's current files".to_owned(),
        services => format!("restarted {}", services.join(", ")),
    })?;
    Ok(ExitCode::SUCCESS)
}
