//! The empty cluster that `initdb` makes, which is cached for each build.

use std::time::Duration;

use sandtest_sandbox::{Capture, MountSource, Sandbox};
use sandtest_store::{Claim, Entry, Key, Reuse};

use super::KIND;
use crate::{Definition, Error, psql, server};

/// WAL segments are small, because writing to one copies all of it into the sandbox's layer.
const INITDB_ARGUMENTS: &str = "--auth=trust --encoding=UTF8 --no-sync --username=sandtest --wal-segsize=1";

/// The first that works is taken. ICU sorts as a production server does and needs no locale from the
/// host, but conda-forge's builds of 15 and 16 lack it.
const LOCALES: [&str; 3] =
    ["--locale-provider=icu --icu-locale=en-US --locale=C.UTF-8", FROM_THE_HOST, BY_CODE_POINT];
const FROM_THE_HOST: &str = "--locale=en_US.UTF-8";
const BY_CODE_POINT: &str = "--locale=C.UTF-8";

/// Finds or builds the empty cluster. Its note says whether text sorts by code point.
pub(super) async fn empty_cluster(definition: &Definition, sandbox: &Sandbox) -> Result<Entry, Error> {
    let build = &definition.build;
    let locales = LOCALES.into_iter().filter(|&locale| !(definition.is_portable && locale == FROM_THE_HOST));
    let key =
        Key::builder("initdb 1").add_key(build.key).add(INITDB_ARGUMENTS).add_all(locales.clone()).finish();
    let staging = match definition.store.claim(KIND, key, Reuse::IfPresent).await? {
        Claim::Ready(entry) => return Ok(entry),
        Claim::Vacant(staging) => staging,
    };
    let _spinner = definition.progress.spinner(format!("Initialising Postgres {}", build.version));
    let view = server::open_view(definition, sandbox, MountSource::Host(staging.path().into()), None).await?;
    let mut outcome = Ok(());
    for locale in locales {
        let mut initdb = server::command(build, "initdb");
        initdb.argv.extend(INITDB_ARGUMENTS.split(' ').chain(locale.split(' ')).map(Into::into));
        let output = view.output(initdb, Capture::within(Duration::from_secs(300))).await?;
        if output.success() {
            staging.write_note(&(locale == BY_CODE_POINT))?;
            outcome = Ok(());
            break;
        }
        outcome = Err(psql::program_failed("initdb", &output));
        // After a kill or a full disk, the next locale could succeed, and would be cached for good.
        if !lacks_locale(&(output.stdout.text() + &output.stderr.text())) {
            break;
        }
    }
    view.close(Duration::ZERO).await?;
    outcome?;
    Ok(staging.publish().await?)
}

/// Whether `initdb` has failed for want of its locale. Its other lines name the locale too.
fn lacks_locale(output: &str) -> bool {
    let mut errors = output.lines().filter(|line| line.contains("error:") || line.contains("FATAL:"));
    errors.any(|line| line.contains("locale") || line.contains("ICU"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_locale_is_a_reason_to_take_the_next() {
        let plan = "The database cluster will be initialized with this locale configuration:\n";
        for (error, expected) in [
            ("initdb: error: ICU is not supported in this build", true),
            ("initdb: error: invalid locale name \"en_US.UTF-8\"", true),
            ("FATAL:  could not extend file \"base/1/1259\": No space left on device", false),
            ("child process was terminated by signal 9: Killed", false),
        ] {
            assert_eq!(lacks_locale(&format!("{plan}{error}")), expected, "{error}");
        }
    }
}
