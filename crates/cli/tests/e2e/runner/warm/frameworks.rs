//! Real frameworks behave the same with `preload`.

use super::Warmed;
use crate::support::{Project, Tester, repository};

#[test]
#[ignore = "tier: runtimes"]
fn fastapi_django_with_gunicorn_flask_and_celery() {
    let project =
        Warmed(Project::copy(Tester::Caller, &repository().join("crates/cli/tests/fixtures/frameworks")));
    // The first start is a normal one. The next two find that Django and Celery patch other libraries as they start.
    for _ in 0..3 {
        project.sandtest(&["test", "--warm", "each app"]).succeeds();
    }
    project.sandtest(&["test", "--warm"]).succeeds().says("2 passed");

    project.edit("shared.py", "RATE = 2", "RATE = 3");
    project.write(
        "tests/apps.sandtest.yaml",
        project.read("tests/apps.sandtest.yaml").replace("price: 6", "price: 9"),
    );
    project.sandtest(&["test", "--warm"]).succeeds().says("2 passed");
}
