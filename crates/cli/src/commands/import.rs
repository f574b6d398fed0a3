use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandtest_import::{Imported, import};
use sandtest_runner::TestFile;
use sandtest_runner::report::counted;
use sandtest_spec::{Diagnostics, Loader, Span};
use sandtest_stack::Plan;

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Postman collection, a .http file or a HAR file
    file: PathBuf,
    /// The test file to write [default: tests/NAME.sandtest.yaml]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(args: &Args, cwd: &Path) -> Outcome {
    let config = Plan::require(cwd)?.config;
    if config.default_service().is_none() {
        return Err(Failure::usage(
            "the requests need a service to go to; give one a `port`, and if several have one, name it as `service` under [tests]",
        ));
    }
    let source = Loader::new(cwd, |path: &Path| File::open(path))
        .source(&cwd.join(&args.file), &Span::NONE)
        .map_err(Diagnostics::from)?;
    let name = args.file.file_prefix().unwrap_or_default().to_string_lossy();
    let path = args
        .output
        .as_ref()
        .map_or_else(|| config.dir.join(format!("tests/{name}.sandtest.yaml")), |path| cwd.join(path));
    let check = |yaml: &str| {
        let loader = Loader::new(cwd, |_: &Path| Ok(yaml.as_bytes()));
        Some(TestFile::load(&loader, &path, &config, &[]).err()?.0.first()?.message.clone())
    };
    let Imported { yaml, tests, skipped, to_fill_in } = import(source.text(), &check)
        .map_err(|invalid| Failure::usage(format!("cannot import {}: {invalid}", args.file.display())))?;

    let shown = path.strip_prefix(cwd).unwrap_or(&path).display();
    let written = fs::create_dir_all(path.parent().unwrap_or(cwd))
        .and_then(|()| File::create_new(&path)?.write_all(yaml.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::usage(format!("{shown} is there already; name another file with --output"))
        }
        _ => Failure::broken(format!("cannot write {shown}: {error}")),
    })?;
    output::line(format_args!("Wrote {} to {shown}, {skipped} of them skipped", counted(tests, "test")))?;
    if !to_fill_in.is_empty() {
        output::line(format_args!(
            "Give these a value under `vars`, or capture them in a login: {}",
            to_fill_in.join(", ")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
