use std::time::Duration;

use sandtest_sandbox::{Backend, Command, Derive, Error, Exit};

use super::{Subject, backend, read_until, sh, sh_fails, started};
use crate::support::{PATIENCE, processes_with};

#[tokio::test]
async fn closing_a_view_ends_its_daemons_and_no_others() {
    let Subject { view, .. } = &Subject::start().await;
    let own = view.derive(&Derive::default()).await.unwrap();
    let neighbour = sh(view, "sleep 1000 & echo $!").await;
    let daemon = sh(
        &own,
        "trap '' TERM; perl -MPOSIX -e 'setsid; print fork || do { %ENV = (); exec qw(/bin/sleep 1000) }'",
    )
    .await;
    own.close(Duration::from_millis(1)).await.unwrap();
    sh_fails(view, &format!("kill -0 {daemon}")).await;
    sh(view, &format!("kill -0 {neighbour}")).await;
    assert!(own.spawn(Command::new(["true"])).await.unwrap_err().to_string().contains("it has been closed"));
}

#[tokio::test]
async fn closing_a_view_asks_first() {
    let Subject { view, .. } = &Subject::start().await;
    let script = "trap 'echo goodbye; exit 4' TERM; echo ready; read line";
    let mut polite = started(view, Command { piped_stdin: true, ..Command::shell(script) }).await;
    view.close(PATIENCE).await.unwrap();
    read_until(&mut polite, "goodbye").await;
    assert_eq!(polite.events.exit().await.unwrap(), Exit::Code(4));
}

#[tokio::test]
async fn orphans_are_reaped() {
    let Subject { sandbox, view, .. } = &Subject::start().await;
    let orphan = sh(view, "(true & echo $!)").await;
    sh(view, &format!("while test -e /proc/{}; do :; done", orphan.trim())).await;
    assert_eq!(sandbox.usage().await.unwrap().processes, 0);
}

#[tokio::test]
async fn a_closed_sandbox_leaves_no_process_and_answers_with_errors() {
    let Subject { sandbox, view, project, .. } = &Subject::start().await;
    let mark = project.path().to_str().unwrap();
    let _running =
        started(view, Command::new(["sh", "-c", "trap '' TERM; echo ready; sleep 1000; :", mark])).await;
    assert_eq!(
        processes_with(mark).is_empty(),
        backend() == Backend::Microvm,
        "only a guest hides its processes"
    );
    sandbox.close().await;
    assert!(processes_with(mark).is_empty());
    sandbox.ended().await;
    assert!(matches!(view.spawn(Command::new(["true"])).await, Err(Error::Lost(_))));
}
