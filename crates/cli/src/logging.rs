//! `-v` and `SANDTEST_LOG`.

use std::io::{self, Write};

use clap::{Arg, ArgAction, ArgMatches, Command};
use sandtest_logging::VARIABLE;
use sandtest_spec::{Redactor, escape_controls};

use crate::failure::Failure;

const FLAG: &str = "verbose";

/// `-v`. It is not a global argument, because `psql` has to leave the short form to psql's own option.
pub(crate) fn flag() -> Arg {
    let help = "Log sandtest's own work to stderr; twice for every call";
    Arg::new(FLAG).short('v').long(FLAG).action(ArgAction::Count).help(help)
}

pub(crate) fn add_flag(subcommand: Command) -> Command {
    let flag = if subcommand.get_name() == "psql" { flag().short(None) } else { flag() };
    subcommand.arg(flag)
}

/// How often the flag was given, before and after the subcommand.
pub(crate) fn verbosity(matches: &ArgMatches) -> u8 {
    let after = matches.subcommand().map_or(0, |(_, matches)| matches.get_count(FLAG));
    matches.get_count(FLAG).saturating_add(after)
}

/// Starts sandtest's own log, if `-v` was given `verbose` times or the variable is set.
pub(crate) fn start(verbose: u8) -> Result<(), Failure> {
    let setting = match verbose {
        0 => std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned(),
        1 => "debug".to_owned(),
        _ => "trace".to_owned(),
    };
    if setting.is_empty() {
        return Ok(());
    }
    let invalid =
        || Failure::usage(format!("{VARIABLE}={setting} is not a log level; write `debug` or `trace`"));
    // The parser takes any other word for a crate's name, and would log nothing.
    let is_valid =
        |part: &str| part.contains('=') || part.parse::<tracing::level_filters::LevelFilter>().is_ok();
    if !setting.split(',').all(is_valid) {
        return Err(invalid());
    }
    sandtest_logging::start(&setting, || RedactedStderr).map_err(|_| invalid())
}

/// Standard error, redacted. The logger writes each line in one call, so no value is split.
struct RedactedStderr;

impl Write for RedactedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        io::stderr().write_all(escape_controls(&Redactor::current().text(&text)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
