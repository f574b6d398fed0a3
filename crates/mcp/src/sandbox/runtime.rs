//! Whether sandboxes can run here at all, and what the owner allows them.

use sandtest_spec::Config;
use sandtest_stack::{Plan, Stack};
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::Result;
use crate::tool::Effect::Reads;
use crate::tool::{NoArgs, Tool};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "runtime_check",
            Reads,
            check,
            "Say whether sandboxes can start, and what of the host is allowed.",
        ),
        Tool::new("check_installed", Reads, check, "The same as runtime_check."),
        Tool::new("runtime_install", Reads, check, "The same as runtime_check: there is nothing to install."),
    ]
}

async fn check(call: Call, _: NoArgs) -> Result<Value> {
    let settings = &call.settings;
    let mut plan = Plan::new(Config::new(&settings.cwd));
    plan.options.without_project = true;
    plan.config.sandbox.backend = settings.backend.unwrap_or_default();
    let (installed, message) = match Stack::start(plan, &call.store, &call.progress).await {
        Ok(stack) => {
            stack.close().await;
            (true, "sandboxes can start".to_owned())
        }
        Err(error) => (false, error.to_string()),
    };
    let paths = settings.host_paths.iter().flatten().map(|path| path.to_string_lossy());
    let secrets = settings.secrets.iter().map(|grant| format!("{}@{}", grant.name, grant.host));
    Ok(json!({
        "installed": installed,
        "message": message,
        "serverVersion": env!("CARGO_PKG_VERSION"),
        "platform": std::env::consts::OS,
        "arch": std::env::consts::ARCH,
        "hostPathPolicy": if settings.host_paths.is_some() { "allowlist" } else { "unrestricted" },
        "hostPaths": paths.collect::<Vec<_>>(),
        "hostVariables": settings.host_variables,
        "hostPorts": settings.host_ports,
        "secrets": secrets.collect::<Vec<_>>(),
        "privateNetwork": settings.private_network,
        "dangerousEnabled": settings.dangerous,
    }))
}
