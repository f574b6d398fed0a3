//! A call that is cancelled, or whose server dies, leaves nothing running.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::client::Client;
use crate::support::{Project, marker, processes_with, wait_until};

fn cancel(client: &mut Client, id: u64) {
    client.notify("notifications/cancelled", json!({ "requestId": id }));
}

#[test]
fn a_command_ends_however_early_it_is_cancelled_and_with_its_server() {
    let project = Project::new(&[]).with_own_home();
    let (mut client, nap) = (Client::new(&project), marker());
    let naps = || processes_with(&format!("sleep\0{nap}\0")).len();
    client.ok("sandbox_create", json!({ "name": "box" }));
    let arguments = json!({ "name": "box", "command": "sleep", "args": [nap] });
    for round in 0..60 {
        let id = client.begin("sandbox_exec", arguments.clone());
        // The pause only spreads the cancels over the stages of a start.
        std::thread::sleep(Duration::from_micros(round * 200));
        cancel(&mut client, id);
    }
    client.sh("box", "true");
    wait_until("the cancelled commands to end", || naps() == 0);

    client.begin("sandbox_exec", arguments);
    wait_until("the command to start", || naps() == 1);
    client.signal(Signal::KILL);
    wait_until("the command to end with its server", || naps() == 0);
}

#[test]
fn a_statement_ends_when_it_is_cancelled_and_with_its_server() {
    const RUNNING: &str = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    let project = Project::new(&[
        ("sandtest.toml", "[postgres]\nmigrations = 'schema.sql'"),
        ("schema.sql", "create table notes as select 1 as id"),
    ]);
    let count = |sql| project.sandtest(&["psql", "-Atc", sql]).succeeds().stdout;
    // Its own time limit must not be what ends the statement.
    let mut client = Client::with(&project, &[("SANDTEST_MCP_DEFAULT_TIMEOUT_MS", "3600000")]);
    client.ok("stack_up", json!({}));
    for is_killed in [false, true] {
        let sql = "delete from notes; select pg_sleep(3600)";
        let id = client.begin("stack_sql", json!({ "sql": sql }));
        wait_until("the statement to start", || count(RUNNING) == "1\n");
        if is_killed {
            client.signal(Signal::KILL)
        } else {
            cancel(&mut client, id)
        }
        wait_until("the statement to end", || count(RUNNING) == "0\n");
        assert_eq!(count("select count(*) from notes"), "1\n");
    }
}
