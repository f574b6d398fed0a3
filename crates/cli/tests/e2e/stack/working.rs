//! Working in a stack that is up: `exec`, `restart`, `logs`, `cp` and the database's commands.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use super::{SERVER, Site, WEB, is_running, marker, wait_until};
use crate::support::Run;

#[test]
fn exec_passes_on_pipes_codes_and_signals() {
    let site = Site::new("");
    site.ok(&["up"]);
    let mut filter = site.spawn(&["exec", "--", "sh", "-c", "tr a b; echo said >&2; exit 7"]);
    filter.child.stdin.take().unwrap().write_all(b"a\0").unwrap();
    let filtered = filter.finish().exits(7);
    assert_eq!((filtered.stdout.as_str(), filtered.stderr.as_str()), ("b\0", "said\n"));
    site.fails(127, &["exec", "--", "no-such-program"]);

    let mut trapping =
        site.spawn(&["exec", "--", "sh", "-c", "trap 'exit 9' TERM; echo set; sleep 600 & wait"]);
    trapping.wait_for_text("set");
    trapping.signal(Signal::TERM);
    trapping.finish().exits(9);
}

#[test]
fn exec_gives_a_shell_a_real_terminal() {
    const TYPIST: &str = r#"
import fcntl, os, pty, struct, termios
pid, terminal = pty.fork()
if pid == 0:
    os.execv(os.environ["SANDTEST"], ["sandtest", "exec"])
def resize(rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
def say(text, until):
    os.write(terminal, text)
    seen = b""
    while until not in seen:
        seen += os.read(terminal, 1000)
say(b"test -t 0 && echo tty$((1 + 1))\n", b"tty2")
resize(31, 97)
say(b"until stty size | grep '3[1] 97'; do sleep 0.01; done\n", b"31 97")
say(b"sh -c 'echo nap$((1 + 2)); exec sleep 600'\n", b"nap3")
say(b"\x03", b"^C")
os.write(terminal, b"exit 5\n")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let site = Site::new("");
    site.ok(&["up"]);
    site.project.program("python3").args(["-c", TYPIST]).run().prints("5\n");
}

#[test]
fn restart_sees_edited_added_and_deleted_files() {
    let site = Site::new(WEB);
    site.write("server.py", SERVER).write("edited", "old").write("deleted", "here").ok(&["up"]);
    site.exec("echo inside > edited; echo kept > /tmp/a");
    assert_eq!(["/edited", "/deleted", "/added"].map(|path| site.get(path)), ["inside\n", "here", "404"]);

    site.write("edited", "new").write("added", "here");
    std::fs::remove_file(site.path().join("deleted")).unwrap();
    site.ok(&["restart"]);
    assert_eq!(["/edited", "/deleted", "/added"].map(|path| site.get(path)), ["new", "404", "here"]);
    assert_eq!(site.exec("cat edited /tmp/a"), "newkept\n");
    assert!(site.fails(2, &["restart", "wbe"]).contains("choose from web"));
}

#[test]
fn restarting_one_service_kills_all_of_it_and_none_of_the_others() {
    let (first, second) = (marker(), marker());
    let site = Site::new(
        "[services.rude]\nrun = \"trap '' TERM; (setsid sleep $NAP &); echo up; sleep 600\"\n\
         env_file = 'nap'\nready = { log = 'up' }\n\
         [services.other]\nrun = 'echo once; sleep 600'\nready = { log = 'once' }",
    );
    site.write("nap", &format!("NAP={first}")).ok(&["up"]);
    wait_until("the detached child", || is_running(&first));
    site.write("nap", &format!("NAP={second}")).ok(&["restart", "rude"]);
    assert!(!is_running(&first));
    wait_until("the new child", || is_running(&second));
    assert_eq!(site.ok(&["logs", "other"]), "once\n");
}

#[test]
fn restart_repeats_set_up_and_a_failure_there_leaves_the_services_running() {
    let site = Site::new(&format!("{WEB}[[setup]]\nrun = 'grep v lock > built'\ninputs = ['lock']"));
    site.write("server.py", SERVER).write("lock", "v1").ok(&["up"]);
    site.exec("echo kept > /tmp/a");
    site.write("lock", "broken").fails(3, &["restart"]);
    assert_eq!(site.get("/built"), "v1\n");
    site.write("lock", "v2").ok(&["restart", "web"]);
    assert_eq!((site.get("/built"), site.exec("cat /tmp/a")), ("v2\n".into(), "kept\n".into()));
}

#[test]
fn logs_have_every_line_so_far_follow_new_ones_and_stay_capped() {
    let site = Site::new(WEB);
    site.write("server.py", SERVER).ok(&["up"]);
    site.get("/first");
    assert_eq!(site.ok(&["logs", "web", "--tail", "1"]), "asked for /first\n");
    site.exec("python3 -E -c 'import socket; socket.create_connection((\"api.test\", 9)).recv(1)' || true");
    assert!(site.ok(&["logs"]).lines().last().unwrap().starts_with("network | api.test:9 -> refused"));

    let mut follower = site.spawn(&["logs", "web", "-f", "--tail", "1"]);
    follower.wait_for_text("/first");
    site.get("/second");
    follower.wait_for_text("/second");
    site.ok(&["stop"]);
    follower.finish().prints("asked for /first\nasked for /second\n");

    site.write("sandtest.toml", "[services.a]\nrun = 'head -c 12000000 /dev/zero | tr \"\\0\" x; echo; echo end; sleep 600'\nready = { log = '^end' }");
    site.ok(&["up"]);
    let files = walkdir::WalkDir::new(site.home().join("state")).into_iter().flatten();
    assert!(files.map(|file| file.metadata().unwrap().len()).sum::<u64>() < 9 << 20);
    assert_eq!(site.ok(&["logs", "a", "--tail", "1"]), "end\n");
}

#[test]
fn a_service_that_ends_later_is_reported_and_reset_starts_it_again() {
    let site = Site::new(WEB);
    site.write("server.py", SERVER).write("text", "back").ok(&["up"]);
    site.get("/exit");
    wait_until("the exit to show", || {
        site.outcome(&["up"]).stderr.contains("service `web` exited with code 3")
    });
    site.ok(&["reset"]);
    assert_eq!(site.get("/text"), "back");
}

#[test]
fn cp_copies_trees_both_ways() {
    let site = Site::new("");
    site.write("tree/sub/run me", "#!/bin/sh\necho ran").write("tree/empty", "").ok(&["up"]);
    std::fs::set_permissions(site.path().join("tree/sub/run me"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink("sub/run me", site.path().join("tree/link")).unwrap();

    site.ok(&["cp", "tree", ":/tmp"]);
    assert_eq!(site.exec("/tmp/tree/link; readlink /tmp/tree/link; seq 300000 > big"), "ran\nsub/run me\n");
    site.ok(&["cp", ":/tmp/tree", "back"]);
    site.ok(&["cp", ":big", "back"]);
    assert_eq!(site.read("back/link"), "#!/bin/sh\necho ran");
    assert_eq!(site.read("back/big").lines().count(), 300_000);
    assert_eq!(site.path().join("back/sub/run me").metadata().unwrap().permissions().mode() & 0o111, 0o111);

    assert!(site.fails(2, &["cp", "a", "b"]).contains("start with `:`"));
    assert!(site.fails(3, &["cp", ":/absent", "b"]).contains("/absent"));
    assert!(!site.path().join("b").exists());
}

#[test]
fn cp_never_writes_through_a_link_that_it_copied_out_earlier() {
    let site = Site::new("");
    site.write("precious/file", "as it was").ok(&["up"]);
    site.exec("mkdir /tmp/out; ln -s ../precious /tmp/out/folder; ln -s ../precious/file /tmp/out/file");
    site.ok(&["cp", ":/tmp/out", "."]);
    site.exec("cd /tmp/out; rm file; echo new > file");
    site.ok(&["cp", ":/tmp/out", "."]);
    site.exec("cd /tmp/out; rm folder; mkdir folder; echo new > folder/file");
    site.outcome(&["cp", ":/tmp/out", "."]);
    site.exec("mkdir -p /tmp/again/folder; echo new > /tmp/again/folder/file");
    site.outcome(&["cp", ":/tmp/again/folder", "out"]);
    assert_eq!((site.read("precious/file").as_str(), site.read("out/file").as_str()), ("as it was", "new\n"));
}
