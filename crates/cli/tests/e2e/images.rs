//! What runs inside an image.

use std::fs;

use crate::support::images::{Fixture, Registry};
use crate::support::{Project, Run, Tester};

/// A project of `tester`'s in `fixture`, with `config` as the rest of its `sandtest.toml`.
fn project_in(fixture: Fixture, tester: Tester, config: &str) -> Project {
    let project = Project::of(tester, &[]);
    project.write("sandtest.toml", format!("[sandbox]\nimage = {:?}\n{config}", fixture.in_layout(&project)));
    project
}

#[test]
fn the_images_files_variables_user_and_folder_hold() {
    for tester in Tester::both() {
        let project = project_in(Fixture::PythonUser, tester, "");
        project
            .shell(r#"id -un; id -u; echo "$HOME, $FIXTURE"; command -v python3; ls /usr/bin/git 2>/dev/null; pwd"#)
            .prints(&format!(
                "python-user\n1000\n/home/python-user, from the image\n/usr/local/bin/python3\n{}\n",
                project.path().display()
            ));
        project.sandtest(&["run", "--env", "FIXTURE=mine", "--", "printenv", "FIXTURE"]).prints("mine\n");
        let image = Fixture::PythonUser.in_layout(&project);
        project
            .sandtest(&["run", "--bare", "--image", &image, "--", "pwd"])
            .prints("/home/python-user/work\n");
    }
}

#[test]
fn writes_to_the_image_end_with_the_sandbox() {
    let project = project_in(Fixture::Python, Tester::Ordinary, "");
    project.shell("id -u; rm -r /usr/share /usr/bin/curl && echo new > /etc/debian_version").prints("0\n");
    project.shell("test -d /usr/share -a -x /usr/bin/curl && ! grep new /etc/debian_version").succeeds();
}

#[test]
fn a_plain_folder_is_an_image_and_stays_as_it_is() {
    let project = Project::new(&[]);
    let root = project.beside("root");
    let copy = "cp -a /bin /lib* /etc /out && mkdir /out/usr && cp -a /usr/bin /usr/lib* /out/usr";
    fs::create_dir(&root).unwrap();
    let (image, mount) = (Fixture::Python.in_layout(&project), format!("{}:/out", root.display()));
    project.sandtest(&["run", "--image", &image, "--mount", &mount, "--", "sh", "-c", copy]).succeeds();
    fs::write(root.join("motd"), "hello\n").unwrap();

    project
        .sandtest(&["run", "--image", "../root", "--", "sh", "-c", "cat /motd && rm /motd"])
        .prints("hello\n");
    assert!(root.join("motd").exists() && !root.join("proc").exists());
    project
        .sandtest(&["run", "--image", "../missing", "--", "true"])
        .exits(125)
        .says("missing cannot be opened");
}

#[test]
fn postgres_and_tests_need_no_libc_or_shell() {
    const TESTS: &str = "
tests:
  - name: works
    steps:
      - sql: select n from numbers
        expect: {rows: [{n: 7}]}
      - run: [/bin/cat, migration.sql]
        expect: {stdout: {$contains: create table}}
";
    for tester in Tester::both() {
        let project = project_in(Fixture::NoLibc, tester, "[postgres]\nmigrations = 'migration.sql'");
        project.write("migration.sql", "create table numbers as select 7 as n;");
        project.write("tests/a.sandtest.yaml", TESTS);
        project.sandtest(&["test"]).succeeds().says("1 passed, 0 failed");
        project.shell("true").exits(127);
    }
}

#[test]
fn apt_installs_a_package_that_changes_owners() {
    // apt drops to `_apt` to fetch, dpkg gives the file its group, and the script changes its owner.
    const BUILD_AND_INSTALL: &str = r#"
        set -e
        mkdir -p /tmp/deb/DEBIAN /tmp/deb/usr/bin /repo && cd /tmp
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n' > deb/DEBIAN/control
        printf '#!/bin/sh\nset -e\nchown python-user:staff /usr/bin/greet\n' > deb/DEBIAN/postinst
        printf '#!/bin/sh\necho hello\n' > deb/usr/bin/greet
        chmod 755 deb/DEBIAN/postinst deb/usr/bin/greet
        tar -C deb/DEBIAN -czf control.tar.gz . && tar -C deb --group staff:50 -czf data.tar.gz ./usr
        echo 2.0 > debian-binary
        { echo '!<arch>'; for part in debian-binary control.tar.gz data.tar.gz; do
            size=$(wc -c < $part)
            printf '%-16s%-12s%-6s%-6s%-8s%-10s`\n' $part 0 0 0 644 $size; cat $part; [ $((size % 2)) = 0 ] || echo
        done; } > /repo/greet.deb
        cd /repo
        { cat /tmp/deb/DEBIAN/control; echo "Filename: ./greet.deb"; echo "Size: $(wc -c < greet.deb)"
          echo "SHA256: $(sha256sum < greet.deb | cut -c -64)"; } > Packages
        echo 'deb [trusted=yes] copy:/repo ./' > /etc/apt/sources.list
        apt-get update && apt-get install -y greet"#;
    for tester in Tester::both() {
        let project = project_in(Fixture::Python, tester, "[[setup]]\nrun = 'sh install.sh'");
        project.write("install.sh", BUILD_AND_INSTALL);
        project.shell("greet; dpkg-query -Wf '${Status}' greet").prints("hello\ninstall ok installed");
    }
}

#[test]
fn the_notes_example_passes_in_a_pulled_image_after_pip_install() {
    let registry = Registry::start();
    registry.add("library/fixture", Fixture::PythonUser);
    for tester in Tester::both() {
        let project = Project::example(tester, "notes");
        // The image's own Python and pip take the place of conda-forge's Python and uv.
        let mut config: toml::Table = project.read("sandtest.toml").parse().unwrap();
        config["sandbox"].as_table_mut().unwrap().remove("packages").unwrap();
        config["setup"][0]["run"] = "pip install -r requirements.txt".into();
        let api = &mut config["services"]["api"]["run"];
        *api = api.as_str().unwrap().strip_prefix(".venv/bin/").unwrap().into();
        project.write("sandtest.toml", config.to_string());

        let image = format!("fixture@{}", Fixture::PythonUser.digest());
        let mut test = project.command(&["test", "--reset=database", "--image", &image]);
        test.env("SANDTEST_REGISTRY_MIRROR", registry.host()).run().succeeds().says(" passed, 0 failed");
    }
}

#[test]
fn a_mirror_may_keep_docker_hub_under_a_prefix() {
    let (registry, project) = (Registry::start(), Project::new(&[]));
    registry.add("proxy/hub/library/prefixed", Fixture::Python);
    let through = |mirror: String| {
        let mut run = project.command(&["run", "--no-cache", "--image", "prefixed", "--", "echo", "pulled"]);
        run.env("SANDTEST_REGISTRY_MIRROR", mirror).run()
    };
    through(format!("{}/proxy/hub", registry.host())).prints("pulled\n");
    through(format!("http://{}", registry.host())).exits(125).says("must be host[:port][/prefix]");
}
