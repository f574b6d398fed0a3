//! `--watch`.

use std::fs;
use std::ops::Deref;

use rustix::process::Signal;
use serde_json::Value;

use super::{named, of_type, project, tests_that_run};
use crate::support::{Project, Run, Running, Tester, marker, processes_with, wait_for, wait_until};

/// A project with `sandtest test --watch` running in it.
struct Watching {
    running: Running,
    project: Project,
    /// How many events have been looked at.
    seen: usize,
}

impl Watching {
    fn new(project: Project, options: &[&str]) -> Self {
        let running = project.command(&[&["test", "--watch", "--json"], options].concat()).start();
        Self { running, project, seen: 0 }
    }

    /// The events of the next run.
    #[track_caller]
    fn next_run(&mut self) -> Vec<Value> {
        let run = wait_for("a run", || {
            let stdout = self.running.stdout();
            let lines: Vec<_> = stdout.split_inclusive('\n').skip(self.seen).collect();
            let last = lines
                .iter()
                .position(|line| line.starts_with(r#"{"type":"summary""#) && line.ends_with('\n'))?;
            Some(lines[..=last].iter().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<_>>())
        });
        self.seen += run.len();
        run
    }

    /// Saves a file in one step, as editors do, and returns the run that follows as `verdict: name name`.
    #[track_caller]
    fn after(&mut self, file: &str, contents: &str) -> String {
        self.save(file, contents);
        self.outcome()
    }

    fn save(&self, file: &str, contents: &str) {
        self.write(".saving.swp", contents);
        fs::rename(self.path().join(".saving.swp"), self.path().join(file)).unwrap();
    }

    #[track_caller]
    fn outcome(&mut self) -> String {
        let run = self.next_run();
        let verdict = run.last().unwrap()["verdict"].as_str().unwrap();
        let problems = of_type(&run, "error").map(|error| error["message"].as_str().unwrap().to_owned());
        format!(
            "{verdict}: {}",
            Vec::from_iter(named(&run, "test_finished").into_iter().chain(problems)).join(" ")
        )
    }

    fn times_said(&self, text: &str) -> usize {
        self.running.stderr().matches(text).count()
    }
}

impl Deref for Watching {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

#[test]
fn an_edited_test_reruns_on_fresh_files_after_those_that_failed() {
    for tester in Tester::both() {
        let a = |command| format!("include: common.yaml\n{}", tests_that_run([("a", command)]));
        let files = [
            ("sandtest.toml", "tests.reset = 'database'"),
            (".gitignore", "*.log"),
            ("tests/common.yaml", "vars: { n: 1 }"),
            ("tests/a.sandtest.yaml", &a("mkdir /tmp/mark")),
            ("tests/b.sandtest.yaml", &tests_that_run([("b", "true")])),
            ("tests/c.sandtest.yaml", &tests_that_run([("c", "false")])),
        ];
        let mut watch = Watching::new(Project::of(tester, &files), &["--junit", "out/junit.xml"]);
        assert_eq!(watch.outcome(), "failed: a b c");
        watch.write("app.log", "ignored by git");
        assert_eq!(watch.after("tests/a.sandtest.yaml", &a("mkdir /tmp/mark && true")), "failed: c a");
        assert_eq!(watch.after("tests/c.sandtest.yaml", &tests_that_run([("c", "true")])), "passed: c");
        assert_eq!(watch.after("tests/common.yaml", "vars: { n: 2 }"), "passed: a");

        assert!(watch.after("tests/b.sandtest.yaml", "tests: [").starts_with("invalid: "));
        assert_eq!(
            watch.after("tests/b.sandtest.yaml", &tests_that_run([("b2", "mkdir /tmp/mark")])),
            "passed: b2"
        );
        fs::create_dir_all(watch.path().join("tests/new/deep")).unwrap();
        assert_eq!(
            watch.after("tests/new/deep/d.sandtest.yml", &tests_that_run([("d", "true")])),
            "passed: d"
        );
        wait_until("the report", || watch.read("out/junit.xml").contains(r#"name="d""#));
    }
}

#[test]
fn each_other_edit_repeats_as_much_of_the_start_as_it_must() {
    let marker = marker();
    let config = format!(
        "[[setup]]\nrun = 'cp dependency installed'\ninputs = ['dependency']\n\
         [postgres]\nmigrations = 'db'\nseed = 'seed.sql'\n\
         [services.app]\nrun = '. ./app.sh && echo up && sleep {marker}'\nready = {{ log = 'up' }}\nenv_file = '.env'\n"
    );
    // The app writes a row as it starts, so a baseline that outlived an edit would show.
    let app = |word| format!("psql -c \"insert into t values ('{word} $(cat installed) $MODE')\"");
    let shows = "tests: [{ name: rows, steps: [{ sql: table t, expect: { count: 0 } }] }]";
    let project = project(&config, shows);
    for (file, contents) in [
        ("db/1.sql", "create table t (x text)"),
        ("seed.sql", "insert into t values ('seed')"),
        ("dependency", "v1"),
        (".env", "MODE=dev"),
        ("app.sh", &app("old")),
    ] {
        project.write(file, contents);
    }
    let rows = |watch: &mut Watching| {
        let run = watch.next_run();
        let failure = of_type(&run, "test_finished").next().unwrap_or_else(|| panic!("{run:?}"));
        let rows = failure["observed"]["items"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| row["x"].as_str().unwrap())).join(", ")
    };
    let mut watch = Watching::new(project, &["--reset=database"]);
    assert_eq!(rows(&mut watch), "old v1 dev, seed");
    for (file, contents, expected, new_stacks) in [
        ("app.sh", app("new").as_str(), "new v1 dev, seed", 1),
        (".env", "MODE=test", "new v1 test, seed", 1),
        ("db/2.sql", "insert into t values ('migrated')", "migrated, new v1 test, seed", 2),
        ("seed.sql", "select 1", "migrated, new v1 test", 3),
        ("dependency", "v2", "migrated, new v2 test", 4),
        ("sandtest.toml", &format!("{config}[env]\nMODE = 'own'"), "migrated, new v2 own", 5),
    ] {
        watch.save(file, contents);
        assert_eq!((rows(&mut watch).as_str(), watch.times_said("Starting app")), (expected, new_stacks));
    }

    assert!(watch.after("app.sh", "exit 7").contains("exited with code 7"));
    assert!(watch.after("db/2.sql", "insret").contains("db/2.sql:1"));
    assert!(watch.after("sandtest.toml", "[postgress]").starts_with("invalid: "));
    assert!(watch.after("db/2.sql", "select 1").starts_with("invalid: "));
    assert!(watch.after("app.sh", &app("mended")).starts_with("invalid: "));
    watch.save("sandtest.toml", &config);
    assert_eq!(rows(&mut watch), "mended v2 test");

    watch.running.signal(Signal::INT);
    watch.running.finish().exits(130);
    assert!(processes_with(&marker).is_empty());
}

#[test]
fn by_default_every_run_has_fresh_stacks_and_the_current_files() {
    let tests = tests_that_run(["a", "b"].map(|name| (name, "mkdir /tmp/mark && sh check")));
    let project = project("", &tests);
    project.write("check", "true");
    let mut watch = Watching::new(project, &[]);
    assert_eq!(watch.outcome(), "passed: a b");
    assert_eq!(watch.after("check", "false"), "failed: a b");
    assert_eq!(watch.after("check", "exit 0"), "passed: a b");
}

#[test]
fn it_may_start_on_a_wrong_configuration_but_not_on_none() {
    Project::new(&[]).sandtest(&["test", "--watch"]).exits(2).says("there is no sandtest.toml");
    let mut watch = Watching::new(project("[sandbxo]", &tests_that_run([("a", "true")])), &[]);
    assert!(watch.outcome().starts_with("invalid: "));
    assert_eq!(watch.after("sandtest.toml", ""), "passed: a");
}

#[test]
fn an_edit_stops_the_run() {
    let tests = tests_that_run([("a", "sleep 0.05")]);
    let mut watch = Watching::new(project("", &tests), &["--repeat", "1000000", "--fail-fast", "--jobs=1"]);
    watch.running.wait_for_text("test_finished");
    watch.save("tests/b.sandtest.yaml", &tests_that_run([("b", "false")]));
    let stopped = watch.outcome();
    assert!(stopped.starts_with("interrupted: a") && stopped.ends_with("files were edited"), "{stopped}");
    assert_eq!(watch.outcome(), "failed: b");
}

#[test]
fn what_tests_write_to_the_project_starts_no_run() {
    let project =
        project("sandbox.writes = 'shared'", &tests_that_run([("a", "date +%N > stamp"), ("b", "true")]));
    let mut watch = Watching::new(project, &[]);
    assert_eq!(watch.outcome(), "passed: a b");
    // It might have been the user's edit all the same, so the next run is a whole one.
    assert_eq!(watch.after("tests/c.sandtest.yaml", &tests_that_run([("c", "true")])), "passed: a b c");
}

#[test]
fn a_stack_that_is_given_up_while_it_starts_is_ended() {
    let marker = marker();
    // The service of whichever stack comes second never gets ready.
    let config = format!(
        "sandbox.mounts = ['shared:/shared']\ntests.timeout = '5m'\n[services.app]\nready = {{ log = 'up' }}\n\
         run = 'mkdir /shared/first && echo up && sleep 600; sleep $LONG'\nenv.LONG = '{marker}'"
    );
    let tests = tests_that_run([("a", "until [ -e /shared/.go ]; do sleep 0.02; done"), ("b", "true")]);
    let project = project(&config, &tests);
    project.write("shared/.keep", "");
    let mut watch = Watching::new(project, &["--jobs=2", "--reset=database"]);
    wait_until("the second service", || !processes_with(&marker).is_empty());
    watch.write("shared/.go", "");
    assert_eq!(watch.outcome(), "passed: a b");
    wait_until("its end", || processes_with(&marker).is_empty());
}
