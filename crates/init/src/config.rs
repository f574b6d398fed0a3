//! Writes a [`Draft`] as `sandtest.toml`.

use indexmap::IndexMap;
use regex::regex;
use sandtest_spec::escape_controls;

use crate::draft::{Draft, Guessed, Server, Service, Sql, Step, Suite, Tools};
use crate::resource::Resource;
use crate::tree;

const HEADING: &str = "# Guessed by `sandtest init`, and yours to edit. `sandtest check` validates it.\n";

const NO_SERVICE: &str = r#"
# How to start the app. It gets its port as PORT.
# [services.web]
# run = "./serve"
# port = 8080
# ready = "/healthz"
"#;

struct TomlWriter<'a> {
    text: String,
    draft: &'a Draft,
}

pub(crate) fn render(draft: &Draft) -> String {
    let mut writer = TomlWriter { text: HEADING.to_owned(), draft };
    writer.tools(&draft.tools);
    draft.servers.iter().for_each(|server| writer.server(server));
    draft.services.iter().for_each(|service| writer.service(service));
    match draft.web() {
        Some(web) => writer.tests(web),
        None => writer.text.push_str(NO_SERVICE),
    }
    if let Some(suite) = &draft.suite {
        let mut offer = TomlWriter { text: String::new(), draft };
        offer.suite(suite);
        writer.text.push('\n');
        writer.comment(
            "The project's own tests. With these lines, `sandtest test` runs them on a fresh stack.",
        );
        offer.text.lines().for_each(|line| writer.comment(line));
    }
    writer.text
}

impl TomlWriter<'_> {
    fn tools(&mut self, Tools { packages, cache, env, setup }: &Tools) {
        if !packages.value.is_empty() || !cache.is_empty() {
            self.table("[sandbox]", &packages.why);
            self.list("packages", &packages.value);
            self.list("cache", cache);
        }
        if !self.draft.files.is_empty() {
            self.table("[sandbox.files]", "");
        }
        for (path, Guessed { value: sample, why }) in &self.draft.files {
            let copy = sample.as_ref().map(|sample| inline([("from", string(sample))]));
            self.comment(why);
            self.key(path, &copy.unwrap_or_else(|| string("")));
        }
        if !env.is_empty() {
            self.table("[env]", "");
        }
        for group in env.chunk_by(|one, next| one.why == next.why) {
            self.comment(&group[0].why);
            group.iter().for_each(|Guessed { value: (name, value), .. }| self.key(name, &string(value)));
        }
        for step in setup {
            self.table("[[setup]]", &step.why);
            self.command(&step.value);
        }
    }

    fn server(&mut self, Guessed { value: server, why }: &Guessed<Server>) {
        self.table(&format!("[{}]", server.resource.table()), why);
        if let Some(version) = server.version {
            self.key("version", &version.to_string());
        }
        if server.is_supabase {
            self.key("preset", &string("supabase"));
        }
        self.list("hosts", &server.hosts);
        self.list("extensions", &server.extensions);
        self.list("buckets", &server.buckets);
        self.comment(&server.login.why);
        server.login.value.iter().for_each(|(key, value)| self.key(key, &string(value)));
        match &server.migrations {
            Guessed { value: Some(item), why } => self.sql("migrations", item, why),
            Guessed { why, .. } if !why.is_empty() => self.comment(&format!("no `migrations`: {why}")),
            _ => {}
        }
        if let Some(seed) = &server.seed {
            self.sql("seed", &seed.value, &seed.why);
        }
    }

    fn sql(&mut self, key: &str, item: &Sql, why: &str) {
        let value = match item {
            Sql::Files(path) => string(path),
            Sql::Command(step) => inline(self.step(step)),
        };
        self.comment(why);
        self.key(key, &value);
    }

    fn service(&mut self, Guessed { value: service, why }: &Guessed<Service>) {
        self.table(&format!("[services.{}]", service.name), why);
        match &service.image {
            Some(image) => self.key("image", &string(image)),
            None => self.command(&Step::new(&service.run)),
        }
        self.list("args", &service.args);
        if !service.env.is_empty() {
            self.key("env", &env(&service.env));
        }
        if let Some(port) = service.port {
            self.key("port", &port.to_string());
        }
        if let Some(path) = &service.ready {
            self.key("ready", &string(path));
        }
        self.list("after", &service.after);
        if service.is_slow {
            self.key("timeout", &string("3m"));
        }
        if service.preload {
            self.comment("it gave the same responses with its libraries imported ahead of time");
            self.key("preload", "true");
        }
    }

    fn tests(&mut self, web: &Service) {
        let has_other_port = self.draft.services.iter().skip(1).any(|service| service.value.port.is_some());
        if has_other_port {
            self.table("[tests]", "");
            self.key("service", &string(&web.name));
        }
    }

    fn suite(&mut self, Suite { name, run, junit, install }: &Suite) {
        if let Some(install) = install {
            self.table("[[setup]]", "");
            self.command(&Step::new(install));
        }
        self.table(&format!("[suites.{name}]"), "");
        self.command(&Step::new(run));
        if let Some(junit) = junit {
            self.key("junit", &string(junit));
        }
    }

    fn command(&mut self, step: &Step) {
        self.step(step).iter().for_each(|(key, value)| self.key(key, value));
    }

    fn step(&self, step: &Step) -> Vec<(&'static str, String)> {
        let cwd = tree::join(&self.draft.folder, &step.folder);
        let keys = [
            Some(("run", string(&step.run))),
            (!cwd.is_empty()).then(|| ("cwd", string(&cwd))),
            (!step.env.is_empty()).then(|| ("env", env(&step.env))),
            (step.needs_postgres && self.draft.has(Resource::Postgres)).then(|| ("postgres", "true".into())),
            step.pass_env.map(|names| ("pass_env", array(names))),
            step.is_install().then(|| ("portable", "true".into())),
        ];
        keys.into_iter().flatten().collect()
    }

    fn table(&mut self, header: &str, why: &str) {
        self.text.push('\n');
        self.comment(why);
        self.text.extend([header, "\n"]);
    }

    fn comment(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.push_str(&comment(text));
        }
    }

    fn key(&mut self, key: &str, value: &str) {
        self.text.extend([&pair(key, value), "\n"]);
    }

    fn list(&mut self, key: &str, items: &[impl AsRef<str>]) {
        if !items.is_empty() {
            self.key(key, &array(items));
        }
    }
}

/// A comment line for TOML or YAML. Line breaks in `text` are replaced, so that it cannot end the comment.
pub(crate) fn comment(text: &str) -> String {
    format!(
        "# {}\n",
        escape_controls(text).replace(['\n', '\u{2028}', '\u{2029}', '\u{fffe}', '\u{ffff}'], " ")
    )
}

fn pair(key: &str, value: &str) -> String {
    let is_bare = regex!("^[A-Za-z0-9_-]+$").is_match(key);
    format!("{} = {value}", if is_bare { key.to_owned() } else { string(key) })
}

fn inline<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    format!("{{ {} }}", Vec::from_iter(pairs.into_iter().map(|(key, value)| pair(key, &value))).join(", "))
}

fn env(variables: &IndexMap<String, String>) -> String {
    inline(variables.iter().map(|(name, value)| (name.as_str(), string(value))))
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn array(items: &[impl AsRef<str>]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(|item| string(item.as_ref()))).join(", "))
}
