//! The data of the resources on a long-lived stack, and between tests that share one.

use rustix::process::{Pid, Signal, kill_process};

use super::project;
use crate::support::{Project, processes_with, wait_for};

const CONFIG: &str = "mysql = { migrations = 'schema.sql', seed = 'seed.sql' }
                      s3.buckets = ['marks']
                      [mongodb]
                      [services.app]
                      run = 'test ! -e broken && echo up && sleep 600'
                      ready.log = 'up'";

fn with_data() -> Project {
    project(
        CONFIG,
        &[("schema.sql", "create table marks (n int);"), ("seed.sql", "insert into marks values (0);")],
    )
}

fn writes(n: usize) -> [String; 3] {
    [
        format!("{{ sql: insert into marks values ({n}) }}"),
        format!("{{ mongodb: {{ insert: marks, documents: [{{ n: {n} }}] }} }}"),
        format!("{{ s3: marks/{n}, body: x }}"),
    ]
}

fn counts(n: usize) -> [String; 3] {
    [("sql: table marks", n + 1), ("mongodb: { find: marks }", n), ("s3: marks", n)]
        .map(|(step, count)| format!("{{ {step}, expect: {{ count: {count} }} }}"))
}

#[track_caller]
fn run(project: &Project, steps: [String; 3]) {
    for step in steps {
        project.sandtest(&["step", &step]).succeeds();
    }
}

#[test]
fn what_a_test_wrote_is_gone_for_the_next_unless_reset_is_none() {
    let (project, steps) = (with_data(), [counts(0), writes(1)].concat().join(", "));
    project.write(
        "tests/a.sandtest.yaml",
        format!("tests: [{{ name: a, steps: [{steps}] }}, {{ name: b, steps: [{steps}] }}]"),
    );
    for mode in ["--reset=restart", "--reset=database"] {
        project.sandtest(&["test", "--jobs=1", mode]).succeeds().says("2 passed");
    }
    project.sandtest(&["test", "--reset=none"]).exits(1).says("1 passed, 1 failed");
}

#[test]
fn reset_snapshot_stop_a_failed_reset_and_a_killed_keeper_each_keep_what_they_should() {
    let project = with_data();
    let ok = |arguments: &[&str]| project.sandtest(arguments).succeeds();
    ok(&["up"]);
    run(&project, writes(1));
    ok(&["snapshot", "one"]);
    run(&project, writes(2));
    ok(&["stop"]);
    project.write("seed.sql", "insert into marks values (-1);");
    ok(&["up"]).says("MySQL's migrations or seed have changed");
    run(&project, counts(2));

    ok(&["exec", "--", "touch", "broken"]);
    project.sandtest(&["reset"]).exits(3).says("service `app` exited");
    run(&project, counts(2));
    ok(&["exec", "--", "rm", "broken"]);
    ok(&["reset"]);
    run(&project, counts(0));
    ok(&["reset", "one"]);
    run(&project, counts(1));

    run(&project, writes(3));
    let [keeper] = processes_with(&format!("sandtest-keeper\0{}\0", project.name())).try_into().unwrap();
    kill_process(Pid::from_raw(keeper.cast_signed()).unwrap(), Signal::KILL).unwrap();
    wait_for("the stack to stop", || {
        project.sandtest(&["step", "{ s3: marks }"]).stderr.contains("not running").then_some(())
    });
    ok(&["up"]);
    run(&project, counts(2));
    project.sandtest(&["step", "{ s3: marks/9 }"]).exits(1).says("got 404");
    project.sandtest(&["step", "{ valkey: [PING] }"]).exits(2).says("the stack has no `valkey`");
}

#[test]
fn a_durable_queue_survives_a_stop_and_comes_back_with_its_snapshot() {
    let client = "import os, sys, pika\n\
                  channel = pika.BlockingConnection(pika.URLParameters(os.environ['AMQP_URL'])).channel()\n\
                  channel.confirm_delivery()\n\
                  print(channel.queue_declare('jobs', durable=True).method.message_count)\n\
                  channel.basic_publish('', 'jobs', 'x', pika.BasicProperties(delivery_mode=2))";
    let config = "setup = [{ run = 'python3 -m pip install --quiet --target lib pika==1.5.2' }]\n[rabbitmq]";
    let project = project(config, &[("count.py", client)]);
    let ok = |arguments: &[&str]| project.sandtest(arguments).succeeds();
    let count = || ok(&["exec", "--", "env", "PYTHONPATH=lib", "python3", "count.py"]);
    ok(&["up"]);
    count().prints("0\n");
    ok(&["snapshot", "one"]);
    count().prints("1\n");
    ok(&["stop"]);
    ok(&["up"]);
    count().prints("2\n");
    ok(&["reset", "one"]);
    count().prints("1\n");
    ok(&["reset"]);
    count().prints("0\n");
}
