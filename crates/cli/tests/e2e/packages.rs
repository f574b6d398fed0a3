//! Packages from conda-forge, and the settings for reaching it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use crate::support::images::Fixture;
use crate::support::{Project, Run, wait_for};

#[test]
fn a_package_runs_on_the_host_and_in_an_image_and_then_needs_no_channel() {
    let project = Project::new(&[]);
    for image in ["host".to_owned(), Fixture::Python.in_layout(&project)] {
        let mut jq =
            project.command(&["run", "--image", &image, "--package", "jq=1.7", "--", "jq", "--version"]);
        jq.run().succeeds().says("jq-1.7");
        jq.env("SANDTEST_CONDA_MIRROR", "file:///nonexistent").run().succeeds().says("jq-1.7");
    }
}

#[test]
fn a_mirror_is_asked_in_conda_forges_place() {
    let index = r#"{"packages.conda": {"only-here-1.2-0.conda":
        {"name": "only-here", "version": "1.2", "build": "0", "build_number": 0, "subdir": "noarch"}}}"#;
    let project = Project::new(&[("conda-forge/noarch/repodata.json", index)]).with_own_home();
    let server = url::Url::from_directory_path(project.path()).unwrap();
    let with = |name, value: &str| {
        project.command(&["run", "--package", "only-here=2", "--", "true"]).env(name, value).run()
    };
    with("CONDA_CHANNEL_ALIAS", server.as_str()).exits(125).says("its newest versions are 1.2");
    with("SANDTEST_CONDA_MIRROR", &format!("{server}conda-forge"))
        .exits(125)
        .says("its newest versions are 1.2");
    with("SANDTEST_CONDA_MIRROR", "nonsense").exits(125).says("cannot use SANDTEST_CONDA_MIRROR");
}

#[test]
fn downloads_go_through_the_proxy() {
    for (option, value) in [("--package", "jq"), ("--image", "mirror.invalid/app")] {
        let (project, proxy) = (Project::new(&[]).with_own_home(), TcpListener::bind("127.0.0.1:0").unwrap());
        proxy.set_nonblocking(true).unwrap();
        let _run = project
            .command(&["run", option, value, "--", "true"])
            .env("SANDTEST_CONDA_MIRROR", "https://mirror.invalid/conda-forge")
            .env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()))
            .start();
        let (client, _) = wait_for("a call to the proxy", || proxy.accept().ok());
        assert_eq!(
            BufReader::new(client).lines().next().unwrap().unwrap(),
            "CONNECT mirror.invalid:443 HTTP/1.1"
        );
    }
}
