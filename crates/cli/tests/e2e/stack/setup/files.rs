//! `[sandbox.files]`.

use super::{STAMP, Site, changed, stamps};
use crate::support::Tester;

#[test]
fn every_command_sees_the_files_and_the_checkout_stays_as_it_is() {
    let config = "[sandbox.files]\n'.env' = 'A=1'\n'new/deep/a.toml' = { from = 'sample' }\nkept = 'inside'\n\
                  [[setup]]\nrun = 'cat .env new/deep/a.toml > seen'\n\
                  [services.a]\nrun = 'cat kept > /tmp/service; sleep 600'\nready = { run = 'test -s /tmp/service' }";
    for tester in Tester::both() {
        let site = Site::of(tester, config);
        site.write(".env", "REAL=secret").write("sample", "copied").write("kept", "outside");
        assert_eq!(
            site.sh("cat seen /tmp/service; echo more >> .env; cat .env").trim(),
            "A=1copiedinsideA=1more"
        );
        assert_eq!((site.read(".env"), site.read("kept")), ("REAL=secret".into(), "outside".into()));
        assert!(!site.path().join("new").exists());

        site.ok(&["up"]);
        site.write("sample", "edited").ok(&["up"]);
        assert_eq!(site.exec("cat seen new/deep/a.toml").trim(), "A=1editededited");
    }
}

#[test]
fn a_step_runs_again_only_for_the_files_that_it_looked_for() {
    let config = |files: &str| {
        format!(
            "sandbox.files = {{ {files} }}\n[[setup]]\nrun = '{STAMP} > one'\n\
             [[setup]]\nrun = 'cat a; {STAMP} > two'\n[[setup]]\nrun = 'ls dir; {STAMP} > three'"
        )
    };
    let site = Site::new(&config(""));
    let mut last = stamps(&site, "one two three");
    for (files, repeated) in [
        ("b = ''", [false; 3]),
        ("'dir/c' = ''", [false, false, true]),
        ("'dir/c' = 'edited'", [false; 3]),
        ("'dir/c' = '', a = '1'", [false, true, true]),
        ("'dir/c' = '', a = '2'", [false, true, true]),
    ] {
        site.write("sandtest.toml", &config(files));
        let now = stamps(&site, "one two three");
        assert_eq!(changed(&last, &now), repeated, "{files}");
        last = now;
    }
}

#[test]
fn what_would_leak_or_reach_the_checkout_is_refused() {
    let site = Site::new("");
    site.write(".env", "REAL=secret").write("dir/a", "");
    std::os::unix::fs::symlink("/etc", site.path().join("link")).unwrap();
    for (keys, problem) in [
        ("files = { a = { from = '.env' } }", ".env is hidden from the sandbox"),
        ("files = { a = { from = 'link/passwd' } }", "link/passwd is outside the project"),
        ("files = { a = { from = 'missing' } }", "missing does not exist"),
        ("files = { '/etc/a' = '' }", "/etc/a is outside the project"),
        ("files = { 'link/a' = '' }", "lies beneath a link"),
        ("files = { dir = '' }", "dir is a folder"),
        ("files = { a = '', 'a/b' = '' }", "cannot be a file as well as"),
        ("files.config.toml = ''", "put a name with a dot in quotes"),
        ("files = { a = '' }\nwrites = 'shared'", "would have to be created in your checkout"),
    ] {
        site.write("sandtest.toml", &format!("[sandbox]\n{keys}"));
        site.outcome(&["run", "--", "true"]).exits(125).says(problem).says("sandtest.toml:2");
    }
    site.write(
        "sandtest.toml",
        "[sandbox]\nfiles = { 'dir/a' = 'inside', '.env' = 'A=1' }\nwrites = 'shared'",
    );
    assert_eq!(site.sh("cat dir/a .env").trim(), "insideA=1");
    assert_eq!(site.read("dir/a"), "");
}
