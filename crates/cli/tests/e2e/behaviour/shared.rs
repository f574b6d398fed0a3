//! An emulated machine takes seconds to boot, so the tests that look only at their own views share one.

use std::sync::LazyLock;

use sandtest_sandbox::{Backend, Options, Sandbox};
use sandtest_store::Store;
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

const MODULES: [&str; 3] = ["behaviour::files::", "behaviour::isolation::", "behaviour::processes::"];

/// It outlives each test's own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SANDBOX: OnceCell<Sandbox> = OnceCell::const_new();

/// A sandbox for the calling test.
pub async fn sandbox(store: &Store, options: Options) -> Sandbox {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    if options.backend != Backend::Microvm || !MODULES.iter().any(|module| test.starts_with(module)) {
        return Sandbox::start(store, &options).await.unwrap();
    }
    let store = store.clone();
    let start = async move { Sandbox::start(&store, &options).await.unwrap() };
    SANDBOX.get_or_init(async || RUNTIME.spawn(start).await.unwrap()).await.clone()
}
