use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{ResourceLimit, TerminalSize, User};

/// A process to start. What is left out comes from the view.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program, found on its own `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// What the program sees as its own name.
    pub arg0: Option<String>,
    /// Variables to add to the image's.
    pub env: BTreeMap<String, String>,
    /// Leaves the image's variables out.
    pub clear_env: bool,
    /// Its working directory; a relative one starts from the view's.
    pub cwd: Option<PathBuf>,
    /// Who it runs as.
    pub user: Option<User>,
    /// Keeps it from tracing other commands or using their `/proc/PID/root`, which lead to other views.
    pub apart: bool,
    /// Whether [`Process::stdin`](crate::Process::stdin) feeds it. Otherwise its input is empty.
    pub piped_stdin: bool,
    /// Sends stderr down stdout's pipe, which keeps their order.
    pub merge_stderr: bool,
    /// Lets its output wait a few milliseconds, unless its [activity](crate::Control::activity) is asked for.
    /// That makes many small writes much cheaper.
    #[serde(default)]
    pub batch_output: bool,
    /// Runs it on a new terminal of this size.
    pub terminal: Option<TerminalSize>,
    /// Limits for this process and its children.
    pub limits: Vec<ResourceLimit>,
    /// The folders in which to note what it reads, for [`Control::take_reads`](crate::Control::take_reads).
    pub observe: Vec<PathBuf>,
    /// Kills its process group if its events are dropped before it has exited.
    pub kill_on_drop: bool,
}

impl Command {
    /// A program and its arguments.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A script for `sh -c`.
    pub fn shell(script: &str) -> Self {
        Self::new(["sh", "-c", script])
    }

    /// Adds variables; later ones win.
    #[must_use]
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Sets the working directory.
    #[must_use]
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    /// Sets the user.
    #[must_use]
    pub fn user(self, user: User) -> Self {
        Self { user: Some(user), ..self }
    }
}
