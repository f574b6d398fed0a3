use std::io;
use std::path::PathBuf;

use sandtest_resource::CommandError;
use sandtest_resource::sql_files::Unusable;

/// Why the database could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file, an extension or a setting cannot be used. Nothing has been started.
    #[error("{place}: {problem}\n  help: {help}")]
    Unusable {
        /// A file and perhaps a line, or a key.
        place: String,
        /// What is wrong there.
        problem: String,
        /// What to do about it.
        help: String,
    },
    /// A migration or seed failed.
    #[error(transparent)]
    Script(#[from] Box<crate::ScriptFailure>),
    /// A command in `migrations` or `seed` failed.
    #[error(transparent)]
    Command(CommandError),
    /// One of Postgres's programs failed.
    #[error("{what}{}", quote(.output))]
    Program {
        /// Which, and how.
        what: String,
        /// Its last lines.
        output: Vec<String>,
    },
    /// A connection could not be made, or a query of ours failed.
    #[error("cannot use Postgres: {}", describe(.0))]
    Client(tokio_postgres::Error),
    /// An operation did not finish in time.
    #[error("{what} took more than {seconds} s")]
    Timeout {
        /// What we were waiting for.
        what: String,
        /// How long.
        seconds: u64,
    },
    /// A snapshot could not be taken or restored.
    #[error("snapshot `{name}`: {problem}")]
    Snapshot {
        /// Its name.
        name: String,
        /// What stands in the way, and what to do.
        problem: String,
    },
    /// With verification on, the database was not what it should be after a reset.
    #[error(
        "the reset left differences in: {}\n  help: something wrote without firing a trigger, or a generated \
         column does not depend on its row alone; please report this if neither is the case",
        .0.join(", ")
    )]
    Verification(Vec<String>),
    /// A folder of ours on the host could not be used.
    #[error("cannot use {}: {error}{}", .path.display(), sandtest_store::advice(.error))]
    Folder {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The build could not be downloaded.
    #[error("cannot get Postgres: {0}")]
    Download(sandtest_packages::Error),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
    /// The sandbox failed.
    #[error(transparent)]
    Sandbox(#[from] sandtest_sandbox::Error),
}

impl From<Error> for sandtest_resource::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Unusable { .. } | Error::Snapshot { .. } => Self::Usage(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}

impl From<Unusable> for Error {
    fn from(Unusable { place, problem, help }: Unusable) -> Self {
        Self::Unusable { place, problem, help }
    }
}

// Not `#[from]`, which would make them sources too, although the messages above include them.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Client(error)
    }
}

impl From<sandtest_packages::Error> for Error {
    fn from(error: sandtest_packages::Error) -> Self {
        Self::Download(error)
    }
}

/// The message and SQLSTATE of `error`, whose own text is only "db error".
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn quote(lines: &[String]) -> String {
    lines.iter().map(|line| format!("\n  | {line}")).collect()
}

/// Gives `work` a deadline.
pub(crate) async fn within<T>(seconds: u64, what: &str, work: impl Future<Output = T>) -> Result<T, Error> {
    let outcome = tokio::time::timeout(std::time::Duration::from_secs(seconds), work).await;
    outcome.map_err(|_| Error::Timeout { what: what.into(), seconds })
}
