//! What a pod cannot do is refused by name, before any cluster is asked.

use super::project;
use crate::support::images::{Fixture, Registry};
use crate::support::{Outcome, Project, Run};

fn without_a_cluster(project: &Project, arguments: &[&str]) -> Outcome {
    let mut command = project.command(arguments);
    command.env("KUBECONFIG", project.beside("none")).env_remove("KUBERNETES_SERVICE_HOST").run()
}

#[test]
#[ignore = "tier: kubernetes"]
fn keys_that_a_pod_cannot_honour() {
    for (image, rest, complaint) in [
        ("host", "", "a pod cannot run `image = \"host\"`"),
        ("./rootfs", "", "a node pulls its images"),
        ("a", "writes = 'shared'", "a pod cannot have `writes = \"shared\"`"),
        ("a", "mounts = ['.:/data']", "a pod cannot write to the host through /data"),
        ("a", "[rabbitmq]", "a pod cannot run `[rabbitmq]`"),
        ("a", "[network]\nallow = ['192.0.2.7:443']", "a pod cannot reach the literal address 192.0.2.7:443"),
        ("a", "[secrets.KEY]\nhosts = ['192.0.2.7']", "a pod cannot reach the literal address 192.0.2.7"),
        (
            "a",
            "[services.web]\nrun = 'x'\nport = 80",
            "a pod cannot both serve port 80 and catch outgoing calls",
        ),
    ] {
        let project = project(image, rest, &[]);
        without_a_cluster(&project, &["check"]).exits(2).says(complaint).says("sandtest.toml:");
        without_a_cluster(&project, &["run", "--", "true"]).exits(125).says(complaint);
    }
    let doctor = without_a_cluster(&Project::new(&[]), &["doctor", "--backend=kubernetes"]);
    doctor.exits(1).says("image: a pod cannot run `host`");
}

#[test]
#[ignore = "tier: kubernetes"]
fn set_up_outside_the_project_and_home_and_stubs_that_no_call_could_reach() {
    let registry = Registry::start();
    let image = registry.add("python", Fixture::Python);
    let stubs =
        |url: &str| format!("stubs: [{{ name: s, request: 'GET {url}', respond: {{ status: 200 }} }}]");
    let with_stubs = "[network]\nstubs = 'stubs.yaml'";
    for (rest, url, complaint) in [
        (
            "[[setup]]\nrun = 'touch here ~/there /usr/local/bin/tool'",
            "",
            "cannot take what set-up wrote to /usr/local/bin/tool",
        ),
        (with_stubs, "http://192.0.2.7/", "a pod cannot catch calls to the literal address 192.0.2.7"),
        (with_stubs, "https://api.example.test:8443/", "add `ports = [8443]` under [kubernetes]"),
        ("[[setup]]\nrun = 'touch here ~/there'", "", "cannot find a Kubernetes cluster"),
    ] {
        let project = project(&image, rest, &[("stubs.yaml", &stubs(url))]);
        without_a_cluster(&project, &["run", "--", "true"]).exits(125).says(complaint);
    }
    without_a_cluster(&project(&image, "", &[]), &["doctor"])
        .exits(1)
        .says("pod: cannot find a Kubernetes cluster");
}
