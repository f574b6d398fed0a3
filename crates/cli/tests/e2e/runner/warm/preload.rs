//! `preload`, and Node's compile cache.

use serde_json::Value;

use super::edits::OF_IMPORTS;
use super::{Results, Shop};
use crate::support::{Project, Run, Tester};

impl Shop {
    fn run(&self, test: &str) -> Results {
        self.test(&["--warm", test])
    }

    /// Runs until two stacks have had the same import of the library, and returns what sandtest said meanwhile.
    #[track_caller]
    fn run_until_preloaded(&self) -> String {
        let (mut said, mut last) = (String::new(), Value::Null);
        for _ in 0..5 {
            let results = self.run("ids");
            let ids = results.response("ids");
            said += &results.outcome.stderr;
            if !ids.is_null() && ids["import"] == last["import"] {
                assert_ne!(ids["start"], last["start"], "the app's random numbers repeat");
                return said;
            }
            last = ids;
        }
        panic!("no start was preloaded\n{said}");
    }
}

#[test]
fn libraries_are_imported_once_and_the_projects_code_each_time() {
    for tester in Tester::both() {
        let shop = Shop::new(tester, true);
        assert!(!shop.run_until_preloaded().contains("preload"));
        let import = || shop.run("ids").response("ids")["import"].clone();
        let first = import();
        shop.project.write("pricing.py", "VALUE = 2");
        assert_eq!(
            (shop.run("state").response("state")["value"].as_u64(), import()),
            (Some(2), first.clone())
        );

        // A mistake is reported by a normal start, and its fix finds the libraries still there.
        shop.project.write("pricing.py", "VALUE = 1 / 0");
        shop.run("state").outcome.exits(3).says("ZeroDivisionError").never_says("sandtest_");
        shop.project.write("pricing.py", "VALUE = 3");
        assert_eq!(import(), first);

        shop.project.write("lock.txt", "2");
        assert_eq!(shop.run("state").response("state")["library"][0], "2");
    }
}

#[test]
fn an_edit_that_changes_an_import_is_noticed() {
    let mut shop = Shop::new(Tester::Caller, true);
    // The first stack of a cold run starts normally.
    let unedited = shop.test(&["state"]).verdicts();
    for (name, edit) in OF_IMPORTS {
        shop.run_until_preloaded();
        edit(&mut shop, 0);
        let warm = shop.run("state").verdicts();
        shop.project.sandtest(&["down"]).succeeds();
        assert_eq!(warm, shop.test(&["state"]).verdicts(), "{name}");
        assert_ne!(warm, unedited, "{name} has no effect");
        edit(&mut shop, 0);
    }
}

#[test]
fn an_import_that_cannot_come_early_is_left_out_with_the_reason() {
    let thread = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()";
    let cases = [
        ("wheels/discount.py", thread, "`discount` starts a thread"),
        ("wheels/discount.py", "import settings", "`discount` imports the project's `settings`"),
        (
            "pricing.py",
            "import time\ntime.sleep = print\nimport sched\nVALUE = 1",
            "the app patches `time.sleep` before",
        ),
        (
            "pricing.py",
            "import time\nimport sched\ntime.sleep = print\nimport trace\nVALUE = 1",
            "the app patches `time.sleep` before it imports `trace`",
        ),
        (
            "pricing.py",
            "import time\nimport sched; time.sleep = print; import trace\nVALUE = 1",
            "the app patches `time.sleep` before it imports `trace`",
        ),
        (
            "pricing.py",
            "import time\nimport \\\n  sched; time.sleep = print; import trace\nVALUE = 1",
            "the app patches `time.sleep` before it imports `trace`",
        ),
        (
            "pricing.py",
            "import json\njson.dumps = json.dumps.__call__\nimport json.tool\nVALUE = 1",
            "the app patches `json.dumps`",
        ),
        (
            "pricing.py",
            "import random\nrandom.Random.VERSION = 9\nimport secrets\nVALUE = 1",
            "the app patches `random.Random.VERSION`",
        ),
        (
            "pricing.py",
            "import warnings\nwarnings.simplefilter('error')\nimport sched\nVALUE = 1",
            "the app patches `warnings.filters`",
        ),
    ];
    for (file, code, reason) in cases {
        let shop = Shop::new(Tester::Caller, true);
        shop.project.write(file, code);
        let said = shop.run_until_preloaded();
        assert!(
            said.contains(&format!("Preloading only the earlier imports of `api`, since {reason}")),
            "{said}"
        );
    }
}

