//! An emulated machine or a pod takes seconds to start, so the tests that look only at their own views share one.

use std::sync::LazyLock;
use std::time::Duration;

use sandtest_sandbox::{Backend, Options, Sandbox, View, ViewSpec};
use sandtest_store::Store;
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

const IN_ONE_MACHINE: [&str; 3] = ["behaviour::files::", "behaviour::isolation::", "behaviour::processes::"];
/// These leave no derived view open, and do not use `/workspace`, which is the first view's project.
const IN_ONE_POD: [&str; 7] = [
    "behaviour::cleanup::closing_a_view",
    "behaviour::files::a_kept",
    "behaviour::files::errors",
    "behaviour::files::the_",
    "behaviour::isolation::",
    "behaviour::processes::",
    "behaviour::terminal::",
];

/// It outlives each test's own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SANDBOX: OnceCell<Sandbox> = OnceCell::const_new();
static LAST_IN_POD: Mutex<Option<View>> = Mutex::const_new(None);

/// A pod has one copy of each folder, so its tests take turns.
pub type Turn = MutexGuard<'static, Option<View>>;

/// A view for the calling test.
pub async fn view(store: &Store, options: Options, spec: &ViewSpec) -> (View, Option<Turn>) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let is_among = |tests: &[&str]| tests.iter().any(|start| test.starts_with(start));
    let mut turn = match options.backend {
        Backend::Microvm if is_among(&IN_ONE_MACHINE) => None,
        Backend::Kubernetes(_) if is_among(&IN_ONE_POD) => Some(LAST_IN_POD.lock().await),
        _ => return (Sandbox::start(store, &options).await.unwrap().view(spec).await.unwrap(), None),
    };
    let (store, spec, last) = (store.clone(), spec.clone(), turn.as_mut().and_then(|last| last.take()));
    let open = async move {
        if let Some(last) = last {
            // Its test may have closed it.
            last.close(Duration::ZERO).await.ok();
        }
        let sandbox = SANDBOX.get_or_init(async || Sandbox::start(&store, &options).await.unwrap()).await;
        sandbox.view(&spec).await.unwrap()
    };
    let view = RUNTIME.spawn(open).await.unwrap();
    turn.iter_mut().for_each(|last| **last = Some(view.clone()));
    (view, turn)
}
