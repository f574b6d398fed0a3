//! Applies migrations and seeds. A file of no known tool goes through `psql`, so that whatever `psql -f`
//! applies, we apply.

mod failure;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use sandtest_sandbox::{Capture, Command, Output, View};

pub(crate) use self::failure::ErrorReport;
pub use self::failure::ScriptFailure;
use crate::client::{ADMIN, connect_as_admin};
use crate::migrations::{Script, Step, replay};
use crate::sql::{identifier, literal};
use crate::{Commands, Definition, Error, SOCKET_FOLDER, server};

/// The scripts keep their paths beneath this folder, so that they can include each other.
const STAGE: &str = "/sandtest/scripts";
pub(crate) const FILE_DEADLINE: Duration = Duration::from_secs(15 * 60);

/// `psql`, connected as the app's user.
pub(crate) fn command(definition: &Definition) -> Command {
    let config = &definition.config;
    let psql = server::command(&definition.build, "psql").envs([
        ("PGHOST", SOCKET_FOLDER),
        ("PGUSER", &config.user),
        ("PGDATABASE", &config.database),
        ("PGAPPNAME", ADMIN),
    ]);
    Command { merge_stderr: false, ..psql }
}

/// Applies the steps in order, and stops at the first failure.
pub(crate) async fn apply(
    definition: &Definition,
    view: &View,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<(), Error> {
    for group in steps.chunk_by(|_, next| next.shares_connection()) {
        let mut connection = None;
        for step in group {
            match step {
                Step::Command(command) => commands.run(command).await.map_err(Error::Command)?,
                Step::Sql(script) => {
                    create_missing_roles(definition, view, script).await?;
                    let Some(plan) = &script.plan else {
                        apply_script(definition, view, script).await?;
                        continue;
                    };
                    let connection = match &mut connection {
                        Some(connection) => connection,
                        None => {
                            connection.insert(replay::Connection::open(view.sandbox(), definition).await?)
                        }
                    };
                    replay::apply(definition, connection, script, plan).await?;
                }
            }
        }
        if let Some(connection) = connection {
            connection.close().await?;
        }
    }
    Ok(())
}

async fn apply_script(definition: &Definition, view: &View, script: &Script) -> Result<(), Error> {
    let files = view.files();
    let main = without_dots(&script.path);
    let attachments = script.attachments.iter().map(|(path, contents)| (path, contents.as_slice()));
    let contents: Vec<_> = [(&main, script.text.as_bytes())].into_iter().chain(attachments).collect();
    let cwd = staged(&definition.project.dir);
    files.create_dir_all(&cwd).await?;
    for (path, contents) in &contents {
        let path = staged(path);
        files.create_dir_all(path.with_file_name("")).await?;
        files.write(path, contents).await?;
    }

    let mut psql = command(definition).cwd(&cwd).envs([("PGCLIENTENCODING", "UTF8")]);
    let flags =
        ["--no-psqlrc", "--quiet", "--output=/dev/null", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=verbose"];
    psql.argv.extend(flags.map(Into::into));
    psql.argv.push(format!("--file={}", staged(&main).display()));
    // Without the COMMIT, a transaction that the file leaves open would be rolled back in silence.
    psql.argv.push("--command=COMMIT".into());
    let output = view.output(psql, Capture::within(FILE_DEADLINE)).await?;
    if output.success() {
        return Ok(files.remove_all(STAGE).await?);
    }

    let lines: Vec<_> = output.stderr.text().lines().map(str::to_owned).collect();
    let report = if output.timed_out { None } else { ErrorReport::find(&lines) };
    let Some(report) = report else {
        return Err(program_failed(&format!("psql, applying {},", definition.project.show(&main)), &output));
    };
    let culprit = report.place.map(|(file, _)| without_dots(&cwd.join(file)));
    let (path, text) =
        contents.iter().find(|(path, _)| Some(staged(path)) == culprit).unwrap_or(&contents[0]);
    let file = definition.project.show(path);
    Err(Box::new(report.explain(file, &String::from_utf8_lossy(text), definition.config.preset)).into())
}

async fn create_missing_roles(definition: &Definition, view: &View, script: &Script) -> Result<(), Error> {
    if script.roles.is_empty() {
        return Ok(());
    }
    let client = connect_as_admin(view.sandbox(), &definition.config.database).await?;
    for role in &script.roles {
        let find = format!("SELECT FROM pg_catalog.pg_roles WHERE rolname = {}", literal(role));
        if client.query_typed(&find, &[]).await?.is_empty() {
            client.batch_execute(&format!("CREATE ROLE {}", identifier(role))).await?;
        }
    }
    Ok(())
}

/// The error for one of Postgres's programs that did not succeed.
pub(crate) fn program_failed(program: &str, output: &Output) -> Error {
    let how = if output.timed_out { "took too long".into() } else { output.exit.to_string() };
    let text = output.stdout.text() + &output.stderr.text();
    let mut last: Vec<_> = text.lines().rev().take(20).map(str::to_owned).collect();
    last.reverse();
    Error::Program { what: format!("{program} {how}"), output: last }
}

fn staged(path: &Path) -> PathBuf {
    Path::new(STAGE).join(path.strip_prefix("/").unwrap_or(path))
}

/// Resolves `..` by the path's text alone, as psql does.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved
}
