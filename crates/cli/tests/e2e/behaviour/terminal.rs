use sandtest_sandbox::{Command, Exit, TerminalSize};
use tokio::io::AsyncWriteExt;

use super::{Subject, output, read_until, sh_fails, started};

fn on_terminal(script: &str) -> Command {
    Command { terminal: Some(TerminalSize { rows: 24, columns: 80 }), ..Command::shell(script) }
}

#[tokio::test]
async fn there_is_none_unless_asked_for() {
    let Subject { view, .. } = &Subject::start().await;
    sh_fails(view, "test -t 0 || test -t 1 || echo > /dev/tty").await;
    let done = output(view, on_terminal("tty; stty size; echo direct > /dev/tty")).await;
    assert_eq!(done.stdout.text(), "/dev/pts/0\r\n24 80\r\ndirect\r\n");
}

#[tokio::test]
async fn it_can_be_resized_and_interrupted() {
    let Subject { view, .. } = &Subject::start().await;
    let mut process = started(view, on_terminal("echo ready; read line; stty size; exec sleep 1000")).await;
    let mut keys = process.stdin.take().unwrap();
    process.control.resize(TerminalSize { rows: 50, columns: 132 }).await.unwrap();
    keys.write_all(b"\r").await.unwrap();
    read_until(&mut process, "50 132").await;
    keys.write_all(b"\x03").await.unwrap();
    assert_eq!(process.events.exit().await.unwrap(), Exit::Signal(2));
}
