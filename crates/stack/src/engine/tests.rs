//! Resets and staleness, with fake resources and fake services.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandtest_resource::trace::Mark;
use sandtest_resource::{self as resource, Commands, Ended, NoCommands, QuickReset, Resource, Sources};
use sandtest_sandbox::Exit;
use sandtest_spec::Config;
use sandtest_store::Key;

use super::reset::App;
use super::resources::Resources;
use crate::staleness::{Fingerprint, Staleness};
use crate::{Change, Code, Error, Plan, Reset, ResetOutcome, Result};

/// The calls that the fakes have had, in order.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    fn note(&self, who: &str, what: &str, snapshot: Option<&str>) {
        self.0
            .lock()
            .push(format!("{who}.{what}{}", snapshot.map(|name| format!("({name})")).unwrap_or_default()));
    }
}

#[derive(Default)]
struct Fake {
    name: &'static str,
    calls: Calls,
    needs_restore: bool,
    has_ended: bool,
    is_restoring: bool,
    snapshots: Vec<String>,
    /// The text of its migrations and its seed, as they were at the start and as they are now.
    sources: Option<[[&'static str; 2]; 2]>,
}

fn fake(name: &'static str) -> Fake {
    Fake { name, ..Fake::default() }
}

fn sources([migrations, seed]: [&str; 2]) -> Sources {
    Sources { migrations: Key::builder(migrations).finish(), seed: Key::builder(seed).finish() }
}

#[async_trait]
impl Resource for Fake {
    fn name(&self) -> &'static str {
        self.name
    }

    fn ended(&self) -> Option<Ended> {
        self.has_ended.then(|| Ended { exit: Exit::Code(1), tail: Vec::new() })
    }

    async fn catch_up(&self) -> resource::Result<Option<Mark>> {
        Ok(None)
    }

    async fn take_baseline(&mut self) -> resource::Result<()> {
        self.calls.note(self.name, "baseline", None);
        self.is_restoring = false;
        Ok(())
    }

    async fn reset(&mut self, snapshot: Option<&str>, _: bool) -> resource::Result<QuickReset> {
        self.calls.note(self.name, "reset", snapshot);
        Ok(if self.needs_restore {
            QuickReset::NeedsRestore(format!("{} says so", self.name))
        } else {
            QuickReset::Done
        })
    }

    async fn restore(&mut self, snapshot: Option<&str>) -> resource::Result<Option<Ended>> {
        self.calls.note(self.name, "restore", snapshot);
        let ended = self.ended();
        (self.needs_restore, self.has_ended, self.is_restoring) = (false, false, true);
        Ok(ended)
    }

    fn can_roll_back(&self) -> bool {
        self.is_restoring
    }

    async fn roll_back(&mut self) -> resource::Result<()> {
        self.calls.note(self.name, "roll_back", None);
        self.is_restoring = false;
        Ok(())
    }

    async fn snapshot(&mut self, name: &str) -> resource::Result<()> {
        self.snapshots.push(name.into());
        Ok(())
    }

    fn snapshots(&self) -> Vec<String> {
        self.snapshots.clone()
    }

    async fn is_busy(&self) -> resource::Result<bool> {
        Ok(false)
    }

    fn sources(&self) -> resource::Result<Option<Sources>> {
        Ok(self.sources.map(|[then, _]| sources(then)))
    }

    async fn sources_on_disk(&self, _: &dyn Commands) -> resource::Result<Option<Sources>> {
        Ok(self.sources.map(|[_, now]| sources(now)))
    }

    async fn stop(self: Box<Self>) -> resource::Result<()> {
        Ok(())
    }
}

/// One service, `api`.
#[derive(Default)]
struct FakeApp {
    calls: Calls,
    is_down: bool,
    seed_fails: bool,
}

#[async_trait]
impl App for FakeApp {
    fn has_exits(&self) -> bool {
        self.is_down
    }

    async fn stop(&mut self) -> Result<()> {
        self.calls.note("api", "stop", None);
        self.is_down = true;
        Ok(())
    }

    async fn start(&mut self) -> Result<Vec<String>> {
        if !std::mem::take(&mut self.is_down) {
            return Ok(Vec::new());
        }
        self.calls.note("api", "start", None);
        Ok(vec!["api".into()])
    }

    async fn seed(&mut self, resource: &mut dyn Resource) -> Result<()> {
        self.calls.note(resource.name(), "seed", None);
        if self.seed_fails { Err(Error::Ended) } else { Ok(()) }
    }

    fn log(&self, _: &str) {}
}

struct FakeStack {
    resources: Resources,
    app: FakeApp,
}

impl FakeStack {
    fn new(fakes: impl IntoIterator<Item = Fake>) -> Self {
        let app = FakeApp::default();
        let list =
            fakes.into_iter().map(|fake| Box::new(Fake { calls: app.calls.clone(), ..fake }) as _).collect();
        Self { resources: Resources { list, ..Resources::default() }, app }
    }

