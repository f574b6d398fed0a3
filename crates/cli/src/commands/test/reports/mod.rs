//! The reports that the command line asks for.

mod file;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use sandtest_logging::LogIgnored;
use sandtest_runner::Event;
use sandtest_runner::report::{Annotations, Html, JsonLines, Junit, Report, Terminal};
use sandtest_stack::Plan;

use self::file::{Kind, ReportFile};
use super::Args;
use crate::failure::Failure;

/// How many events may wait for a reader that has paused.
const BACKLOG: usize = 16 * 1024;

const JUNIT: Kind = Kind {
    option: "--junit",
    name: "a JUnit report",
    recognises: |head| head.starts_with("<?xml ") && head.contains("?>\n<testsuites name=\"sandtest\""),
};
const HTML: Kind = Kind {
    option: "--html",
    name: "an HTML report",
    recognises: |head| {
        head.starts_with("<!DOCTYPE html>") && head.contains(r#"<meta name="generator" content="sandtest "#)
    },
};

/// The reports of one run.
pub(super) fn open(args: &Args, cwd: &Path) -> Result<impl Report + use<>, Failure> {
    let mut reports: Vec<Box<dyn Report>> = Vec::new();
    // GitHub reads annotations from either stream. They go first, so that the totals stay the last line.
    let commands: Box<dyn Write + Send> =
        if args.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    if let Some(annotations) = Annotations::in_actions(commands, cwd) {
        reports.push(Box::new(annotations));
    }
    reports.push(if args.json {
        Box::new(JsonLines(io::stdout()))
    } else {
        Box::new(Terminal::new(anstream::stdout(), anstream::stderr()))
    });
    let check =
        |path: &Option<PathBuf>, kind| path.as_ref().map(|path| ReportFile::check(path, kind)).transpose();
    let (mut junit, mut html) = (check(&args.junit, JUNIT)?, check(&args.html, HTML)?);
    [&mut junit, &mut html].into_iter().flatten().try_for_each(ReportFile::clear)?;
    let real = |path: &Option<PathBuf>| path.as_ref()?.canonicalize().ok();
    if real(&args.junit).is_some_and(|junit| Some(junit) == real(&args.html)) {
        return Err(Failure::usage("`--junit` and `--html` name the same file"));
    }
    if let Some(file) = junit {
        reports.push(Box::new(Junit::new(file)));
    }
    if let Some(file) = html {
        reports.push(Box::new(Html::new(file, project_name(cwd))));
    }
    Ok(ThreadedReport::new(reports)?)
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

/// Writes a report on its own thread. If a pager or a stopped terminal blocked the thread that runs the
/// tests, running tests would time out.
struct ThreadedReport {
    events: SyncSender<Event>,
    errors: mpsc::Receiver<io::Error>,
    thread: Option<JoinHandle<()>>,
}

impl ThreadedReport {
    fn new(mut report: impl Report + 'static) -> io::Result<Self> {
        let ((events, queue), (failed, errors)) = (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(1));
        let write = move || {
            for event in queue {
                // Later events still go out, so that the other reports are complete. One error is enough.
                report.event(&event).or_else(|error| failed.try_send(error)).log_ignored();
                if let Event::Summary(_) = event {
                    break;
                }
            }
        };
        Ok(Self { events, errors, thread: Some(std::thread::Builder::new().spawn(write)?) })
    }
}

impl Report for ThreadedReport {
    /// Queues the event. An error that this returns may come from an earlier event.
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let ended = || io::Error::other("its writer has ended");
        self.events.send(event.clone()).map_err(|_| ended())?;
        if matches!(event, Event::Summary(_))
            && let Some(thread) = self.thread.take()
        {
            thread.join().map_err(|_| ended())?;
        }
        match self.errors.try_recv() {
            Ok(error) => Err(error),
            Err(_) => Ok(()),
        }
    }
}
