//! Running the command, and passing on what happens to the launcher meanwhile.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::getppid;
use sandtest_wire::launcher::{Caller, Invocation, Needs, Notice, SessionRequest};
use sandtest_wire::{receive, send};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::error::{During, Error, Result};
use crate::installation::Installation;
use crate::session::{Session, TALK};
use crate::{environment, streams};

const PARENT_POLL: Duration = Duration::from_millis(200);

/// Returns the exit code.
pub(crate) async fn run(
    session: &Session,
    installation: &Installation,
    arguments: Vec<OsString>,
    cwd: PathBuf,
    needs: &Needs,
) -> Result<u8> {
    let kinds = streams::kinds(needs.input);
    let invocation = Invocation {
        arguments,
        cwd,
        env: environment::variables(),
        certificates: environment::certificates(),
        streams: kinds,
        terminal: streams::terminal_size(),
        caller: Caller { program: installation.launcher.clone(), outputs: streams::output_files() },
    };
    let mut notices = notices(needs.follows_parent).during("catch signals")?;
    let _raw_mode = streams::RawMode::enter_for(kinds).during("set up the terminal")?;
    let (mut replies, mut control) =
        session.stream(&SessionRequest::Run(invocation.into())).await?.into_split();
    let standard = async || session.stream(&SessionRequest::Standard).await;
    let (input, output, error) = (standard().await?, standard().await?, standard().await?);
    tokio::spawn(streams::send_input(kinds[0], input));
    tokio::spawn(async move {
        while let Some(notice) = notices.recv().await {
            send(&mut control, &notice).await?;
        }
        io::Result::Ok(())
    });
    let (output, error, code) = tokio::join!(
        streams::show(output, tokio::io::stdout()),
        streams::show(error, tokio::io::stderr()),
        receive::<std::result::Result<u8, String>>(&mut replies),
    );
    let code = code.during(TALK)?.map_err(Error::Helper)?;
    output.and(error).during("pass the output on")?;
    Ok(code)
}

fn notices(follows_parent: bool) -> io::Result<mpsc::Receiver<Notice>> {
    let (sender, notices) = mpsc::channel(16);
    let signals = [
        (SignalKind::interrupt(), Some(Notice::Interrupt)),
        (SignalKind::terminate(), Some(Notice::Terminate)),
        (SignalKind::hangup(), Some(Notice::HangUp)),
        (SignalKind::quit(), Some(Notice::Quit)),
        (SignalKind::user_defined1(), Some(Notice::User1)),
        (SignalKind::user_defined2(), Some(Notice::User2)),
        (SignalKind::window_change(), None),
    ];
    for (kind, notice) in signals {
        let (mut arrivals, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                let resized = || streams::terminal_size().map(Notice::Resize);
                let Some(notice) = notice.or_else(resized) else { continue };
                let Ok(()) = sender.send(notice).await else { break };
            }
        });
    }
    if follows_parent {
        let parent = getppid();
        tokio::spawn(async move {
            while getppid() == parent {
                tokio::time::sleep(PARENT_POLL).await;
            }
            sender.send(Notice::Terminate).await
        });
    }
    Ok(notices)
}
