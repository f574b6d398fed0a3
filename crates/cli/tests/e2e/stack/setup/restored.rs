//! A store that has been through plain `tar`, as a CI cache has.

use super::{STAMP, Site, Tester};
use crate::support::Run;

/// Archives and restores the store, without what the `tar` options in `loss` leave out.
fn restore(site: &Site, loss: &str) {
    let script = format!(
        "cd \"$0\"; tar -cf ../store.tar {loss} cache; chmod -R u+rwX cache; rm -r cache
         umask 077; tar -xf ../store.tar --no-same-permissions"
    );
    site.project.program("sh").args(["-ec", &script]).arg(site.home()).run().succeeds();
}

#[test]
fn a_restored_layer_is_repaired_and_an_incomplete_one_is_built_again() {
    let config = format!(
        "[[setup]]\nrun = 'rm -r gen gone; mkdir gen; echo new > gen/new; chmod 555 gen; {STAMP} > stamp'"
    );
    let look = "ls . gen; stat -c '%a %y' gen gen/new";
    for tester in Tester::both() {
        let site = Site::of(tester, &config);
        site.write("gen/old", "").write("gone", "");
        let (files, stamp) = (site.sh(look), site.sh("cat stamp"));
        assert!(files.starts_with(".:\ngen\nsandtest.toml\nstamp\n\ngen:\nnew\n555 "), "{files}");

        restore(&site, "--exclude=gone");
        assert_eq!((site.sh(look), site.sh("cat stamp")), (files, stamp.clone()));

        restore(&site, "--exclude=new");
        assert_eq!(site.sh("cat gen/*"), "new\n");
        assert_ne!(site.sh("cat stamp"), stamp);
    }
}
