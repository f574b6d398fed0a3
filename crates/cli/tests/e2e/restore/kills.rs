//! Killing processes while stacks are saved and restored.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::{app, project};
use crate::support::{Run, Tester, marker, processes_with, wait_until};

/// The processes that descend from `pid`, each with its command line.
fn descendants(pid: u32) -> Vec<(u32, String)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.iter().flat_map(|list| list.split_whitespace()).map(|child| child.parse().unwrap());
    let with_command =
        |child| (child, fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default());
    children.flat_map(|child| [with_command(child)].into_iter().chain(descendants(child))).collect()
}

#[test]
#[ignore = "tier: soak"]
fn nothing_hangs_leaks_or_passes_wrongly_when_processes_are_killed() {
    let seed = std::env::var("SANDTEST_SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let cycles = std::env::var("SANDTEST_SOAK_CYCLES").map_or(9, |cycles| cycles.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for (cycle, victim) in (0..cycles).zip(["sandtest-snapshot", "sandtest-agent", "python3"].iter().cycle())
    {
        // Only a test that found the request of another could pass.
        let (app, name) = (app("seen = []", "seen.append(1) or len(seen)"), marker());
        let project =
            project(Tester::Ordinary, "", &app, 8, "{ request: GET /, expect: { json: { $gt: 1 } } }");
        project.edit(
            "sandtest.toml",
            "sleep 1; exec python3 -IS app.py",
            &format!("exec python3 -IS app.py {name}"),
        );
        let running = project.command(&["test", "--jobs=1", "--json"]).start();
        let named = |word: &str| {
            Vec::from_iter(descendants(running.id()).into_iter().filter(|(_, it)| it.contains(word)))
        };

        // Beside the server, there are two more for as long as a save or a restore is under way.
        let finished = random.choice([0, 0, 1, 2, 3]).unwrap();
        wait_until("a save or a restore", || {
            let events = running.stdout();
            events.contains("summary")
                || (events.matches("test_finished").count() >= finished
                    && named("sandtest-snapshot").len() > 2)
        });
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        let (all, victims) = (descendants(running.id()), named(victim));
        if let Some((pid, _)) = random.choice(&victims) {
            // It may have ended by itself since it was listed.
            let _ = rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL);
        }

        let outcome = running.finish();
        let report = format!("seed {seed}, cycle {cycle}, {victim}:\n{}{}", outcome.stdout, outcome.stderr);
        assert!(
            !outcome.stdout.contains(r#""outcome":"passed""#) && !outcome.stderr.contains("panicked"),
            "{report}"
        );
        // A stack can lose its agent or its app as it starts or in a test. A snapshot's fault costs no test.
        if *victim == "sandtest-snapshot" {
            assert_eq!(outcome.stdout.matches(r#""outcome":"failed""#).count(), 8, "{report}");
            assert_eq!(outcome.stdout.matches(r#""status":200"#).count(), 8, "{report}");
        }
        let is_gone = |(pid, command): &(u32, String)| {
            command.is_empty()
                || fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default() != *command
        };
        wait_until("all processes to end", || all.iter().all(is_gone) && processes_with(&name).is_empty());
    }
}
