//! `up` and `reset` do the same from the command line and from MCP.

use serde_json::json;

use super::Site;
use crate::mcp::client::Client;

fn config(greeting: &str) -> String {
    format!(
        "[env]\nGREETING = '{greeting}'\n\
         [services.app]\nrun = 'echo $GREETING $(cat name) >/tmp/seen; echo up; sleep 600'\nready = {{ log = 'up' }}"
    )
}

#[test]
fn up_brings_a_running_stack_up_to_date_and_keeps_its_files() {
    for is_mcp in [false, true] {
        let site = Site::new(&config("hello"));
        let mut client = Client::new(&site.write("name", "ada").project);
        let mut up = || if is_mcp { drop(client.ok("stack_up", json!({}))) } else { drop(site.ok(&["up"])) };
        up();
        site.exec("echo kept >/tmp/mine");
        site.write("name", "grace");
        up();
        assert_eq!(site.exec("cat /tmp/seen /tmp/mine"), "hello grace\nkept\n");
        site.write("sandtest.toml", &config("bye"));
        up();
        assert_eq!(site.exec("cat /tmp/seen /tmp/mine"), "bye grace\nkept\n");
    }
}

#[test]
fn a_wrong_configuration_leaves_the_running_stack_alone() {
    let site = Site::new(&config("hello"));
    site.write("name", "ada").ok(&["up"]);
    site.write("sandtest.toml", &format!("{}\n[sandbox]\nmounts = ['missing:/m']", config("bye")));
    site.outcome(&["up"]).exits(2).says("missing");
    Client::new(&site.project).refused("stack_up", json!({}), "missing");
    assert_eq!(site.exec("cat /tmp/seen"), "hello ada\n");
}

#[test]
fn reset_with_no_database_succeeds_and_says_so() {
    let site = Site::new(&config("hello"));
    site.write("name", "ada").ok(&["up"]);
    site.outcome(&["reset"]).succeeds().says("no database to reset");
    let reply = Client::new(&site.project).call("stack_reset", json!({}));
    assert_eq!(
        (&reply["ok"], &reply["warnings"]),
        (&json!(true), &json!(["this stack has no database to reset"]))
    );
}