    async fn reset(&mut self, reset: Reset) -> (Result<ResetOutcome>, String) {
        let outcome = self.resources.reset(&mut self.app, &reset).await;
        (outcome, std::mem::take(&mut *self.app.calls.0.lock()).join(" "))
    }
}

fn to(snapshot: &str) -> Reset {
    Reset { snapshot: Some(snapshot.into()), ..Reset::default() }
}

#[tokio::test]
async fn the_quick_way_leaves_the_services_running() {
    let (outcome, calls) = FakeStack::new([fake("a"), fake("b")]).reset(Reset::default()).await;
    assert_eq!((outcome.unwrap().full_restore, &*calls), (None, "a.reset b.reset"));
}

#[tokio::test]
async fn one_resource_that_needs_a_restore_has_all_restored_in_the_order_of_a_start() {
    let mut stack = FakeStack::new([fake("a"), Fake { needs_restore: true, ..fake("b") }]);
    let (outcome, calls) = stack.reset(Reset::default()).await;
    assert_eq!(
        calls,
        "a.reset b.reset api.stop a.restore b.restore api.start a.seed b.seed a.baseline b.baseline"
    );
    let ResetOutcome { full_restore, restarted, .. } = outcome.unwrap();
    assert_eq!((full_restore.unwrap(), restarted), ("b says so".into(), vec!["api".into()]));
}

#[tokio::test]
async fn what_a_restarted_service_writes_is_reset_too() {
    let mut stack = FakeStack::new([fake("a")]);
    stack.app.is_down = true;
    assert_eq!(stack.reset(Reset::default()).await.1, "a.reset api.start a.reset");
}

#[tokio::test]
async fn data_is_kept_on_request_unless_its_server_has_ended() {
    let keep = || Reset { keep_data: true, ..Reset::default() };
    assert_eq!(FakeStack::new([fake("a")]).reset(keep()).await.1, "");
    let (outcome, calls) = FakeStack::new([Fake { has_ended: true, ..fake("a") }]).reset(keep()).await;
    assert_eq!(calls, "api.stop a.restore api.start a.seed a.baseline");
    assert_eq!(outcome.unwrap().exits[0].headline(), "service `a` exited with code 1");
}

#[tokio::test]
async fn a_failed_restore_is_rolled_back_and_the_next_reset_is_a_restore_too() {
    let mut stack = FakeStack::new([Fake { needs_restore: true, ..fake("a") }, fake("b")]);
    stack.app.seed_fails = true;
    let (outcome, calls) = stack.reset(Reset::default()).await;
    assert!(matches!(outcome, Err(Error::Ended)));
    assert!(calls.ends_with("a.seed api.stop a.roll_back b.roll_back api.start"), "{calls}");

    stack.app.seed_fails = false;
    assert_eq!(
        stack.reset(Reset::default()).await.0.unwrap().full_restore.unwrap(),
        "an earlier restore did not finish"
    );
    assert_eq!(stack.reset(Reset::default()).await.1, "a.reset b.reset");
}

#[tokio::test]
async fn a_resource_that_is_newer_than_a_snapshot_goes_to_its_baseline() {
    let mut stack = FakeStack::new([Fake { snapshots: vec!["old".into()], ..fake("a") }, fake("b")]);
    stack.resources.snapshot("new").await.unwrap();
    assert_eq!(stack.reset(to("old")).await.1, "a.reset(old) b.reset");
    assert_eq!(stack.reset(to("new")).await.1, "a.reset(new) b.reset(new)");
    stack.app.is_down = true;
    assert!(stack.reset(to("old")).await.1.starts_with("api.stop a.restore(old) b.restore api.start"));
}

#[tokio::test]
async fn an_unknown_snapshot_changes_nothing() {
    for (fakes, code) in [(vec![], Code::NoDatabase), (vec![fake("a")], Code::NoSnapshots)] {
        let (outcome, calls) = FakeStack::new(fakes).reset(to("nope")).await;
        assert_eq!((outcome.unwrap_err().code(), &*calls), (code, ""));
    }
}

#[tokio::test]
async fn a_change_to_the_sources_of_any_resource_takes_a_new_sandbox() {
    for (now, expected) in [
        (["m", "s"], Staleness::RestartServices),
        (["m", "edited"], Staleness::Rebuild(Change::Seed)),
        (["edited", "edited"], Staleness::Rebuild(Change::Migrations)),
    ] {
        let stack = FakeStack::new([fake("a"), Fake { sources: Some([["m", "s"], now]), ..fake("b") }]);
        let plan = || Fingerprint::of_plan(Plan::new(Config::new("/p")));
        assert_eq!(stack.resources.compare(plan(), plan(), &NoCommands).await.unwrap(), expected);
    }
}
