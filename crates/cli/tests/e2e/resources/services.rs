//! Services with an image of their own, the names that lead to them, and the variables of packages.

use super::{project, run_steps};
use crate::support::images::Fixture;
use crate::support::{Project, Tester};

#[test]
fn an_image_whose_entry_script_gives_up_root_runs_beside_the_host_and_is_reached_by_name() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[("page", "of the project")]);
        let image = Fixture::Database.in_layout(&project);
        let config = format!(
            "tests.snapshot = true
             [postgres]
             [services]
             db = {{ image = '{image}', port = 8000, hosts = ['*.shop.test'], env.GREETING = 'from ${{PGUSER}}' }}
             other = {{ image = '{image}', port = 8001, args = ['python3', '-m', 'http.server', '8001'], user = '42' }}
             own = {{ image = '{image}', port = 8002, run = 'sleep 1; python3 -m http.server 8002' }}"
        );
        project.write("sandtest.toml", config);
        let steps = r#"[
            { request: "GET http://db/starts", expect: { body: "python-user from postgres\n" } },
            { request: "GET http://a.shop.test/starts" },
            { request: "GET http://other:8001/starts", expect: { body: "_apt \n" } },
            { request: "GET http://own/page", expect: { body: of the project } },
            { run: "curl -sf http://b.shop.test:8000/starts && psql -h postgres -c ''" }]"#;
        project.write(
            "tests/a.sandtest.yaml",
            format!("tests: [{{ name: a, steps: {steps} }}, {{ name: b, steps: {steps} }}]"),
        );
        project.sandtest(&["test", "--jobs=1"]).succeeds().says("2 passed").never_says("each stack anew");
    }
}

#[test]
fn a_service_keeps_the_files_of_its_image_over_a_restart_and_a_stop() {
    let project = Project::new(&[]);
    let image = Fixture::Database.in_layout(&project);
    project.write("sandtest.toml", format!("services.db = {{ image = '{image}', port = 8000 }}"));
    for command in ["up", "restart", "stop", "up"] {
        project.sandtest(&[command]).succeeds();
    }
    project.sandtest(&["request", "GET", "/starts"]).succeeds().prints(&"python-user \n".repeat(3));
}

#[test]
fn what_an_image_cannot_give_is_refused_at_its_line() {
    let project = Project::new(&[]);
    let image = Fixture::Python.in_layout(&project);
    for (keys, problem) in [
        ("", "the image has no ENTRYPOINT and no CMD"),
        ("args = ['true']\nuser = 'nobody-at-all'", "nobody-at-all"),
        ("[sandbox]\nbackend = 'kubernetes'", "a pod cannot run a service in an image of its own"),
    ] {
        project.write("sandtest.toml", format!("[services.db]\nimage = '{image}'\n{keys}"));
        project.sandtest(&["run", "--", "true"]).exits(125).says(problem).says("--> sandtest.toml:");
    }
}

#[test]
fn a_package_gets_the_variables_of_its_activation_scripts() {
    let project = project("sandbox.packages = ['libxml2=2.13']", &[]);
    let step = r#"run: 'echo "$XML_CATALOG_FILES $(printenv CONDA_PREFIX || echo none)"', expect: { stdout: { $regex: "etc/xml/catalog.* none" } }"#;
    run_steps(&project, step).succeeds();
}
