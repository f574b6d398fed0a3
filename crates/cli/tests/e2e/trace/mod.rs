//! The SQL and the rows in a trace, and `expect.queries`, on `examples/notes` with its real driver.

mod causes;
mod counts;
mod rows;

use serde_json::{Value, json};

use crate::support::{Outcome, Project, Tester};

/// The example, without the package that takes longest to install, and without log lines that race Postgres's.
fn notes(tester: Tester) -> Project {
    let project = Project::example(tester, "notes");
    project.edit("requirements.txt", "openai==", "# ");
    project.edit("sandtest.toml", "--port 8080", "--port 8080 --no-access-log");
    project
}

/// The example, with a route that runs the SQL that it is sent.
fn puppet(tester: Tester) -> Project {
    let project = notes(tester);
    project.write("app/puppet.py", include_str!("puppet.py"));
    append(&project, "app/main.py", "from app import puppet\napp.include_router(puppet.router)\n");
    project
}

fn append(project: &Project, file: &str, text: &str) {
    project.write(file, project.read(file) + text);
}

/// A step that has the app carry out `orders`.
fn step(orders: Value, expect: Value) -> Value {
    json!({ "request": "POST /do", "json": orders, "expect": expect })
}

/// Writes a test for each list of steps to `t.yaml`, and returns the arguments that run them in order.
fn tests(project: &Project, tests: impl IntoIterator<Item = Value>) -> [&'static str; 4] {
    let test = |(number, steps): (usize, Value)| json!({ "name": format!("test {number}"), "steps": steps });
    let tests: Vec<_> = tests.into_iter().enumerate().map(test).collect();
    project.write("t.yaml", format!("{:#}", json!({ "tests": tests })));
    ["test", "t.yaml", "--json", "--reset=database"]
}

/// The `test_finished` events.
fn results(outcome: &Outcome) -> Vec<Value> {
    let events = outcome.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["type"] == "test_finished").collect()
}
