//! `sandtest run` behaves as if the command ran here.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::{Project, Run, Tester, processes_with, wait_until};

#[test]
fn returns_the_commands_own_code() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[("not-a-program", "text")]);
        let outcome = project.shell("echo out; echo err >&2; exit 7").exits(7);
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("out\n", "err\n"));
        project.shell("kill -TERM $$").exits(143);
        project.sandtest(&["run", "--", "no-such-program"]).exits(127).says("cannot run no-such-program");
        project.sandtest(&["run", "--", "./not-a-program"]).exits(126).says("Permission denied");
        project.sandtest(&["run", "--mount", "missing:/data", "--", "true"]).exits(125).says("missing");
    }
}

#[test]
fn pipes_carry_bytes_both_ways() {
    let project = Project::new(&[]);
    let mut cat = project.command(&["run", "--", "sh", "-c", "cat; echo end"]).start_with(Stdio::piped());
    let mut stdin = cat.child.stdin.take().unwrap();
    stdin.write_all(b"first\n").unwrap();
    cat.wait_for_text("first");
    stdin.write_all(&vec![b'x'; 5 << 20]).unwrap();
    drop(stdin);
    assert_eq!(cat.finish().succeeds().stdout.len(), "first\nend\n".len() + (5 << 20));
    project.program("sh").args(["-c", r#""$SANDTEST" run -- yes | head -n 1"#]).run().prints("y\n");
}

#[test]
fn signals_reach_the_command() {
    let project = Project::new(&[]);
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")] {
        let script = format!("trap 'exit 9' {name}; echo ready; sleep 1000 & wait");
        let mut running = project.command(&["run", "--", "sh", "-c", &script]).start();
        running.wait_for_text("ready");
        running.signal(signal);
        running.finish().exits(9);
    }
}

#[test]
fn nothing_outlives_a_run_however_it_ends() {
    for (tester, killed) in Tester::both().into_iter().flat_map(|tester| [(tester, false), (tester, true)]) {
        let project = Project::of(tester, &[]);
        let mark = format!("1{}{}{}", std::process::id(), tester.uid(), u8::from(killed));
        let script = "(trap '' TERM; setsid sleep $MARK &); echo started; cat";
        let command = ["run", "--env", &format!("MARK={mark}"), "--", "sh", "-c", script];
        let mut running = project.command(&command).start_with(Stdio::piped());
        let daemon = format!("sleep\0{mark}");
        wait_until("the daemon", || !processes_with(&daemon).is_empty());
        if killed {
            running.signal(Signal::KILL);
            wait_until("the daemon's end", || processes_with(&daemon).is_empty());
        } else {
            drop(running.child.stdin.take());
            running.finish().succeeds();
            assert!(processes_with(&daemon).is_empty());
        }
        assert!(!std::fs::read_to_string("/proc/self/mountinfo").unwrap().contains("projé"));
    }
}

#[test]
fn survives_a_caller_that_ignores_signals() {
    let script =
        r#"trap '' CHLD PIPE INT; exec "$SANDTEST" run -- grep -E '^Sig(Ign|Blk)' /proc/self/status"#;
    let outcome = Project::new(&[]).program("bash").args(["-c", script]).run();
    outcome.prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn starts_in_the_callers_folder_with_the_stacks_variables() {
    let project = Project::new(&[("sandtest.toml", "[env]\nGREETING = \"hi\"\n"), ("sub/file", "")]);
    let outcome =
        project.sandtest(&["-C", "sub", "run", "--", "sh", "-c", "echo $GREETING; pwd; ls /workspace/sub"]);
    outcome.prints(&format!("hi\n{}/sub\nfile\n", project.path().display()));
    project.sandtest(&["run", "--bare", "--", "sh", "-c", "echo ${GREETING-unset}"]).prints("unset\n");
}

#[test]
fn completions_name_the_commands() {
    let project = Project::new(&[]);
    project.write("completions.bash", project.sandtest(&["completions", "bash"]).succeeds().stdout);
    let script = "source completions.bash; COMP_WORDS=(sandtest comp); COMP_CWORD=1; _sandtest sandtest comp; echo $COMPREPLY";
    project.program("bash").args(["-c", script]).run().prints("completions\n");
}
