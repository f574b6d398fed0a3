//! What a command needs from the launcher's machine. The launcher asks, and so needs no parser of its own.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use sandtest_spec::config::{Image, Mount};
use sandtest_wire::launcher::{InputUse, NamedPath, Needs, PathUse, ProjectPaths, ProjectUse};
use toml::{Table, Value};

/// Wrong arguments need nothing, and the run itself reports them.
pub(super) fn of_arguments(arguments: Vec<OsString>) -> Needs {
    let line = std::iter::once("sandtest".into()).chain(arguments);
    let Ok(all) = crate::command_line().try_get_matches_from(line) else { return Needs::default() };
    let Some((command, matches)) = all.subcommand() else { return Needs::default() };
    let mut paths: Vec<_> = matches.ids().flat_map(|id| paths_of(command, id.as_str(), matches)).collect();
    let names_input = |named: &NamedPath| matches!(named.path.to_str(), Some("-" | "/dev/stdin"));
    let reads_body = paths.extract_if(.., |named| command == "request" && names_input(named)).count() > 0;
    let path_lists = ["SANDTEST_MCP_HOST_PATHS", "MICROSANDBOX_MCP_HOST_PATHS"].map(String::from);
    Needs {
        directory: all.get_one("directory").cloned(),
        project: match command {
            "ls" | "completions" | "schema" | "man" => ProjectUse::None,
            "doctor" | "prune" => ProjectUse::IfConfigured,
            _ => ProjectUse::Always,
        },
        paths,
        path_lists: if command == "mcp" { path_lists.into() } else { Vec::new() },
        input: match command {
            "run" | "exec" | "psql" => InputUse::Attach,
            "mcp" | "serve" | "exec-server" => InputUse::Read,
            _ if reads_body => InputUse::Read,
            _ => InputUse::None,
        },
        follows_parent: command == "serve",
    }
}

fn paths_of(command: &str, id: &str, matches: &ArgMatches) -> Vec<NamedPath> {
    let is_path = matches.try_get_one::<PathBuf>(id).is_ok();
    let read = |value: &std::ffi::OsStr| match (command, id) {
        (_, "directory") => None,
        (_, "mounts") => mount(value.to_str()?),
        (_, "image") => image(value.to_str()?),
        (_, "token_file") => Some(named(value, PathUse::Read)),
        ("request", "json" | "data") => Some(named(value.to_str()?.strip_prefix('@')?, PathUse::Read)),
        ("cp", _) if value.as_encoded_bytes().starts_with(b":") => None,
        ("cp", "from") => Some(named(value, PathUse::Read)),
        ("cp", "to") => Some(named(value, PathUse::Create)),
        _ => is_path.then(|| named(value, PathUse::Create)),
    };
    matches.get_raw(id).into_iter().flatten().filter_map(read).collect()
}

/// The full loader would open the files that the text names, which this container cannot see yet.
pub(super) fn of_config(text: &str) -> ProjectPaths {
    let Ok(config) = text.parse::<Table>() else { return ProjectPaths::default() };
    let sandbox = config.get("sandbox");
    let services = config.get("services").and_then(Value::as_table).into_iter().flat_map(Table::values);
    let tables: Vec<_> = sandbox.into_iter().chain(services).collect();
    let strings = |key| tables.iter().filter_map(move |table| table.get(key)?.as_str());
    let mounts = sandbox.and_then(|sandbox| sandbox.get("mounts")?.as_array()).into_iter().flatten();
    let others = mounts
        .filter_map(|text| mount(text.as_str()?))
        .chain(strings("image").filter_map(image))
        .chain(strings("env_file").map(|file| named(file, PathUse::Read)));
    ProjectPaths { root: strings("root").next().map(PathBuf::from), others: others.collect() }
}

fn mount(text: &str) -> Option<NamedPath> {
    let Mount { host, read_only, .. } = text.parse().ok()?;
    Some(named(host, if read_only { PathUse::Read } else { PathUse::Write }))
}

fn image(text: &str) -> Option<NamedPath> {
    match text.parse().ok()? {
        Image::Layout { dir, .. } | Image::Folder(dir) => Some(named(dir, PathUse::Read)),
        Image::Host | Image::Registry(_) => None,
    }
}

fn named(path: impl Into<PathBuf>, access: PathUse) -> NamedPath {
    NamedPath { path: path.into(), access }
}
