//! What becomes of writes to the project on a long-lived stack.

use super::*;

const FILES: &str = "grep -r '' . --exclude sandtest.toml --exclude lock | sort";
const SET_UP: &str = "[[setup]]\nrun = 'mkdir built && cp lock built/id'\ninputs = ['lock']";
const WINS: &str = "the checkout wins";

fn on_host(site: &Site, script: &str) {
    site.project.program("sh").args(["-ec", script]).run().succeeds();
}

#[test]
fn writes_outlast_restarts_a_new_set_up_and_a_stop() {
    for tester in Tester::both() {
        let site = Site::of(tester, SET_UP);
        on_host(
            &site,
            "mkdir gone remade; for f in lock changed deleted gone/a remade/a; do echo host > $f; done",
        );
        site.ok(&["up"]);
        site.exec(
            "rm -r deleted gone remade; mkdir remade closed; ln -s /nowhere link
             for f in changed new remade/b built/extra closed/a; do echo inside > $f; done; chmod 0 closed",
        );
        let expect = |id: &str| {
            let files = site.exec(&format!(
                "stat -c %a closed; readlink link; chmod 700 closed; {FILES}; chmod 0 closed"
            ));
            let inside = "./changed:inside\n./closed/a:inside\n./new:inside\n./remade/b:inside\n";
            assert_eq!(files, format!("0\n/nowhere\n./built/extra:inside\n./built/id:{id}\n{inside}"));
        };
        on_host(&site, "touch changed deleted gone/a");
        site.outcome(&["restart"]).succeeds().never_says(WINS);
        expect("host");
        site.write("lock", "second").outcome(&["restart"]).succeeds().never_says(WINS);
        expect("second");
        site.ok(&["stop"]);
        site.outcome(&["up"]).succeeds().never_says(WINS);
        expect("second");
    }
}

#[test]
fn a_later_change_in_the_checkout_wins_and_is_named() {
    for again in [&["restart"][..], &["stop", "up"]] {
        let site = Site::of(Tester::Ordinary, "");
        on_host(
            &site,
            "mkdir gone remade; for f in both edited removed gone/a gone/b remade/a; do echo old > $f; done",
        );
        site.ok(&["up"]);
        site.exec("rm -r edited gone remade; mkdir remade; for f in both new removed copied; do echo inside > $f; done");
        on_host(
            &site,
            "rm removed; echo inside > copied; for f in both edited new gone/b remade/c; do echo host > $f; done",
        );

        let said: String = again.iter().map(|command| site.outcome(&[command]).succeeds().stderr).collect();
        assert!(said.contains("later: both, edited, gone/b, new, remade/c, removed;"), "{said}");
        let files =
            "./both:host\n./copied:inside\n./edited:host\n./gone/b:host\n./new:host\n./remade/c:host\n";
        assert_eq!(site.exec(FILES), files);
        let backup = Path::new(said.split_once("versions are in ").unwrap().1.lines().next().unwrap());
        assert_eq!(std::fs::read_to_string(backup.join("both")).unwrap(), "inside\n");
        site.outcome(&["restart"]).succeeds().never_says(WINS);
    }
}

#[test]
fn what_a_command_writes_after_it_has_outlived_a_restart_is_kept_too() {
    let site = Site::new("");
    site.ok(&["up"]);
    let script =
        "echo one > log; echo ready; read -r _ || true; echo two >> log; mkdir late; echo three > late/file";
    let mut shell = site.spawn(&["exec", "--", "sh", "-ec", script]);
    shell.wait_for_text("ready");
    site.ok(&["restart"]);
    drop(shell.child.stdin.take());
    shell.finish().succeeds();
    site.ok(&["restart"]);
    assert_eq!(site.exec("cat log late/file; rm -r late"), "one\ntwo\nthree\n");
    site.ok(&["restart"]);
    site.exec("test ! -e late");
}

#[test]
fn prune_leaves_the_cache_folders_of_a_stopped_stack() {
    let site = Site::new("sandbox.cache = ['target']");
    site.ok(&["up"]);
    site.exec("echo built > target/app");
    site.ok(&["stop"]);
    site.outcome(&["prune"]).succeeds().says("Pruning the cache entries");
    site.ok(&["up"]);
    assert_eq!(site.exec("cat target/app"), "built\n");
    site.ok(&["down"]);
    assert_eq!(site.json(&["prune", "--json"])["kept"], 0);
}
