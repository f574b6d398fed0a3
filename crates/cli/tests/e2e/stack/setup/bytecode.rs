//! Python never runs old code, by whichever path it reaches a file.

use super::Site;
use crate::support::Run;

/// Writes a version of a module with the same size and time as every other.
fn write_version(site: &Site, file: &str, version: u8) {
    site.write(file, &format!("print({version})"));
    site.project.program("touch").args(["-d", "2001-01-01", file]).run().succeeds();
}

#[test]
fn an_edit_is_seen_through_links_and_in_set_ups_copies() {
    let site = Site::new("[[setup]]\nrun = 'cp -R src $HOME/copy; touch -d 2002-02-02 $HOME/copy/app.py'");
    std::os::unix::fs::symlink("src", site.path().join("link")).unwrap();
    let import =
        "for path in /workspace/src link $HOME/copy; do PYTHONPATH=$path python3 -Sc 'import app'; done";
    for version in [1, 2, 1] {
        write_version(&site, "src/app.py", version);
        assert_eq!(site.sh(import), format!("{version}\n").repeat(3));
    }
}

#[test]
fn a_link_that_is_turned_to_another_folder_is_followed() {
    let site = Site::new("[env]\nPYTHONPATH = 'current'");
    write_version(&site, "v1/app.py", 1);
    write_version(&site, "v2/app.py", 2);
    for version in [1, 2] {
        site.project.program("ln").args(["-sfn", &format!("v{version}"), "current"]).run().succeeds();
        assert_eq!(site.sh("python3 -Sc 'import app'"), format!("{version}\n"));
    }
}
