//! What `init` tells the user.

use serde::Serialize;

use crate::draft::{Draft, Guessed, Server, Sql, Tools};

/// What `init` did.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// What was guessed for the configuration, and why. Empty if the project had one.
    pub guesses: Vec<Guess>,
    /// The changes that were made to it after a failed start, in order.
    pub fixes: Vec<Guess>,
    /// A request that got a 2xx response, such as `GET /health`. `None` if the app did not run.
    pub responded: Option<String>,
    /// Whether the app, or its own migration tool, reached the stack's database. `None` without one.
    pub database_reached: Option<bool>,
    /// The files that it made.
    pub written: Vec<String>,
    /// The configuration and test files that were there.
    pub kept: Vec<String>,
    /// Warnings for the user.
    pub doubts: Vec<String>,
}

/// One line of `init`'s report.
#[derive(Clone, Debug, Serialize)]
pub struct Guess {
    /// What it is about, such as `migrations`.
    pub topic: &'static str,
    /// What was chosen.
    pub value: String,
    /// What led to it.
    pub reason: String,
}

impl Guess {
    pub(crate) fn new(topic: &'static str, value: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { topic, value: value.into(), reason: reason.into() }
    }
}

pub(crate) fn guesses(draft: &Draft) -> Vec<Guess> {
    let Tools { packages, env, setup, .. } = &draft.tools;
    let mut guesses = Vec::from_iter(draft.framework.iter().map(|it| Guess::new("app", it.value, &it.why)));
    if !packages.value.is_empty() {
        guesses.push(Guess::new("packages", packages.value.join(", "), &packages.why));
    }
    guesses.extend(draft.files.iter().map(|(path, file)| Guess::new("file", path, &file.why)));
    guesses.extend(setup.iter().map(|step| Guess::new("set-up", &step.value.run, &step.why)));
    guesses.extend(draft.servers.iter().flat_map(server));
    for group in env.chunk_by(|one, next| one.why == next.why) {
        let names: Vec<_> = group.iter().map(|variable| variable.value.0.as_str()).collect();
        guesses.push(Guess::new("variables", names.join(", "), &group[0].why));
    }
    for Guessed { value: service, why } in &draft.services {
        guesses.push(Guess::new("service", service.image.as_ref().unwrap_or(&service.run), why));
        guesses.extend(
            service.ready.iter().map(|path| Guess::new("ready", path, "it looks like a health check")),
        );
    }
    let offer = "the project's own tests; to run them too, uncomment the end of sandtest.toml";
    guesses.extend(draft.suite.iter().map(|suite| Guess::new("suite", suite.name, offer)));
    guesses
}

fn server(Guessed { value: server, why }: &Guessed<Server>) -> Vec<Guess> {
    let Server { resource, login, migrations, seed, .. } = server;
    let topic = if resource.is_database() { "database" } else { "resource" };
    let title = if server.is_supabase { "Postgres, as Supabase has it" } else { resource.title() };
    let mut guesses = vec![Guess::new(topic, title, why)];
    if !login.value.is_empty() {
        guesses.push(Guess::new("login", Vec::from_iter(login.value.keys().copied()).join(", "), &login.why));
    }
    if !migrations.why.is_empty() {
        guesses.push(Guess::new(
            "migrations",
            migrations.value.as_ref().map_or("none", Sql::text),
            &migrations.why,
        ));
    }
    guesses.extend(seed.iter().map(|seed| Guess::new("seed", seed.value.text(), &seed.why)));
    guesses
}
