//! What a server that gets SIGKILL leaves behind.

use rustix::process::Signal;

use super::client::Server;
use super::policy::workspace_write;
use crate::support::{Project, Run, marker, processes_with, wait_until};

#[test]
fn a_killed_server_leaves_no_process_and_no_placeholder() {
    for options in [&[][..], &["--name", "served"]] {
        let project = Project::new(&[("sandtest.toml", "sandbox.writes = 'shared'")]).with_own_home();
        if !options.is_empty() {
            project.command(&["up"]).args(options).run().succeeds();
        }
        let (server, nap) = (Server::start(&project, options), marker());
        let naps = || processes_with(&format!("sleep\0{nap}\0")).len();
        let (mut client, placeholder) = (server.client(), project.path().join(".codex"));
        client.run(&format!("setsid sleep {nap} >/dev/null 2>&1 &"));
        client.start(&format!("setsid sleep {nap} & wait"), &workspace_write()).unwrap();
        wait_until("both to run", || naps() == 2);
        assert!(placeholder.exists());

        server.running.signal(Signal::KILL);
        wait_until("the placeholders to go", || {
            !placeholder.exists() && !project.path().join(".git").exists()
        });
        assert_eq!(naps(), 0);
        if !options.is_empty() {
            project.command(&["exec"]).args(options).args(["--", "true"]).run().succeeds();
            project.command(&["down"]).args(options).run().succeeds();
        }
    }
}
