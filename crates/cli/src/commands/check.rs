use std::path::Path;
use std::process::ExitCode;

use sandtest_runner::report::counted;
use sandtest_runner::{Error, Suite};
use sandtest_spec::{Diagnostic, Diagnostics, Span};
use sandtest_stack::Plan;
use sandtest_store::Store;
use serde_json::{Value, json};

use crate::advice::advice;
use crate::failure::{Failure, Outcome, USAGE};
use crate::output::{self, GOOD};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// The counts and errors of a project, as far as it could be read.
#[derive(Default)]
struct CheckReport {
    services: usize,
    tests: usize,
    errors: Diagnostics,
}

pub(crate) fn run(args: &Args, cwd: &Path) -> Outcome {
    let mut report = CheckReport::default();
    report.gather(cwd)?;
    let CheckReport { services, tests, errors } = report;
    let result = errors.or_ok(());
    if args.json {
        let errors: Vec<_> = result.err().unwrap_or_default().0.iter().map(to_json).collect();
        let valid = errors.is_empty();
        output::json(&json!({ "valid": valid, "services": services, "tests": tests, "errors": errors }))?;
        return Ok(if valid { ExitCode::SUCCESS } else { USAGE.into() });
    }
    result?;
    output::line(format_args!(
        "{GOOD}ok{GOOD:#}: {}, {}",
        counted(services, "service"),
        counted(tests, "test")
    ))?;
    Ok(ExitCode::SUCCESS)
}

impl CheckReport {
    fn gather(&mut self, cwd: &Path) -> Result<(), Failure> {
        let plan = match Plan::require(cwd) {
            Ok(plan) => plan,
            Err(error) => return self.collect_error(error),
        };
        self.services = plan.config.services.len();
        plan.check(&Store::open()?).or_else(|error| self.collect_error(error))?;
        match Suite::load(&plan, cwd, &[]) {
            Ok(suite) => {
                self.tests = suite.tests().count();
                self.errors.keep(suite.check());
                suite.warnings().iter().for_each(output::warning);
            }
            Err(Error::NoTests(message)) => output::warning(message),
            Err(Error::Files(errors)) => self.errors.0.extend(errors.0),
            Err(Error::Stack(error)) => self.collect_error(error)?,
            Err(error) => return Err(Failure::broken(error)),
        }
        Ok(())
    }

    /// Collects an error that the user made. Any other error ends the check.
    fn collect_error(&mut self, error: sandtest_stack::Error) -> Result<(), Failure> {
        match error {
            sandtest_stack::Error::Invalid(errors) => self.errors.0.extend(errors.0),
            error if error.code().is_usage() => {
                self.errors.0.push(Diagnostic::new(error.explain(advice), Span::NONE))
            }
            error => return Err(error.into()),
        }
        Ok(())
    }
}

fn to_json(Diagnostic { message, span, help }: &Diagnostic) -> Value {
    match span.file() {
        Some(file) => {
            json!({ "message": message, "help": help, "file": file, "line": span.line(), "column": span.column() })
        }
        None => json!({ "message": message, "help": help }),
    }
}
