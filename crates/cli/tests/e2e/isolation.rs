//! What of the caller's a sandbox cannot see. Each test plants its own things to look for.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::{Project, Run, Tester, skip};

#[test]
fn the_home_folder_shows_toolchains_and_nothing_else() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[]);
        let home = project.beside("home");
        project.write(home.join(".ssh/key"), "private");
        project.write(home.join("bin/tool"), "#!/bin/sh\necho from the tool");
        fs::set_permissions(home.join("bin/tool"), Permissions::from_mode(0o755)).unwrap();
        let script =
            r#"tool; ls -A "$HOME"; echo changed > "$HOME/bin/tool"; cat "/proc/1/root/$HOME/.ssh/key""#;
        let mut run = project.command(&["run", "--", "sh", "-c", script]);
        let outcome =
            run.env("HOME", &home).env("PATH", format!("{}/bin:/usr/bin:/bin", home.display())).run();
        assert_eq!(outcome.exits(1).says("Permission denied").stdout, "from the tool\nbin\n");
        assert!(project.read(home.join("bin/tool")).contains("from the tool"));
    }
}

#[test]
fn the_callers_variables_and_descriptors_stay_outside() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[("held", "")]);
        let script = r#"exec 7<held; "$SANDTEST" run -- sh -c 'env; cat /proc/1/environ; ls /proc/$$/fd'"#;
        let outcome = project.program("sh").args(["-c", script]).env("PLANTED", "caller's secret").run();
        assert!(outcome.says("TZ=UTC").never_says("caller's secret").stdout.ends_with("\n0\n1\n2\n"));
    }
}

#[test]
fn the_hosts_sockets_are_out_of_reach() {
    const CONNECT: &str = r#"
        use IO::Socket::INET; use IO::Socket::UNIX;
        my ($port, @paths) = @ARGV;
        print IO::Socket::INET->new("127.0.0.1:$port") ? "reached " : "refused ";
        print IO::Socket::UNIX->new($_) ? "reached " : "refused " for @paths;"#;
    for tester in Tester::both() {
        let project = Project::of(tester, &[]);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let paths = [project.beside("home/agent.sock"), project.path().join("app.sock")];
        let _unix = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
        paths.iter().for_each(|path| tester.own(path));
        let port = tcp.local_addr().unwrap().port().to_string();
        let arguments = ["-e", CONNECT, &port, paths[0].to_str().unwrap(), paths[1].to_str().unwrap()];
        project.program("perl").args(arguments).run().prints("reached reached reached ");
        project.command(&["run", "--", "perl"]).args(arguments).run().prints("refused refused refused ");
    }
}

#[test]
fn root_sees_only_the_system_files_that_anyone_may_read() {
    if Tester::Caller.uid() != 0 {
        return skip("only root owns the system's files");
    }
    // The second round has a mount inside /opt, as a container has inside /etc.
    let script = r#"
        mount -t tmpfs planted /opt; cd /opt; mkdir -m 700 closed; mkdir open mounted
        for file in public private closed/file open/public open/private; do echo $file > $file; done
        chmod 640 private open/private; cd "$OLDPWD"
        for round in 1 2; do
            "$SANDTEST" run -- sh -c 'cd /opt; cat private closed/file open/private public open/public; ! touch open/new'
            mount -t tmpfs inner /opt/mounted
        done"#;
    let outcome = Project::new(&[]).program("unshare").args(["--mount", "sh", "-ec", script]).run();
    outcome.prints(&"public\nopen/public\n".repeat(2));
}

#[test]
fn where_memory_cannot_take_the_writes_the_disk_does_and_is_left_clean() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[("folder/old", "")]).with_own_home();
        let mut run =
            project.command(&["run", "--", "sh", "-c", "rm -r folder && mkdir folder && ls -A folder"]);
        run.env("SANDTEST_SCRATCH", "disk").run().prints("");
        assert!(project.path().join("folder/old").exists());
        assert_eq!(fs::read_dir(project.home().join("cache/v1/scratch")).unwrap().count(), 0);
    }
}

#[test]
fn without_the_packet_filter_names_still_reach_the_host_and_addresses_reach_nothing() {
    let script = "print IO::Socket::INET->new($_) ? qq(handed over\n) : qq($!\n) for 'api.example.test:443', '192.0.2.7:443'";
    let project = Project::new(&[]);
    let outcome = project
        .command(&["run", "--", "perl", "-MIO::Socket::INET", "-e", script])
        .env("SANDTEST_INTERCEPT", "ports")
        .run();
    outcome.prints("handed over\nNetwork is unreachable\n").says("warning");
}
