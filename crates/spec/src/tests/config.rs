//! What a valid `sandtest.toml` means.

use std::path::Path;
use std::time::Duration;

use super::{FULL_CONFIG, load_config, through_json};
use crate::Config;
use crate::config::{
    Backend, Env, Environment, HostPattern, Image, Kubernetes, OpenApi, Overrides, Ready, Reset, Run,
    SqlSource, Unstubbed,
};

fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

#[test]
fn an_empty_file_is_a_bare_sandbox() {
    assert_eq!(load_config("# nothing\n").unwrap(), Config::new("/p"));
}

#[test]
fn every_key_is_read() {
    let config = load_config(FULL_CONFIG).unwrap();
    let sandbox = &config.sandbox;
    assert_eq!(sandbox.image, Image::Layout { dir: "/p/images/app".into(), tag: Some("v1".into()) });
    assert_eq!((sandbox.root.as_deref(), &*sandbox.cache[0]), (Some(Path::new("/")), Path::new("/p/target")));
    assert_eq!((&*sandbox.mounts[0].host, sandbox.mounts[0].read_only), (Path::new("/p/data"), true));
    assert_eq!(sandbox.backend, Backend::Microvm);
    assert_eq!((sandbox.memory, sandbox.cpus, sandbox.processes), (Some(2 << 30), Some(1.5), Some(300)));

    let setup = &config.setup[0];
    assert_eq!(setup.run.argv(), ["uv", "sync", ""]);
    assert_eq!(
        (&*setup.cwd, setup.timeout, setup.postgres),
        (Path::new("/p/server"), Duration::from_mins(2), true)
    );

    let postgres = config.postgres.as_ref().unwrap();
    assert_eq!(postgres.url(), "postgresql://owner:p%40ss%2Fword@localhost:5432/my%20db");
    let settings = postgres.settings.iter().map(|(name, value)| format!("{name}={value}"));
    assert_eq!(strings(settings), ["work_mem=8MB", "jit=false", "auto_explain.log_min_duration=0"]);
    assert!(matches!(&postgres.migrations[1], SqlSource::Command(step) if step.inputs == Some(vec![])));
    assert_eq!(postgres.seed, Some(vec![SqlSource::Files("seed.sql".into())]));

    assert_eq!(strings(config.services.keys()), ["cache", "api", "worker", "search"]);
    let variables = config.variables();
    assert_eq!(variables["MYSQL_URL"], "mysql://ada:secret@127.0.0.1:3306/shop");
    assert_eq!(variables["DATABASE_URL"], postgres.url());
    assert_eq!(config.services["api"].after, ["cache"]);
    assert_eq!(config.services["worker"].ready, Ready::Run(Run::Shell("test -e started".into())));
    assert_eq!(
        strings(&config.network.allow),
        [
            "public",
            "*.example.com",
            "api.test:8443",
            "host.sandtest.internal:5000",
            "[::1]:80",
            "xn--bcher-kva.example"
        ]
    );
    let publish: Vec<_> =
        config.network.publish.iter().map(|publish| (publish.host_port, publish.port)).collect();
    assert_eq!(publish, [(None, 8080), (Some(15432), 5432)]);
    assert_eq!((config.tests.reset, config.tests.timeout), (Reset::Database, Duration::from_secs(5)));
    assert_eq!((config.tests.quiet, config.tests.unstubbed), (Duration::from_secs(2), Unstubbed::Fail));
    assert_eq!(config.tests.openapi, Some(OpenApi::File("/p/docs/openapi.yaml".into())));

    let suite = &config.suites["pytest"];
    assert_eq!((&*suite.cwd, suite.timeout), (Path::new("/p/server"), Duration::from_mins(1)));
    assert_eq!(suite.junit, Some("/p/server/out/junit.xml".into()));
    assert_eq!(config.suite_lines("pytest").count(), 6);
}

#[test]
fn a_configuration_that_was_stored_without_suites_or_openapi_opens() {
    let mut stored = serde_json::to_value(Config::new("/p")).unwrap();
    stored.as_object_mut().unwrap().remove("suites").unwrap();
    stored["tests"].as_object_mut().unwrap().remove("openapi").unwrap();
    assert_eq!(serde_json::from_value::<Config>(stored).unwrap(), Config::new("/p"));
}

#[test]
fn a_database_that_was_stored_without_trace_is_traced() {
    let mut stored = serde_json::to_value(crate::config::Postgres::default()).unwrap();
    stored.as_object_mut().unwrap().remove("trace").unwrap();
    assert!(serde_json::from_value::<crate::config::Postgres>(stored).unwrap().trace);
}

