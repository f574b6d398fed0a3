//! What every backend must do, written against the sandbox handle alone.
//!
//! The tests need only `sh`, coreutils and Perl inside. They run on namespaces, and each other
//! backend has a test that runs them again through [`suite`].

mod cleanup;
mod clock;
mod files;
mod isolation;
mod limits;
mod network;
mod processes;
mod shared;
mod terminal;

use std::path::{Path, PathBuf};

use sandtest_sandbox::{
    Backend, Capture, Command, Event, Image, Options, Output, Process, ProjectWrites, Sandbox, View,
    ViewSpec, Writes,
};
use sandtest_store::{Progress, Store, images};

use crate::support::{PATIENCE, Project, Run, Tester};

/// Names an image in a registry, for a backend that cannot show the host's files.
pub const IMAGE_VARIABLE: &str = "SANDTEST_TEST_IMAGE";
const BACKEND_VARIABLE: &str = "SANDTEST_TEST_BACKEND";

/// The backend that this run of the suite is about.
fn backend() -> Backend {
    match std::env::var(BACKEND_VARIABLE).as_deref() {
        Err(_) | Ok("namespace") => Backend::Namespace,
        Ok("microvm") => Backend::Microvm,
        Ok("kubernetes") => Backend::Kubernetes(Box::default()),
        Ok(other) => panic!("{BACKEND_VARIABLE} cannot be `{other}`"),
    }
}

/// A pod has no mounts and one user. Where a test needs more, it checks the refusal instead.
fn in_pod() -> bool {
    matches!(backend(), Backend::Kubernetes(_))
}

/// What was asked for, or in a pod `None` once the refusal has been found to name it.
#[track_caller]
fn unless_in_pod<T: std::fmt::Debug>(
    outcome: Result<T, sandtest_sandbox::Error>,
    refusal: &str,
) -> Option<T> {
    if !in_pod() {
        return Some(outcome.unwrap());
    }
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(refusal) && message.contains("a pod"), "{message}");
    None
}

async fn image(store: &Store) -> Image {
    let Ok(reference) = std::env::var(IMAGE_VARIABLE) else { return Image::host_system() };
    let source = images::Source::Registry(reference);
    let stored = images::resolve(store, &source, images::Pull::IfMissing, &Progress::silent()).await;
    Image::stored(&stored.unwrap().unwrap(), None).unwrap()
}

/// A running sandbox with one view of a small project.
struct Subject {
    sandbox: Sandbox,
    view: View,
    spec: ViewSpec,
    project: Project,
    _turn: Option<shared::Turn>,
}

impl Subject {
    async fn start() -> Self {
        Self::with(Options::default()).await
    }

    async fn with(options: Options) -> Self {
        let project =
            Project::new(&[("kept.txt", "from the host"), ("folder/inner.txt", "inner"), (".env", "")]);
        let agent = std::env::var_os("SANDTEST").map_or(env!("CARGO_BIN_EXE_sandtest").into(), PathBuf::from);
        let store = Store::at(project.home()).unwrap();
        let options = Options { backend: backend(), agent: Some(agent), ..options };
        let shown = sandtest_sandbox::Project {
            only_at_workspace: false,
            path: project.path().to_owned(),
            hide: vec![".env".into()],
            writes: ProjectWrites::Private(Writes::Discard),
        };
        let spec = ViewSpec { project: Some(shown), ..ViewSpec::new(image(&store).await) };
        let (view, _turn) = shared::view(&store, options, &spec).await;
        Self { sandbox: view.sandbox().clone(), view, spec, project, _turn }
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.project.path().join(name)
    }
}

async fn output(view: &View, command: Command) -> Output {
    view.output(command, Capture::within(PATIENCE)).await.unwrap()
}

/// The output of a script that must succeed.
async fn sh(view: &View, script: &str) -> String {
    let output = output(view, Command::shell(script)).await;
    assert!(output.success(), "`{script}` {}: {}", output.exit, output.stderr.text());
    output.stdout.text()
}

/// The error output of a script that must fail.
async fn sh_fails(view: &View, script: &str) -> String {
    let output = output(view, Command::shell(script)).await;
    assert!(!output.success(), "`{script}` succeeded: {}", output.stdout.text());
    output.stderr.text()
}

fn perl(script: &str) -> Command {
    Command::new(["perl", "-MIO::Socket::INET", "-MSocket=:all", "-e", &format!("$| = 1; {script}")])
}

/// Reads a process's output until it holds `text`, and returns all of it.
async fn read_until(process: &mut Process, text: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(text) {
        match tokio::time::timeout(PATIENCE, process.events.next()).await.unwrap().unwrap() {
            Some(Event::Output(_, bytes)) => seen += &String::from_utf8_lossy(&bytes),
            Some(Event::Exited(_)) => {}
            None => panic!("no `{text}` in: {seen}"),
        }
    }
    seen
}

/// Starts a command and waits for it to print `ready`.
async fn started(view: &View, command: Command) -> Process {
    let mut process = view.spawn(command).await.unwrap();
    read_until(&mut process, "ready").await;
    process
}

/// Runs this suite on `backend` as the user of `project`, without the tests whose names hold one of `skips`.
pub fn suite(project: &Project, backend: &str, skips: &[&str]) -> std::process::Command {
    let copy = project.beside("tests");
    project.write(&copy, "");
    std::process::Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).run().succeeds();
    std::fs::set_permissions(&copy, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = project.program(&copy);
    command.env(BACKEND_VARIABLE, backend).args(["behaviour::", "--skip", "an_ordinary_user"]);
    command.args(skips.iter().flat_map(|skip| ["--skip", skip]));
    command
}

#[test]
fn an_ordinary_user_gets_the_same() {
    if !Tester::both().contains(&Tester::Ordinary) {
        return;
    }
    // Cgroups are root's on some machines; `limits::reported` covers both answers.
    let project = Project::of(Tester::Ordinary, &[]);
    let outcome = suite(&project, "namespace", &["limits::enforced"]).run();
    outcome.succeeds().says("behaviour::isolation::").says(" 0 failed");
}
