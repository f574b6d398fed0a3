//! `sandtest run` behaves as if the command ran here.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::{Outcome, Project, Run, Tester, processes_with, wait_until};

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

/// Lays out a home folder as the tools' own installers do. Each tool prints a file of its installation.
const INSTALLERS: &str = r#"
cd "$HOME"
file() { mkdir -p "${1%/*}" && echo "$2" > "$1"; }
tool() {
    file "$1" '#!/bin/sh
cat "$(dirname "$(readlink -f "$0")")"/'"$2"
    chmod +x "$1" && file "${1%/*}/$2" "$(basename "$1")"
}
mkdir -p .local/bin .npm-global/bin
tool .local/share/pypoetry/venv/bin/poetry ../pyvenv.cfg
ln -s "$HOME/.local/share/pypoetry/venv/bin/poetry" .local/bin
tool .npm-global/lib/node_modules/yarn/bin/yarn ../../dependency/index.js
ln -s ../lib/node_modules/yarn/bin/yarn .npm-global/bin
tool setup-pnpm/node_modules/.bin/pnpm ../pnpm/index.js
tool .sdkman/candidates/maven/3.9/bin/mvn ../lib/maven.jar
ln -s 3.9 .sdkman/candidates/maven/current
file apps/v1/single '#!/bin/sh
echo single' && chmod +x apps/v1/single
ln -s v1/single apps/latest && ln -s ../../apps/latest .local/bin/single
for folder in .local/share/pypoetry .npm-global setup-pnpm .sdkman apps apps/v1; do file $folder/token secret; done
"#;

#[test]
fn tools_on_the_path_bring_their_installations_and_nothing_beside_them() {
    let project = Project::of(Tester::Ordinary, &[]);
    let home = project.beside("home");
    project.program("sh").args(["-ec", INSTALLERS]).env("HOME", &home).run().succeeds();
    let folders = [
        ".local/bin",
        ".npm-global/bin",
        "setup-pnpm/node_modules/.bin",
        ".sdkman/candidates/maven/current/bin",
    ];
    let path = std::env::join_paths(folders.map(|it| home.join(it)).into_iter().chain(["/usr/bin".into()]));
    let script = "poetry; yarn; pnpm; mvn; single; find ~ -name token";
    let mut run = project.command(&["run", "--", "sh", "-ec", script]);
    run.env("HOME", &home).env("PATH", path.unwrap()).run().prints("poetry\nyarn\npnpm\nmvn\nsingle\n");
}

/// Runs `script` with a soft limit of 1024 open files, where `/usr/local` holds 1500 files, one of them a mount.
fn with_a_file_bound_under_usr(prepare: &str, script: &str) -> Outcome {
    let machine = format!(
        "mount -t tmpfs -o mode=755 local /usr/local && cd /usr/local && seq 1500 | xargs touch && mkdir folder\n\
         echo bound > folder/file && mount --bind folder/file 7 && {prepare} && cd - > /dev/null\n\
         ulimit -Sn 1024 && \"$SANDTEST\" run -- sh -c \"$0\""
    );
    let project = Project::new(&[]).with_own_home();
    project.program("unshare").args(["--map-root-user", "--mount", "sh", "-ec", &machine, script]).run()
}

#[test]
fn a_file_that_is_bound_under_usr_does_not_multiply_the_mounts() {
    let script = "cd /usr/local; cat 7 folder/file; touch 8 || grep -c ' /usr/local/' /proc/self/mountinfo";
    with_a_file_bound_under_usr("true", script).prints("bound\nbound\n2\n");
}

#[test]
fn more_mounts_than_the_soft_limit_on_open_files_leave_that_limit_as_it_was() {
    // With a file to leave out, each of the others needs a mount.
    let script = "cat /usr/local/7; ls /usr/local | wc -l; ulimit -Sn";
    with_a_file_bound_under_usr("chmod 600 9", script).prints("bound\n1500\n1024\n");
}
