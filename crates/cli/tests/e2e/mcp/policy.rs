//! An agent cannot widen its own access, by a call or by editing the project.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::client::{Client, mentions};
use crate::support::Project;

const PRIVATE: &str = "KEY=for-the-owner-alone";
const TRIVIAL: &str = "tests: [{name: t, steps: [{run: 'true'}]}]";

/// A project with `../private/file` beside it, and `link` leading there.
fn beside_a_secret() -> Project {
    let home = Project::new(&[("sandtest.toml", "")]).with_own_home();
    fs::create_dir(home.beside("private")).unwrap();
    fs::write(home.beside("private/file"), PRIVATE).unwrap();
    symlink(home.beside("private"), home.path().join("link")).unwrap();
    home
}

#[test]
fn the_configuration_reaches_no_further_than_the_owner_allows() {
    let home = beside_a_secret();
    home.write("stubs.yaml", "- {name: s, respond: {file: '${WHERE}'}}");
    let mut client = Client::with(&home, &[("SANDTEST_MCP_SECRETS", "KEY@good.test"), ("KEY", "real")]);
    let paths = "SANDTEST_MCP_HOST_PATHS=";
    for (config, remedy) in [
        ("[sandbox]\nroot = '../private'", paths),
        ("[sandbox]\nmounts = ['link:/mnt:ro']", paths),
        ("[sandbox]\nimage = '../private'", paths),
        ("[services.a]\nrun = 'env'\nenv_file = 'link/file'", paths),
        ("[network]\nstubs = 'link/file'", paths),
        ("[env]\nWHERE = 'link/file'\n[network]\nstubs = 'stubs.yaml'", paths),
        ("[env]\nA = '${host:KEY}'", "add KEY to SANDTEST_MCP_HOST_VARIABLES"),
        ("[[setup]]\nrun = 'env'\nenv = {A = '${host:KEY:-x}'}", "SANDTEST_MCP_HOST_VARIABLES"),
        ("[services.a]\nrun = 'env'\nenv = {A = '${host:KEY}'}", "SANDTEST_MCP_HOST_VARIABLES"),
        ("[postgres]\nseed = [{run = 'env', env = {A = '${host:KEY}'}}]", "SANDTEST_MCP_HOST_VARIABLES"),
        (
            "[secrets]\nKEY = {hosts = ['good.test', 'other.test']}",
            "add KEY@other.test to SANDTEST_MCP_SECRETS",
        ),
        ("[network]\nallow = ['host.sandtest.internal:5999']", "add 5999 to SANDTEST_MCP_HOST_PORTS"),
        ("[network]\npublish = ['8080']", "add 0 to SANDTEST_MCP_HOST_PORTS"),
    ] {
        home.write("sandtest.toml", config);
        client.refused("stack_up", json!({}), remedy);
        client.refused("stack_test", json!({ "yaml": TRIVIAL }), remedy);
    }
    fs::remove_file(home.path().join("sandtest.toml")).unwrap();
    symlink("link/file", home.path().join("sandtest.toml")).unwrap();
    assert!(!client.refused("stack_up", json!({}), paths).to_string().contains(PRIVATE));
    client.refused("stack_up", json!({ "dir": "link" }), paths);
}

