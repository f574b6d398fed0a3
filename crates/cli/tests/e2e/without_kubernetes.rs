//! The binary that `--no-default-features` builds.

use crate::support::Project;

#[test]
fn a_pod_is_refused_before_any_advice_about_its_image() {
    let project = Project::new(&[("sandtest.toml", "[sandbox]\nbackend = \"kubernetes\"\n")]).with_own_home();
    for (arguments, code) in
        [(&["run", "--", "true"][..], 125), (&["up"], 3), (&["doctor"], 1), (&["prune"], 3)]
    {
        project.sandtest(arguments).exits(code).says("has no `kubernetes` feature: choose another backend");
    }
}
