//! The agent skill that teaches the `stack_*` tools, and the server's registration for each client.

use std::path::Path;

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
        // Codex's default tool timeout of a minute is too short for a first start, which downloads.
        registration: |program| {
            let program = quoted(program);
            format!("[mcp_servers.sandtest]\ncommand = {program}\nargs = {ARGUMENTS}\ntool_timeout_sec = 900")
        },
    },
];

const ARGUMENTS: &str = r#"["mcp", "--tools", "stack"]"#;

/// A JSON string, which is a TOML string too.
fn quoted(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}
