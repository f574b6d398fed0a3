//! `-v` and `SANDTEST_LOG`.

use std::io::{self, Write};

use sandtest_logging::VARIABLE;
use sandtest_spec::{Redactor, escape_controls};

use crate::failure::Failure;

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