#[test]
fn a_service_that_cannot_be_preloaded_starts_normally() {
    let cases = [
        ("python3 app.py", "python3 -E app.py", "Starting `api` without `preload`, since no Python process"),
        (
            "[sandbox]",
            "[sandbox]\ncache = ['/tmp/kept']",
            "Starting without `preload`, since the stack cannot be saved",
        ),
    ];
    for (from, to, message) in cases {
        let shop = Shop::new(Tester::Caller, true);
        shop.project.edit("app.py", "import os\n", "import os, sys\nsys.path.append('libs')\n");
        shop.project.edit("sandtest.toml", from, to);
        shop.test(&["price"]).outcome.succeeds().says(message);
    }
    let project = Project::new(&[("sandtest.toml", "[services.a]\nimage = 'python'\npreload = true")]);
    project.sandtest(&["check"]).exits(2).says("only a service on the sandbox's image is preloaded");
}

#[test]
fn signals_and_the_exit_code_pass_between_the_command_and_its_preloaded_process() {
    let shop = Shop::new(Tester::Caller, true);
    let wrapper = "python3 app.py & echo $! > /tmp/pid; wait $!; echo $? > /tmp/code; sleep 999";
    shop.project.edit("sandtest.toml", "python3 app.py", wrapper);
    shop.project
        .write("settings.py", "import os, signal\nsignal.signal(signal.SIGUSR1, lambda *_: os._exit(7))");
    let ends_with = |signal, code| {
        format!(
            "kill -{signal} $(cat /tmp/pid); until [ -s /tmp/code ]; do sleep 0.01; done; grep -x {code} /tmp/code"
        )
    };
    let tests = [("handled", ends_with("USR1", 7)), ("fatal", ends_with("TERM", 143))];
    shop.project.write("tests/ends.sandtest.yaml", super::tests_that_run(tests));
    shop.run_until_preloaded();
    shop.run("tests/ends.sandtest.yaml").outcome.succeeds();
}

#[test]
fn a_preloaded_stack_can_be_saved_and_restored() {
    let shop = Shop::new(Tester::Caller, true);
    shop.project.edit("sandtest.toml", "[sandbox]", "[tests]\nsnapshot = true\n[sandbox]");
    shop.run_until_preloaded();
    let results = shop.test(&["--warm"]);
    assert_eq!(results.verdicts()["tests"]["price"], "passed");
    results.outcome.never_says("anew").never_says("preload");
}

#[test]
fn node_keeps_its_compile_cache_and_never_runs_old_code() {
    let config = "[sandbox]\npackages = ['nodejs=22']\n[services.api]\nrun = 'node app.js'\nport = 8080\nready = '/'\n\
                  env = { NODE_DEBUG_NATIVE = 'COMPILE_CACHE', NODE_OPTIONS = '--title=own' }";
    let tests = "tests: [{ name: a, steps: [{ request: GET /, expect: { body: none } }] }]";
    let project = Project::new(&[("sandtest.toml", config), ("tests/a.sandtest.yaml", tests)]);
    let serve = |version: u8| {
        let app =
            format!("require('http').createServer((_, r) => r.end(process.title + {version})).listen(8080)");
        project.write("app.js", app);
        project.program("touch").args(["-d", "2001-01-01", "app.js"]).run().succeeds();
        project.sandtest(&["test"]).exits(1).says(&format!("own{version}"));
        project.sandtest(&["up"]).succeeds();
        let log = project.sandtest(&["logs", "api"]).succeeds();
        project.sandtest(&["down"]).succeeds();
        log.says("app.js was accepted");
    };
    [1, 2].into_iter().for_each(serve);
}