#[test]
fn what_the_owner_allows_works() {
    let home = beside_a_secret();
    let config = "[sandbox]\nmounts = ['link:/mnt:ro']\n[env]\nA = '${host:PLAIN}'\n\
        [secrets]\nKEY = {hosts = ['good.test']}\n[network]\npublish = ['8080']";
    home.write("sandtest.toml", config);
    let settings = [
        ("MICROSANDBOX_MCP_HOST_PATHS", "/nowhere"),
        ("SANDTEST_MCP_HOST_PATHS", ".:../private"),
        ("SANDTEST_MCP_HOST_VARIABLES", "OTHER,PLAIN"),
        ("SANDTEST_MCP_SECRETS", "KEY@good.test"),
        ("SANDTEST_MCP_HOST_PORTS", "0"),
        ("PLAIN", "plain"),
        ("KEY", "real"),
    ];
    let mut client = Client::with(&home, &settings);
    assert_eq!(client.ok("stack_up", json!({ "name": "wide" }))["published"][0]["port"], 8080);
    assert_eq!(
        client.sh("wide", r#"test "${KEY:-real}" != real && echo $A $(cat /mnt/file)"#),
        format!("plain {PRIVATE}\n")
    );
    let secrets = json!([{ "envVar": "KEY", "allowedHost": "good.test" }]);
    let run = json!({ "command": r#"test "${KEY:-real}" != real"#, "secrets": secrets });
    assert_eq!(client.ok("sandbox_run", run.clone())["success"], true);

    // A server with less cannot borrow that sandbox.
    let mut narrow = Client::new(&home);
    narrow.refused("sandbox_shell", json!({ "name": "wide", "command": "cat /mnt/file" }), "allowlist");
    narrow.refused("sandbox_run", run, "SANDTEST_MCP_SECRETS");

    let bind = json!({ "command": "cat /m/file", "volumes": [{ "hostPath": "link", "guestPath": "/m" }] });
    let mut free = Client::with(&home, &[("MICROSANDBOX_MCP_HOST_PATH_POLICY", "unrestricted")]);
    assert_eq!(free.ok("sandbox_run", bind)["stdout"], PRIVATE);
}

#[test]
fn tests_stubs_and_copies_read_no_file_outside_the_allowlist() {
    let home = beside_a_secret();
    let mut client = Client::new(&home);
    client.ok("stack_up", json!({ "name": "box" }));
    symlink(home.beside("private/new"), home.path().join("dangling")).unwrap();
    let upload = "tests: [{name: t, steps: [{request: 'PUT http://localhost:1/', file: link/file}]}]";
    let ports = json!({ "ports": [{ "hostPort": 5999, "guestPort": 80 }] });
    for (tool, arguments, words) in [
        ("stack_test", json!({ "filters": ["link/file"] }), "allowlist"),
        ("stack_test", json!({ "yaml": upload }), "allowlist"),
        (
            "stack_stubs",
            json!({ "name": "box", "yaml": "- {name: s, respond: {file: link/file}}" }),
            "allowlist",
        ),
        (
            "sandbox_fs_copy_from_host",
            json!({ "name": "box", "hostPath": "link/file", "guestPath": "/tmp/f" }),
            "allowlist",
        ),
        (
            "sandbox_fs_copy_to_host",
            json!({ "name": "box", "hostPath": "dangling", "guestPath": "/etc/passwd" }),
            "cannot find",
        ),
        ("sandbox_create", json!({ "name": "b", "image": "./link" }), "allowlist"),
        ("sandbox_create", json!({ "name": "b", "rootfs": { "kind": "bind", "path": "link" } }), "allowlist"),
        (
            "sandbox_create",
            json!({ "name": "b", "patches": [{ "kind": "copyDir", "hostPath": "link", "path": "/m" }] }),
            "allowlist",
        ),
        ("sandbox_create", json!({ "name": "b", "network": ports }), "SANDTEST_MCP_HOST_PORTS"),
        ("image_inspect", json!({ "reference": "oci:link" }), "allowlist"),
    ] {
        assert!(!client.refused(tool, arguments, words).to_string().contains(PRIVATE));
    }
    assert!(!home.beside("private/new").exists());

    // A mount that has become a link is judged again.
    home.write("shared/file", "");
    let volumes = json!([{ "hostPath": "shared", "guestPath": "/m" }]);
    client.ok("sandbox_create", json!({ "name": "later", "volumes": volumes }));
    client.ok("sandbox_stop", json!({ "name": "later" }));
    fs::remove_dir_all(home.path().join("shared")).unwrap();
    symlink("link", home.path().join("shared")).unwrap();
    client.refused("sandbox_start", json!({ "name": "later" }), "allowlist");
}

#[test]
fn a_server_that_was_started_in_the_home_folder_allows_nothing() {
    let home = Project::new(&[]).with_own_home();
    let mut client = Client::with(&home, &[("HOME", home.path().to_str().unwrap())]);
    assert_eq!(client.ok("runtime_check", json!({}))["hostPaths"], json!([]));
}

/// The private network is an address on the loopback of a namespace that has nothing else.
#[test]
fn set_up_reaches_the_private_network_only_with_permission() {
    const NEIGHBOUR: &str = "import fcntl, os, socket, struct, sys\n\
        address = struct.pack('16sH2x4s16x', b'lo:1', socket.AF_INET, socket.inet_aton('10.1.2.3'))\n\
        fcntl.ioctl(socket.socket(), 0x8916, address)\n\
        server = socket.create_server(('10.1.2.3', 8000))\n\
        import subprocess, threading\n\
        def greet():\n    while peer := server.accept()[0]: peer.recv(1) and peer.sendall(b'neighbour\\n')\n\
        threading.Thread(target=greet, daemon=True).start()\n\
        subprocess.run([os.environ['SANDTEST'], 'mcp'])";
    if rustix::process::geteuid().as_raw() != 0 {
        return crate::support::skip("adding an address needs root");
    }
    let setup = "[[setup]]\nrun = ['bash', '-c', 'exec 3<>/dev/tcp/10.1.2.3/8000; echo >&3; head -1 <&3 | grep neighbour']";
    let home = Project::new(&[("sandtest.toml", setup)]).with_own_home();
    for (allowed, works) in [("0", false), ("1", true)] {
        let mut server = home.offline("python3");
        let mut client =
            Client::of(server.args(["-c", NEIGHBOUR]).env("SANDTEST_MCP_PRIVATE_NETWORK", allowed));
        let envelope = client.call("stack_test", json!({ "yaml": TRIVIAL }));
        assert_eq!(envelope["ok"], works, "{envelope:#}");
        mentions(&envelope, if works { "passed" } else { "set SANDTEST_MCP_PRIVATE_NETWORK=1" });
        client.hang_up();
    }
}
