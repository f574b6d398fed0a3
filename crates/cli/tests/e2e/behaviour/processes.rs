use std::time::Duration;

use sandtest_sandbox::{Capture, Command, Event, Exit, Keep, ResourceLimit, Signal, User};
use tokio::io::AsyncWriteExt;

use super::{Subject, in_pod, output, read_until, sh, started, unless_in_pod};
use crate::support::PATIENCE;

#[tokio::test]
async fn channels_and_exits_are_told_apart() {
    let Subject { view, .. } = &Subject::start().await;
    let done = output(view, Command::shell(r"printf 'a\377'; printf b >&2; exit 3")).await;
    assert_eq!(
        (done.exit, &done.stdout.bytes[..], &done.stderr.bytes[..]),
        (Exit::Code(3), &b"a\xff"[..], &b"b"[..])
    );
    assert_eq!(output(view, Command::shell("kill -SEGV $$")).await.exit, Exit::Signal(11));
    let merged = Command { merge_stderr: true, ..Command::shell("echo 1; echo 2 >&2; echo 3") };
    assert_eq!(output(view, merged).await.stdout.text(), "1\n2\n3\n");
}

#[tokio::test]
async fn a_command_gets_exactly_what_was_asked() {
    let Subject { view, .. } = &Subject::start().await;
    let env = Command { clear_env: true, ..Command::new(["env"]).envs([("A", "$b 'c'\n")]) };
    assert_eq!(output(view, env).await.stdout.text(), "A=$b 'c'\n\n");
    let mut command =
        Command::shell("echo $0 $(id -u):$(id -g) $(ulimit -n) $(ls); touch mine").cwd("folder");
    command.arg0 = Some("renamed".into());
    command.user = Some(User { uid: 1000, gid: 2000 });
    command.limits = vec![ResourceLimit { resource: "nofile".into(), soft: 77, hard: 88 }];
    if in_pod() {
        unless_in_pod(view.spawn(command.clone()).await, "cannot be user 1000:2000");
        command.user = Some(User::NOBODY);
    }
    let expected = command.user.map(|User { uid, gid }| format!("renamed {uid}:{gid} 77 inner.txt\n"));
    let done = output(view, command).await;
    assert_eq!((done.exit, Some(done.stdout.text())), (Exit::Code(0), expected));
}

#[tokio::test]
async fn a_failure_to_start_is_never_an_exit_code() {
    let Subject { view, .. } = &Subject::start().await;
    for (command, message, code) in [
        (Command::new(["missing"]), "cannot run missing: No such file or directory", Some(127)),
        (Command::new(["./kept.txt"]), "cannot run ./kept.txt: Permission denied", Some(126)),
        (Command::new(["true"]).cwd("/nowhere"), "cannot enter /nowhere: No such file or directory", None),
        (
            Command::new(["true", "a\0b"]),
            "cannot start true: an argument or variable holds a NUL character",
            None,
        ),
        (Command::default(), "cannot start a process: the command is empty", None),
    ] {
        let error = view.spawn(command).await.unwrap_err();
        assert_eq!((error.to_string().as_str(), error.shell_code()), (message, code));
    }
}

#[tokio::test]
async fn input_is_empty_unless_it_is_fed() {
    let Subject { view, .. } = &Subject::start().await;
    assert_eq!(sh(view, "wc -c").await, "0\n");
    let capture = Capture { stdin: Some(vec![0; 3 << 20]), ..Capture::within(PATIENCE) };
    assert_eq!(view.output(Command::new(["wc", "-c"]), capture).await.unwrap().stdout.text(), "3145728\n");
}

#[tokio::test]
async fn a_flood_is_cut_at_the_chosen_end() {
    let Subject { view, .. } = &Subject::start().await;
    for (keep, kept) in [(Keep::Head, "1\n2\n3\n4"), (Keep::Tail, "500000\n")] {
        let capture = Capture { max_bytes: 7, keep, ..Capture::within(PATIENCE) };
        let stdout = view.output(Command::new(["seq", "500000"]), capture).await.unwrap().stdout;
        assert_eq!((stdout.text().as_str(), stdout.total, stdout.is_cut()), (kept, 3_388_895, true));
    }
}

#[tokio::test]
async fn a_blocked_process_still_takes_signals_and_blocks_no_other() {
    let Subject { view, .. } = &Subject::start().await;
    let mut blocked = view.spawn(Command { piped_stdin: true, ..Command::new(["yes"]) }).await.unwrap();
    let mut stdin = blocked.stdin.take().unwrap();
    tokio::spawn(async move { stdin.write_all(&vec![0; 8 << 20]).await });
    assert_eq!(sh(view, "echo free").await, "free\n");
    assert!(blocked.control.activity().await.unwrap().written < 4 << 20, "unread output must not pile up");
    assert!(blocked.control.signal(Signal::TERM).await.unwrap());
    assert_eq!(blocked.events.exit().await.unwrap(), Exit::Signal(15));
    assert!(!blocked.control.signal(Signal::TERM).await.unwrap());
}

#[tokio::test]
async fn a_timeout_kills_the_group_and_spares_earlier_jobs() {
    let Subject { view, .. } = &Subject::start().await;
    let earlier = sh(view, "sleep 1000 & echo $!").await;
    let hung = started(view, Command::shell("sleep 1000 & echo ready; wait")).await;
    let control = hung.control.clone();
    let done = hung.output(Capture::within(Duration::ZERO)).await.unwrap();
    assert_eq!((done.timed_out, done.exit), (true, Exit::Signal(9)));
    sh(view, &format!("while kill -0 -{} 2>&-; do :; done; kill -0 {earlier}", control.pid().0)).await;
}

#[tokio::test]
async fn the_exit_comes_after_own_output_and_before_a_childs() {
    let Subject { view, .. } = &Subject::start().await;
    let script = "mkfifo gate; (cat gate; echo late) & echo own";
    let mut process = view.spawn(Command::shell(script)).await.unwrap();
    assert_eq!(read_until(&mut process, "own").await, "own\n");
    assert_eq!(process.events.next().await.unwrap(), Some(Event::Exited(Exit::Code(0))));
    let activity = process.control.activity().await.unwrap();
    assert_eq!((activity.written, activity.exit), (4, Some(Exit::Code(0))));
    sh(view, ": > gate").await;
    assert_eq!(read_until(&mut process, "late").await, "late\n");
    assert_eq!(process.events.next().await.unwrap(), None);
}

#[tokio::test]
async fn a_job_that_nobody_listens_to_can_still_write() {
    let Subject { view, .. } = &Subject::start().await;
    sh(view, "mkfifo gate result; (cat gate; seq 200000; echo $? > result) &").await;
    assert_eq!(sh(view, ": > gate; cat result").await, "0\n");
}
