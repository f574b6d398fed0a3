//! `pass_env` and `portable`, which keep a step apart from what would repeat it.

use std::fs;

use super::{STAMP, Site, stamps};
use crate::support::Tester;

#[test]
fn a_step_gets_and_depends_on_only_the_variables_that_it_names() {
    let config = |env: &str| {
        format!(
            "[env]\nBASE = 'base'\nOWN = 'own'\nTOOL_A = '${{BASE}}/a'\n{env}\n\
             [[setup]]\nrun = 'echo $TOOL_A $TOOL_B $MINE $APP > seen; {STAMP} > one'\n\
             pass_env = ['TOOL_*']\nenv = {{ MINE = '${{OWN}}' }}"
        )
    };
    let site = Site::new(&config(""));
    let first = stamps(&site, "one seen");
    site.write("sandtest.toml", &config("APP = 'new' # and a comment"));
    assert_eq!(stamps(&site, "one seen"), first);
    site.write("sandtest.toml", &config("APP = 'new'\nTOOL_B = 'b'"));
    assert_eq!((first[1].as_str(), site.sh("cat seen").trim()), ("base/a own", "base/a b own"));
}

#[test]
fn a_second_checkout_reuses_a_portable_step_only_if_it_has_the_same_files() {
    let config = format!(
        "[[setup]]\nrun = '({STAMP}; pwd -P; cat lock) > one'\nportable = true\n\
         [[setup]]\nrun = 'pwd -P > two'\n[[setup]]\nrun = 'pwd -P > three'\nportable = true"
    );
    for tester in Tester::both() {
        let site = Site::of(tester, &config);
        let first = stamps(site.write("lock", "1\n"), "one");
        assert_eq!(first[1..], ["/workspace", "1"]);

        let other = site.project.beside("other");
        fs::create_dir(&other).unwrap();
        for file in ["sandtest.toml", "lock"] {
            fs::copy(site.path().join(file), other.join(file)).unwrap();
        }
        let folder = other.to_str().unwrap();
        let seen = || site.ok(&["-C", folder, "run", "--", "cat", "one", "two", "three"]);
        assert_eq!(Vec::from_iter(seen().lines()), [&first[0], "/workspace", "1", folder, folder]);
        fs::write(other.join("lock"), "2\n").unwrap();
        assert_eq!(seen().lines().nth(2), Some("2"));
        assert_eq!(stamps(&site, "one"), first);
    }
}

#[test]
fn a_mount_in_the_project_keeps_a_portable_step_at_its_own_path() {
    let site =
        Site::new("sandbox.cache = ['target']\n[[setup]]\nrun = 'pwd -P > target/where'\nportable = true");
    assert_eq!(site.sh("cat target/where").trim(), site.path().to_str().unwrap());
}
