//! Writes a [`Draft`] as `sandtest.toml`.

use sandtest_spec::escape_controls;

use crate::draft::{Database, Draft, Guessed, Service, Sql, Step, Tools};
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
    /// Where commands run.
    folder: &'a str,
}

pub(crate) fn render(draft: &Draft) -> String {
    let mut writer = TomlWriter { text: HEADING.to_owned(), folder: &draft.folder };
    writer.tools(&draft.tools);
    if let Some(database) = &draft.database {
        writer.database(database);
    }
    draft.services.iter().for_each(|service| writer.service(service));
    match draft.web() {
        Some(web) => writer.tests(draft, web),
        None => writer.text.push_str(NO_SERVICE),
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
        if !env.is_empty() {
            self.table("[env]", "");
        }
        for group in env.chunk_by(|one, next| one.why == next.why) {
            self.comment(&group[0].why);
            group.iter().for_each(|Guessed { value: (name, value), .. }| self.key(name, &string(value)));
        }
        for step in setup {
            self.table("[[setup]]", &step.why);
            self.step(&step.value).iter().for_each(|(key, value)| self.key(key, value));
        }
    }

    fn database(&mut self, Guessed { value: database, why }: &Guessed<Database>) {
        self.table("[postgres]", why);
        if database.is_supabase {
            self.key("preset", &string("supabase"));
        }
        self.list("extensions", &database.extensions);
        if let Some(login) = &database.login {
            self.comment(&login.why);
            login.value.iter().for_each(|(key, value)| self.key(key, &string(value)));
        }
        match &database.migrations {
            Guessed { value: Some(item), why } => self.sql("migrations", item, why),
            Guessed { value: None, why } => self.comment(&format!("no `migrations`: {why}")),
        }
        if let Some(seed) = &database.seed {
            self.sql("seed", &seed.value, &seed.why);
        }
    }

    fn sql(&mut self, key: &str, item: &Sql, why: &str) {
        let value = match item {
            Sql::Files(path) => string(path),
            Sql::Command(step) => {
                let keys: Vec<_> =
                    self.step(step).iter().map(|(key, value)| format!("{key} = {value}")).collect();
                format!("{{ {} }}", keys.join(", "))
            }
        };
        self.comment(why);
        self.key(key, &value);
    }

    fn service(&mut self, Guessed { value: service, why }: &Guessed<Service>) {
        self.table(&format!("[services.{}]", service.name), why);
        self.key("run", &string(&service.run));
        if let Some((key, value)) = self.cwd() {
            self.key(key, &value);
        }
        if let Some(port) = service.port {
            self.key("port", &port.to_string());
        }
        if let Some(path) = &service.ready {
            self.key("ready", &string(path));
        }
        self.list("after", &service.after);
    }

    fn tests(&mut self, draft: &Draft, web: &Service) {
        let has_other_port = draft.services.iter().skip(1).any(|service| service.value.port.is_some());
        if has_other_port && web.ready.is_none() {
            self.table("[tests]", "");
            self.key("service", &string(&web.name));
        }
    }

    fn step(&self, step: &Step) -> Vec<(&'static str, String)> {
        let folder = globset::escape(self.folder);
        let inputs: Vec<_> = step.inputs.iter().map(|input| tree::join(&folder, input)).collect();
        let keys = [
            Some(("run", string(&step.run))),
            self.cwd(),
            (!inputs.is_empty()).then(|| ("inputs", array(&inputs))),
            step.needs_postgres.then(|| ("postgres", "true".into())),
        ];
        keys.into_iter().flatten().collect()
    }

    fn cwd(&self) -> Option<(&'static str, String)> {
        (!self.folder.is_empty()).then(|| ("cwd", string(self.folder)))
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
        self.text.extend([key, " = ", value, "\n"]);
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

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn array(items: &[impl AsRef<str>]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(|item| string(item.as_ref()))).join(", "))
}
