use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandtest_store::images;
use sandtest_wire::agent::{self, Request, Spawn};
use serde::{Deserialize, Serialize};

use crate::backend::ViewRequest;
use crate::{Capture, CleanupGuard, Command, Derive, Error, Files, Output, Process, Sandbox, User, ViewSpec};

const MAX_ACCOUNT_FILE_BYTES: u64 = 16 << 20;

/// Names a view, so that another handle on its sandbox can use it too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewId {
    pub(crate) number: agent::ViewId,
    defaults: Arc<Defaults>,
}

/// What a view's commands get unless they say otherwise.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Defaults {
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    user: User,
    emulate_root: bool,
    user_acts_as_root: bool,
}

impl ViewId {
    pub(crate) fn new(number: agent::ViewId, spec: &ViewSpec) -> Self {
        let image = &spec.image;
        let defaults = Defaults {
            env: image.env().clone(),
            cwd: spec.project.as_ref().map_or(image.workdir(), |project| &project.path).to_owned(),
            user: image.user(),
            emulate_root: !image.is_host(),
            user_acts_as_root: image.user_acts_as_root,
        };
        Self { number, defaults: Arc::new(defaults) }
    }
}

/// One arrangement of files in a sandbox. Cheap to clone; dropping it leaves the view as it is.
#[derive(Clone, Debug)]
pub struct View {
    sandbox: Sandbox,
    id: ViewId,
}

impl View {
    pub(crate) fn new(sandbox: Sandbox, id: ViewId) -> Self {
        Self { sandbox, id }
    }

    /// Its name for [`Sandbox::view_by_id`].
    pub fn id(&self) -> ViewId {
        self.id.clone()
    }

    /// The sandbox that it is in.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The variables that every command starts from.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.id.defaults.env
    }

    /// Where commands start by default: the project, else the image's working directory.
    pub fn cwd(&self) -> &Path {
        &self.id.defaults.cwd
    }

    /// Builds a view from this one.
    pub async fn derive(&self, changes: &Derive) -> Result<Self, Error> {
        let number = self.sandbox.build_view(ViewRequest::Derived(self.id.number, changes)).await?;
        Ok(Self::new(self.sandbox.clone(), ViewId { number, ..self.id() }))
    }

    /// Like [`derive`](Self::derive), for steps that are planned already.
    pub(crate) async fn derive_by(&self, steps: Vec<agent::Step>) -> Result<Self, Error> {
        let plan = agent::ViewPlan { base: Some(self.id.number), steps, ..Default::default() };
        let number = self.sandbox.create_view(plan).await?;
        Ok(Self::new(self.sandbox.clone(), ViewId { number, ..self.id() }))
    }

    /// Starts a process in a session of its own.
    pub async fn spawn(&self, command: Command) -> Result<Process, Error> {
        let defaults = &self.id.defaults;
        let mut env = if command.clear_env { BTreeMap::new() } else { defaults.env.clone() };
        env.extend(command.env);
        let user = command.user.unwrap_or(defaults.user);
        let piped_stdin = command.piped_stdin || command.terminal.is_some();
        let spawn = Spawn {
            argv: command.argv,
            arg0: command.arg0,
            env: env.into_iter().collect(),
            cwd: command.cwd.map_or_else(|| defaults.cwd.clone(), |cwd| defaults.cwd.join(cwd)),
            user,
            apart: command.apart,
            emulate_root: defaults.emulate_root && (user.uid == 0 || defaults.user_acts_as_root),
            piped_stdin,
            merge_stderr: command.merge_stderr,
            batch_output: command.batch_output,
            terminal: command.terminal,
            limits: command.limits,
            kill_on_drop: command.kill_on_drop,
            observe: command.observe,
        };
        let (pid, stream) = self.sandbox.open(&Request::Spawn(self.id.number, spawn)).await?;
        Ok(Process::new(self.sandbox.clone(), pid, stream, piped_stdin, command.kill_on_drop))
    }

    /// Runs a command to its end and collects what it wrote. Cancelling this kills its process group.
    pub async fn output(&self, mut command: Command, capture: Capture) -> Result<Output, Error> {
        command.piped_stdin = capture.stdin.is_some();
        command.kill_on_drop = true;
        self.spawn(command).await?.output(capture).await
    }

    /// Its files.
    pub fn files(&self) -> Files {
        Files::new(self.sandbox.clone(), self.id.number)
    }

    /// Looks up `NAME`, `UID`, `NAME:GROUP` or `UID:GID` in the view's account files.
    pub async fn find_user(&self, user: &str) -> Result<User, Error> {
        let read = async |path| match self.files().read(path, MAX_ACCOUNT_FILE_BYTES).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        };
        let account = images::User::look_up(user, &read("/etc/passwd").await?, &read("/etc/group").await?)?;
        Ok(User { uid: account.uid, gid: account.gid })
    }

    /// Ends every process that runs in this view, however it detached itself, and removes the view.
    ///
    /// They get SIGTERM, and SIGKILL once `grace` is over. Views derived from this one live on.
    pub async fn close(&self, grace: Duration) -> Result<(), Error> {
        self.sandbox.close_view(self.id.number, grace).await
    }

    /// Returns a guard that has the view [closed](Self::close) should this process die while holding it.
    pub fn guard(&self) -> Option<CleanupGuard> {
        self.sandbox.guard(agent::CleanupItem::View(self.id.number))
    }

    /// Removes the view and leaves its processes running.
    pub async fn release(&self) -> Result<(), Error> {
        self.sandbox.call(&Request::ReleaseView(self.id.number)).await
    }
}
