//! The schema of `sandtest.toml`.

use serde_json::{Value, json};

use super::{
    Key, any_of, document, duration, list, map, named, of_type, one_of_words, one_or_more, reset, string,
    table, text,
};
use crate::config::Backend;

/// The schema of `sandtest.toml`.
pub fn config() -> Value {
    let scratch = ("postgres", "Give the step an empty scratch database and psql", of_type("boolean"));
    let setup = table(&["run"], cached_command().chain([scratch]));
    let secret = table(&["hosts"], [("hosts", "The hosts that the real value is sent to", list(string()))]);
    let root = table(
        &[],
        [
            ("sandbox", "What the sandbox is made of", sandbox()),
            ("env", "Variables for every command", named("env")),
            (
                "setup",
                "Steps that run in order before anything starts; what they write is cached",
                list(setup),
            ),
            ("postgres", "Run a Postgres server", postgres()),
            ("services", "Long-running processes, by name", map(service())),
            ("network", "What may leave the sandbox and come in", network()),
            ("secrets", "Variables whose real values never enter the sandbox", map(secret)),
            ("kubernetes", "Where and how pods run, when the backend is kubernetes", kubernetes()),
            ("tests", "Where the tests are and how they run", tests()),
            ("suites", "Other test runners that run in the stack, by name", map(suite())),
        ],
    );
    let definitions = json!({
        "env": map(text()),
        "run": one_or_more(text()),
        "sql": one_or_more(any_of([string(), table(&["run"], cached_command())])),
    });
    document("sandtest.toml", root, definitions)
}

fn command() -> impl Iterator<Item = Key> {
    [
        ("run", "A script for sh -c, or a list of arguments", named("run")),
        ("cwd", "The folder that it runs in", string()),
        ("env", "Its own variables", named("env")),
    ]
    .into_iter()
}

fn cached_command() -> impl Iterator<Item = Key> {
    command().chain([
        ("timeout", "How long it may take; 15m by default", duration()),
        ("inputs", "Globs of files that it depends on, besides those it reads", list(string())),
    ])
}

fn sandbox() -> Value {
    table(
        &[],
        [
            ("image", "host, an OCI reference, oci:DIR[:TAG] or ./FOLDER", string()),
            ("backend", "What isolates the sandbox", one_of_words(&Backend::ALL.map(Backend::name))),
            ("packages", "conda-forge packages to put on PATH", list(string())),
            ("root", "The folder that the sandbox sees as the project", string()),
            (
                "writes",
                "Whether writes to the project reach the checkout",
                one_of_words(&["private", "shared"]),
            ),
            ("hide", "Globs of project files that the sandbox does not see", list(string())),
            ("mounts", "HOST:GUEST or HOST:GUEST:ro", list(string())),
            ("cache", "Folders inside that are kept between runs", list(string())),
            ("memory", "The memory ceiling, such as 2GiB", string()),
            ("cpus", "The processor ceiling, in cores", of_type(["number", "string"])),
            ("processes", "The most processes and threads", of_type(["integer", "string"])),
        ],
    )
}

fn postgres() -> Value {
    table(
        &[],
        [
            ("version", "The major version", of_type(["integer", "string"])),
            (
                "extensions",
                "Extensions to make available, beyond those that the SQL files create",
                list(string()),
            ),
            ("preset", "What a hosted Postgres has before the first migration", one_of_words(&["supabase"])),
            ("database", "The database's name; app by default", text()),
            ("user", "The superuser's name; postgres by default", text()),
            ("password", "The superuser's password; postgres by default", text()),
            ("settings", "Server settings", of_type("object")),
            ("migrations", "SQL files or commands, applied before the services start", named("sql")),
            ("seed", "SQL files or commands, applied once the services are ready", named("sql")),
            (
                "trace",
                "Record the app's SQL and the rows that it changes; true by default",
                of_type("boolean"),
            ),
        ],
    )
}

fn service() -> Value {
    let log = table(&["log"], [("log", "A regular expression for a line of its output", string())]);
    let run = table(&["run"], [("run", "A command that succeeds once it is ready", named("run"))]);
    let keys = [
        ("env_file", "A dotenv file", string()),
        ("port", "Where it listens; also given to it as PORT", of_type(["integer", "string"])),
        ("ready", "A path that answers below 400, a log line or a command", any_of([string(), log, run])),
        ("after", "Services that must be ready first", one_or_more(string())),
        ("timeout", "How long to wait for it; 60s by default", duration()),
    ];
    table(&["run"], command().chain(keys))
}

fn network() -> Value {
    table(
        &[],
        [
            ("allow", "host, *.domain, host:port, public or host.sandtest.internal:PORT", list(string())),
            ("stubs", "A YAML file of stubs that hold for the stack's whole life", string()),
            (
                "publish",
                "PORT or HOST_PORT:PORT, to offer on the host's loopback",
                list(of_type(["integer", "string"])),
            ),
        ],
    )
}

fn kubernetes() -> Value {
    table(
        &[],
        [
            ("context", "The kubeconfig's context; by default its current one", string()),
            ("namespace", "Where the pods go; by default the context's", string()),
            ("helper_image", "An image with sh and tar; by default the sandbox's own", string()),
            ("runtime_class", "The pods' runtimeClassName, such as gvisor", string()),
            ("node_selector", "Labels that a node must have", map(text())),
            ("pull_secrets", "The Secrets that nodes pull images with", list(string())),
            ("ports", "More outside ports to catch", list(of_type(["integer", "string"]))),
            ("wait_for_nodes", "Whether a pod that fits on no node waits for one", of_type("boolean")),
            ("start_timeout", "How long a pod may take to start; 10m by default", duration()),
            ("deadline", "How long a pod may live; 4h by default", duration()),
        ],
    )
}

fn tests() -> Value {
    let unstubbed: Vec<_> = crate::config::Unstubbed::NAMES.iter().map(|&(name, _)| name).collect();
    table(
        &[],
        [
            ("files", "Globs of the test files", list(string())),
            ("service", "Where a request with only a path goes", string()),
            reset(),
            (
                "quiet",
                "How long nothing more must come for a count of calls or mail to pass; 500ms by default",
                duration(),
            ),
            ("unstubbed", "Which refused calls fail their test; `near` by default", one_of_words(&unstubbed)),
            ("timeout", "How long one step may take; 30s by default", duration()),
            ("openapi", "A file, or a path on the service: check every answer against it", string()),
        ],
    )
}

fn suite() -> Value {
    let keys = [
        ("timeout", "How long it may take; 15m by default", duration()),
        ("junit", "The JUnit report that it writes", string()),
    ];
    table(&["run"], command().chain(keys))
}
