//! The agent skill that teaches the `stack_*` tools, and the server's registration for each client.

use std::path::Path;

use sandtest_egress::SetupAccess;

/// The skill, in the Agent Skills format.
pub const TEXT: &str = include_str!("SKILL.md");

/// A coding agent that reads skills from a project.
pub struct Client {
    /// The product name.
    pub name: &'static str,
    /// Where in a project it looks for the skill.
    pub skill_file: &'static str,
    /// The file that lists its MCP servers.
    pub settings_file: &'static str,
    /// What to put in that file, given the path of the sandtest binary.
    pub registration: fn(&Path) -> String,
}

/// The agents that `sandtest skill install` serves.
pub const CLIENTS: [Client; 2] = [
    Client {
        name: "Claude Code",
        skill_file: ".claude/skills/sandbox-tester/SKILL.md",
        settings_file: ".mcp.json",
        registration: |program| {
            let server = format!(r#"{{ "command": {}, "args": {ARGUMENTS} }}"#, quoted(program));
            format!(r#"{{ "mcpServers": {{ "sandtest": {server} }} }}"#)
        },
    },
    Client {
        name: "Codex",
        skill_file: ".agents/skills/sandbox-tester/SKILL.md",
        settings_file: ".codex/config.toml",
        registration: for_codex,
    },
];

const ARGUMENTS: &str = r#"["mcp", "--tools", "stack"]"#;

/// The variables that say where the store, the logins, the mirrors and the launcher's engine are, apart from those
/// for set-up steps.
const OWN_VARIABLES: &str = "SANDTEST_HOME XDG_CACHE_HOME XDG_STATE_HOME XDG_RUNTIME_DIR SANDTEST_CONDA_MIRROR \
    SANDTEST_REGISTRY_MIRROR SANDTEST_DEBIAN_MIRROR SANDTEST_POSTGRES SANDTEST_INTERCEPT SANDTEST_SCRATCH \
    SANDTEST_KERNEL SANDTEST_QEMU SANDTEST_KVM SANDTEST_BOOT_TIMEOUT CONDA_OVERRIDE_GLIBC RUSTUP_HOME SSL_CERT_DIR \
    DOCKER_CONFIG DOCKER_HOST REGISTRY_AUTH_FILE KUBECONFIG http_proxy https_proxy all_proxy no_proxy \
    npm_config_registry SANDTEST_ENGINE SANDTEST_HELPER_BASE DOCKER_CONTEXT CONTAINER_HOST CONTAINER_CONNECTION";

/// Codex passes a server only a few variables and those in `env_vars`. Its default tool timeout of a minute is too
/// short for a first start, which downloads.
fn for_codex(program: &Path) -> String {
    let names = OWN_VARIABLES.split_whitespace().chain(SetupAccess::variable_names());
    let names = Vec::from_iter(names.map(|name| format!("\"{name}\",")));
    let lines = String::from_iter(names.chunks(5).map(|line| format!("  {}\n", line.join(" "))));
    format!(
        "# Codex reads this file only once you have trusted the project.\n\
         [mcp_servers.sandtest]\ncommand = {}\nargs = {ARGUMENTS}\ntool_timeout_sec = 900\n\
         # Add the variables that your sandtest.toml reads, such as those of secrets.\n\
         env_vars = [\n{lines}]",
        quoted(program)
    )
}

/// A JSON string, which is a TOML string too.
fn quoted(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}
