//! What only another front end can ask of a long-lived stack. The tests put it in the stored plan.

use std::collections::BTreeMap;
use std::time::Duration;

use sandtest_stack::{ExtraMount, MountSource, Name, Options, Volume};
use sandtest_store::Store;
use serde_json::{Value, json};

use super::{Site, wait_until};

fn resume_with(site: &Site, options: &Options) {
    site.ok(&["up"]);
    site.ok(&["stop"]);
    let file = site.home().join("state/sandboxes").join(site.name().as_str()).join("state.json");
    let mut state: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    state["state"]["plan"]["options"] = json!(options);
    std::fs::write(file, state.to_string()).unwrap();
    site.ok(&["up"]);
}

#[test]
fn a_stack_in_use_is_not_idle_and_max_duration_ends_it_anyway() {
    let (idle, busy) = (Site::new(""), Site::new(""));
    let [short, long] = [3, 6].map(|seconds| Some(Duration::from_secs(seconds)));
    resume_with(&busy, &Options { idle_timeout: short, max_duration: long, ..Options::default() });
    let command = busy.spawn(&["exec", "--", "sleep", "600"]);
    resume_with(&idle, &Options { idle_timeout: short, ..Options::default() });
    command.finish();
    wait_until("both to stop", || idle.status() == "stopped" && busy.status() == "stopped");
    assert_eq!([&idle.listed()[0]["ending"], &busy.listed()[0]["ending"]], ["idle", "max_duration"]);
}

#[test]
fn a_volume_outlives_its_stack_and_cannot_be_removed_before_it() {
    let site = Site::new("");
    let (store, name) = (Store::at(site.home()).unwrap(), Name::new("data").unwrap());
    let volume = Volume::create(&store, &name, BTreeMap::new()).unwrap();
    let mount = |guest: &str, read_only| ExtraMount {
        source: MountSource::Volume(name.clone()),
        guest: guest.into(),
        read_only,
        no_exec: false,
    };
    resume_with(
        &site,
        &Options { mounts: vec![mount("/data", false), mount("/seen", true)], ..Options::default() },
    );
    assert_eq!(
        site.exec("echo kept > /data/a; cat /seen/a; touch /seen/b || echo refused"),
        "kept\nrefused\n"
    );

    site.ok(&["stop"]);
    assert!(volume.clone().remove(&store).unwrap_err().to_string().contains(site.name().as_str()));
    site.ok(&["down"]);
    assert_eq!(std::fs::read_to_string(volume.path().join("a")).unwrap(), "kept\n");
    volume.remove(&store).unwrap();
}