#[test]
fn the_kubernetes_table_is_read_and_a_stored_configuration_needs_none() {
    let config = load_config(FULL_CONFIG).unwrap();
    let expected = Kubernetes {
        context: Some("staging".into()),
        namespace: Some("api-tests".into()),
        helper_image: Some("busybox:1.37".into()),
        runtime_class: Some("gvisor".into()),
        node_selector: [("example.com/pool".into(), "tests".into())].into(),
        pull_secrets: vec!["registry".into()],
        ports: vec![8443],
        wait_for_nodes: true,
        start_timeout: Duration::from_mins(5),
        deadline: Duration::from_hours(1),
    };
    assert_eq!(config.kubernetes, expected);
    let mut stored = serde_json::to_value(&config).unwrap();
    stored.as_object_mut().unwrap().remove("kubernetes").unwrap();
    assert_eq!(serde_json::from_value::<Config>(stored).unwrap().kubernetes, Kubernetes::default());

    for (line, complaint) in [
        ("namespace = 'API tests'", "`API tests` is not a name in Kubernetes"),
        ("helper_image = './rootfs'", "is not an image that a cluster can pull"),
        ("node_selector = { example.com = 'x' }", "put a label with a dot in its name in quotes"),
    ] {
        let error = load_config(&format!("[kubernetes]\n{line}\n")).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn a_configuration_and_its_positions_survive_json() {
    let config = load_config(FULL_CONFIG).unwrap();
    let copy = through_json(&config);
    assert_eq!(copy, config);
    assert_eq!(copy.locate("services.api.env_file").to_string(), "sandtest.toml:48:12");
    assert_eq!(copy.locate("services.cache.cwd").text(), "[services.cache]");
}

#[test]
fn a_comment_changes_nothing() {
    assert_eq!(
        load_config(&format!("# moved down\n{FULL_CONFIG}")).unwrap(),
        load_config(FULL_CONFIG).unwrap()
    );
}

#[test]
fn later_variables_win_and_are_passed_as_typed() {
    let config = load_config(FULL_CONFIG).unwrap();
    let mut base = config.variables();
    base.extend([("PATH".into(), "/bin".into()), ("PORT".into(), "8080".into())]);
    let env = config.environment(base, &config.services["api"].env, &|_| None).unwrap();
    for (name, value) in [
        ("DSN", "postgresql://owner:p%40ss%2Fword@localhost:5432/my%20db?sslmode=disable"),
        ("PGPASSWORD", "p@ss/word"),
        ("APP_URL", "http://localhost:8080"),
        ("LISTEN", "0.0.0.0:8080"),
        ("PATH", "/extra:/bin"),
        ("LEVEL", "debug"),
        ("RATE", "1.10"),
        ("PRICE", "$5 ${literal}"),
    ] {
        assert_eq!(env[name], value);
    }
}

#[test]
fn a_command_without_a_database_or_port_lacks_what_needs_them() {
    let config = load_config(FULL_CONFIG).unwrap();
    let base = Environment::from([("PATH".into(), "/bin".into())]);
    let env = config.environment(base, &Env::default(), &|_| Some("${PATH}".into())).unwrap();
    assert_eq!(strings(env.keys()), ["PATH", "LEVEL", "RATE", "PRICE"]);
    assert_eq!(env["LEVEL"], "${PATH}");
}

#[test]
fn an_images_variables_are_looked_up_once_it_is_there() {
    let config = load_config("sandbox.image = 'golang'\nenv.BIN = '${GOPATH}/bin'").unwrap();
    let base = Environment::from([("GOPATH".into(), "/go".into())]);
    assert_eq!(config.environment(base, &Env::default(), &|_| None).unwrap()["BIN"], "/go/bin");
    assert!(config.environment(Environment::new(), &Env::default(), &|_| None).is_err());
}

#[test]
fn the_default_service_is_the_only_likely_one() {
    let chosen = |services: &str| {
        let config = load_config(&format!("[services]\n{services}")).unwrap();
        config.default_service().map(|(name, port)| format!("{name}:{port}"))
    };
    assert_eq!(chosen("a = { run = 'x', port = 1 }\nb = { run = 'x' }").unwrap(), "a:1");
    assert_eq!(
        chosen("a = { run = 'x', port = 1 }\nb = { run = 'x', port = 2, ready = '/' }").unwrap(),
        "b:2"
    );
    assert_eq!(chosen("a = { run = 'x', port = 1 }\nb = { run = 'x', port = 2 }"), None);
}

#[test]
fn options_add_to_lists_and_replace_the_rest() {
    let mut config = load_config(FULL_CONFIG).unwrap();
    let overrides = Overrides {
        image: Some("./root".parse().unwrap()),
        backend: Some(Backend::Namespace),
        postgres: Some(None),
        packages: vec!["jq".into()],
        env: vec![Env::parse_assignment("RATE=a=${b}").unwrap()],
        publish: vec!["9000:8080".parse().unwrap()],
        ..Overrides::default()
    };
    config.apply(overrides, Path::new("/here"));
    assert_eq!(config.sandbox.image, Image::Folder("/here/root".into()));
    assert_eq!(config.sandbox.backend, Backend::Namespace);
    assert_eq!(config.sandbox.packages, ["python=3.13", "jq"]);
    assert_eq!(config.postgres.as_ref().unwrap().version, Some(17));
    assert_eq!(
        Vec::from_iter(config.network.publish.iter().map(|port| port.host_port)),
        [Some(15432), Some(9000)]
    );
    let base = Environment::from([("PATH".into(), "/bin".into())]);
    assert_eq!(config.environment(base, &Env::default(), &|_| None).unwrap()["RATE"], "a=${b}");
}

#[test]
fn a_host_pattern_matches_whole_labels() {
    for (pattern, host, port, expected) in [
        ("example.com", "EXAMPLE.com.", 1, true),
        ("example.com", "a.example.com", 1, false),
        ("example.com", "badexample.com", 1, false),
        ("*.example.com", "a.b.example.com", 1, true),
        ("*.example.com", "example.com", 1, false),
        ("*.example.com", "badexample.com", 1, false),
        ("example.com:443", "example.com", 80, false),
        ("[2001:DB8:0::1]:443", "2001:db8::1", 443, true),
    ] {
        assert_eq!(pattern.parse::<HostPattern>().unwrap().matches(host, port), expected, "{pattern} {host}");
    }
}

#[test]
fn what_was_stored_without_a_backend_is_on_namespaces() {
    fn without_backend<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
        let mut json = serde_json::to_value(value).unwrap();
        json.as_object_mut().unwrap().remove("backend").unwrap();
        serde_json::from_str(&json.to_string()).unwrap()
    }
    assert_eq!(without_backend(&load_config(FULL_CONFIG).unwrap().sandbox).backend, Backend::Namespace);
    assert_eq!(without_backend(&Overrides::default()), Overrides::default());
}
