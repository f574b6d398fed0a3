//! What was guessed, each part with its reason.

use serde::Serialize;

/// A value, and why it was chosen. The reason is its comment in the configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guessed<T> {
    pub value: T,
    pub why: String,
}

pub(crate) fn guessed<T>(value: T, why: impl Into<String>) -> Guessed<T> {
    Guessed { value, why: why.into() }
}

/// A variable's name, and its value as `[env]` spells it.
pub(crate) type Variable = Guessed<(String, String)>;

pub(crate) fn variable(name: &str, value: impl Into<String>, why: impl Into<String>) -> Variable {
    guessed((name.to_owned(), value.into()), why)
}

/// A configuration that has not been written yet.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    /// Where the app is. Commands run there, and their inputs start from there.
    pub folder: String,
    pub framework: Option<Guessed<&'static str>>,
    pub tools: Tools,
    pub database: Option<Guessed<Database>>,
    /// The first is the one that serves HTTP, if any does.
    pub services: Vec<Guessed<Service>>,
    /// Paths that handle `GET`, as far as the code shows.
    pub routes: Vec<String>,
    /// Paths where the running app may offer its OpenAPI document.
    pub documents: Vec<String>,
    /// Warnings for the user.
    pub doubts: Vec<String>,
}

/// What it takes to install and build an app.
#[derive(Debug, Default)]
pub(crate) struct Tools {
    pub packages: Guessed<Vec<String>>,
    pub cache: Vec<String>,
    pub env: Vec<Variable>,
    pub setup: Vec<Guessed<Step>>,
}

/// A set-up step, or a command that migrates or seeds.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub run: String,
    /// Globs. With none, every file counts.
    pub inputs: Vec<String>,
    pub needs_postgres: bool,
}

impl Step {
    /// A step that any edit may affect.
    pub fn new(run: impl Into<String>) -> Self {
        Self { run: run.into(), inputs: Vec::new(), needs_postgres: false }
    }

    /// A step that only these files and folders affect.
    pub fn reading(run: impl Into<String>, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let inputs = paths.into_iter().map(|path| globset::escape(path.as_ref())).collect();
        Self { inputs, ..Self::new(run) }
    }
}

/// An item of `migrations` or `seed`.
#[derive(Clone, Debug)]
pub(crate) enum Sql {
    /// A file or folder, named from the configuration's folder.
    Files(String),
    Command(Step),
}

#[derive(Debug, Default)]
pub(crate) struct Database {
    pub is_supabase: bool,
    pub extensions: Vec<&'static str>,
    /// `database`, `user` and `password`, for an app that hard-codes them.
    pub login: Option<Guessed<Vec<(&'static str, String)>>>,
    /// With no item, the reason says why there is none.
    pub migrations: Guessed<Option<Sql>>,
    pub app_migrates_itself: bool,
    pub seed: Option<Guessed<Sql>>,
}

#[derive(Debug, Default)]
pub(crate) struct Service {
    pub name: String,
    pub run: String,
    pub port: Option<u16>,
    pub ready: Option<String>,
    pub after: Vec<String>,
}

/// One line of `init`'s report.
#[derive(Debug, Serialize)]
pub struct Guess {
    /// What it is about, such as `migrations`.
    pub topic: &'static str,
    /// What was chosen.
    pub value: String,
    /// What in the project led to it.
    pub reason: String,
}

impl Draft {
    /// The service that tests talk to.
    pub fn web(&self) -> Option<&Service> {
        self.services.first().map(|service| &service.value).filter(|service| service.port.is_some())
    }

    pub fn guesses(&self) -> Vec<Guess> {
        let mut guesses = Vec::new();
        let mut add = |topic, value: &str, reason: &str| {
            guesses.push(Guess { topic, value: value.to_owned(), reason: reason.to_owned() });
        };
        let Tools { packages, env, setup, .. } = &self.tools;
        if let Some(framework) = &self.framework {
            add("app", framework.value, &framework.why);
        }
        if !packages.value.is_empty() {
            add("packages", &packages.value.join(", "), &packages.why);
        }
        setup.iter().for_each(|step| add("set-up", &step.value.run, &step.why));
        if let Some(Guessed { value: database, why }) = &self.database {
            add(
                "database",
                if database.is_supabase { "Postgres, as Supabase has it" } else { "Postgres" },
                why,
            );
            if let Some(login) = &database.login {
                let keys: Vec<_> = login.value.iter().map(|(key, _)| *key).collect();
                add("login", &keys.join(", "), &login.why);
            }
            let Guessed { value: migrations, why } = &database.migrations;
            add("migrations", migrations.as_ref().map_or("none", Sql::text), why);
            if let Some(seed) = &database.seed {
                add("seed", seed.value.text(), &seed.why);
            }
        }
        for group in env.chunk_by(|one, next| one.why == next.why) {
            let names: Vec<_> = group.iter().map(|variable| variable.value.0.as_str()).collect();
            add("variables", &names.join(", "), &group[0].why);
        }
        for Guessed { value: service, why } in &self.services {
            add("service", &service.run, why);
            if let Some(path) = &service.ready {
                add("ready", path, "it looks like a health check");
            }
        }
        guesses
    }
}

impl Sql {
    fn text(&self) -> &str {
        match self {
            Self::Files(path) => path,
            Self::Command(step) => &step.run,
        }
    }
}
