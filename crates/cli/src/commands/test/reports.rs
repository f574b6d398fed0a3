//! The reports that the command line asks for.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use sandtest_runner::Event;
use sandtest_runner::report::{Annotations, Html, JsonLines, Junit, Report, Terminal};
use sandtest_stack::Plan;

use super::Args;
use crate::failure::Failure;

/// How many events may wait for a reader that has paused.
const BACKLOG: usize = 16 * 1024;

/// The reports of one run.
pub(super) fn open(args: &Args, cwd: &Path) -> Result<impl Report + use<>, Failure> {
    let mut reports: Vec<Box<dyn Report>> = Vec::new();
    // GitHub reads both streams. These go first, so that the totals stay the last line.
    let commands: Box<dyn Write + Send> =
        if args.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    if let Some(annotations) = Annotations::in_actions(commands, cwd) {
        reports.push(Box::new(annotations));
    }
    reports.push(match args.json {
        true => Box::new(JsonLines(io::stdout())),
        false => Box::new(Terminal::new(anstream::stdout(), anstream::stderr())),
    });
    if let Some(path) = &args.junit {
        reports.push(Box::new(Junit::new(create(path)?)));
    }
    if let Some(path) = &args.html {
        let file = create(path)?;
        if args.junit.as_ref().is_some_and(|other| other.canonicalize().ok() == path.canonicalize().ok()) {
            return Err(Failure::usage("`--junit` and `--html` name the same file"));
        }
        reports.push(Box::new(Html::new(file, project_name(cwd))));
    }
    Ok(Aside::new(reports)?)
}

/// The files that [`open`] writes.
pub(super) fn files(args: &Args) -> impl Iterator<Item = &Path> {
    [&args.junit, &args.html].into_iter().flatten().map(AsRef::as_ref)
}

fn project_name(cwd: &Path) -> String {
    let file = Plan::locate(cwd).ok();
    let folder = file.as_deref().and_then(Path::parent).unwrap_or(cwd);
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// It is emptied now, so that a run that is killed leaves no earlier run's result behind.
fn create(path: &Path) -> Result<File, Failure> {
    let file = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(path));
    file.map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))
}

/// Writes on a thread of its own. If a pager or a stopped terminal held up the one that runs the tests,
/// those of the other workers would run into their timeouts.
struct Aside {
    events: SyncSender<Event>,
    errors: mpsc::Receiver<io::Error>,
    thread: Option<JoinHandle<()>>,
}

impl Aside {
    fn new(mut report: impl Report + 'static) -> io::Result<Self> {
        let ((events, queue), (failed, errors)) = (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(1));
        let write = move || {
            for event in queue {
                // Later events still go out, so that the other reports are complete. One error is enough.
                report.event(&event).or_else(|error| failed.try_send(error)).ok();
                if let Event::Summary(_) = event {
                    break;
                }
            }
        };
        Ok(Self { events, errors, thread: Some(std::thread::Builder::new().spawn(write)?) })
    }
}

impl Report for Aside {
    /// An error may be that of an earlier event.
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let ended = || io::Error::other("its writer has ended");
        self.events.send(event.clone()).map_err(|_| ended())?;
        if let Some(thread) = self.thread.take_if(|_| matches!(event, Event::Summary(_))) {
            thread.join().map_err(|_| ended())?;
        }
        self.errors.try_recv().map_or(Ok(()), Err)
    }
}
