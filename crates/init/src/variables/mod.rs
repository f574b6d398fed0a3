//! The variables that an app needs: above all, those that carry the addresses of its resources.

mod connection;
mod example;
mod made_up;
mod reads;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regex::regex;
use sandtest_spec::config::Environment;

use self::example::is_placeholder;
pub(crate) use self::made_up::asked_for;
use self::reads::{Reads, WhenUnset};
use crate::database;
use crate::declared::Declared;
use crate::draft::{Draft, Guessed, Variable, variable};
use crate::language::{App, Recipe};
use crate::resource::Resource;

/// Clients that read a key themselves and refuse to work without one, even against a stub.
const CLIENT_KEYS: &[(&str, &str)] = &[
    ("openai", "OPENAI_API_KEY"),
    ("anthropic", "ANTHROPIC_API_KEY"),
    ("@anthropic-ai/sdk", "ANTHROPIC_API_KEY"),
    ("google-genai", "GEMINI_API_KEY"),
    ("@google/genai", "GEMINI_API_KEY"),
];

const SERVERS: &str = "the app finds the stack's servers through these";
const STACK: &str = "to suit the rest of the stack";
pub(crate) const MADE_UP: &str = "made up, since the app needs them";

/// What the project shows about the app's variables.
pub(crate) struct Variables {
    /// Every variable that the app may read.
    names: BTreeSet<String>,
    reads: Reads,
    /// The values that the code falls back on, and those whose form the framework sets.
    defaults: BTreeMap<String, String>,
    /// By the file that has them, best first.
    examples: Vec<Guessed<Environment>>,
}

impl Variables {
    pub fn read(app: &App, recipe: &Recipe, declared: &Declared, doubts: &mut Vec<String>) -> Self {
        let examples: Vec<_> =
            example::read(app, doubts).into_iter().chain(declared.env.iter().cloned()).collect();
        let (reads, mut defaults) = (reads::reads(app), reads::defaults(app));
        defaults.extend(recipe.variables.iter().cloned());
        let words: HashSet<_> = app
            .sources()
            .flat_map(|(_, text)| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
            .collect();
        // A settings class may read `APP_DB__HOST` into the field `host`.
        let is_mentioned = |name: &&String| {
            let field = name.rsplit("__").next().unwrap_or(name).to_lowercase();
            words.contains(name.as_str()) || words.contains(field.as_str())
        };
        let mut names: BTreeSet<_> =
            reads.keys().chain(recipe.variables.iter().map(|(name, _)| name)).cloned().collect();
        names.extend(examples.iter().flat_map(|file| file.value.keys()).filter(is_mentioned).cloned());
        names.extend(CLIENT_KEYS.iter().filter(|(client, _)| app.uses(client)).map(|(_, key)| (*key).into()));
        names.retain(|name| is_settable(name));
        Self { names, reads, defaults, examples }
    }

    /// Adds what the app needs to the draft's `[env]`. It can be called again after a resource was added.
    pub fn apply(&self, app: &App, draft: &mut Draft) {
        let mut values: Vec<_> = self.names.iter().filter_map(|name| self.value(app, name, draft)).collect();
        if draft.has(Resource::Postgres) && app.uses("github.com/lib/pq") {
            values.push(variable("PGSSLMODE", "disable", SERVERS));
        }
        let is_new = |new: &Variable| new.why == SERVERS || draft.variable(&new.value.0).is_none();
        values.retain(|it| it.value.1 != format!("${{{}}}", it.value.0) && is_new(it));
        values.sort_by_key(|it| {
            (
                [SERVERS, STACK, MADE_UP].iter().position(|why| *why == it.why).unwrap_or(usize::MAX),
                it.why.clone(),
            )
        });
        values.into_iter().for_each(|value| draft.set(value));

        let is_unfilled =
            |name: &&String| draft.variable(name).is_none() && self.connection(name, draft).is_none();
        let has_placeholder = |name: &&String| {
            self.shown(name).is_some_and(|it| !it.value.is_empty() && is_placeholder(it.value))
        };
        let unfilled = self.names.iter().filter(is_unfilled).filter(has_placeholder);
        draft.alternatives.variables = unfilled.map(|name| self.needed(name)).collect();
        let is_bucket = |name: &&String| name.contains("BUCKET");
        let buckets = self
            .names
            .iter()
            .filter(is_bucket)
            .filter_map(|name| draft.variable(name).or(self.example(name)));
        let buckets = BTreeSet::from_iter(
            buckets.filter(|it| regex!("^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$").is_match(it)).map(str::to_owned),
        );
        let main = draft.database().map(|database| database.resource).filter(|resource| resource.is_sql());
        // Phoenix reads its variables in production only.
        let has_variable = app.framework != Some("Phoenix")
            && self
                .names
                .iter()
                .any(|name| self.connection(name, draft).is_some_and(|it| it.resource == main));
        for Guessed { value: server, .. } in &mut draft.servers {
            if server.resource == Resource::S3 {
                server.buckets = buckets.iter().cloned().collect();
            } else if Some(server.resource) == main && !has_variable {
                server.login = database::login(app).unwrap_or_default();
            }
        }
    }

    /// Whether the code reads it, or the project has an example of it.
    pub fn is_known(&self, name: &str) -> bool {
        self.names.contains(name) || self.shown(name).is_some()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// A value for a variable that the app has turned out to need.
    pub fn require(&self, app: &App, name: &str, draft: &Draft) -> Variable {
        self.value(app, name, draft).unwrap_or_else(|| self.needed(name))
    }

    fn needed(&self, name: &str) -> Variable {
        match self.shown(name) {
            Some(Guessed { value, why: file }) if !is_placeholder(value) => {
                variable(name, value, format!("from {file}"))
            }
            _ => variable(name, made_up::value(name, self.example(name).unwrap_or_default()), MADE_UP),
        }
    }

    /// The value in the project's files, and the file that has it.
    fn shown(&self, name: &str) -> Option<Guessed<&str>> {
        let values = self.examples.iter().filter_map(|file| Some((file.value.get(name)?, &file.why)));
        let (value, file) = values.min_by_key(|(value, _)| is_placeholder(value))?;
        Some(Guessed { value, why: file.clone() })
    }

    /// A value that shows the variable's form.
    fn example(&self, name: &str) -> Option<&str> {
        let shown = self.shown(name).map(|it| it.value).filter(|value| !value.is_empty());
        shown.or(self.defaults.get(name).map(String::as_str))
    }

    fn value(&self, app: &App, name: &str, draft: &Draft) -> Option<Variable> {
        let unset = self.reads.get(name).copied().unwrap_or(WhenUnset::Empty);
        if let Some(connection) = self.connection(name, draft) {
            // A default that is made of other variables already leads to the stack.
            let is_composed =
                self.defaults.get(name).is_some_and(|it| it.contains('{')) && self.shown(name).is_none();
            let is_there = connection.resource.is_some_and(|resource| draft.has(resource));
            let value = self.connection_value(app, name, &connection).filter(|_| is_there && !is_composed);
            let keeps_own = connection.resource.is_none()
                && self.shown(name).is_some_and(|it| regex!("^(file|sqlite)").is_match(it.value));
            return if keeps_own { Some(self.needed(name)) } else { Some(variable(name, value?, SERVERS)) };
        }
        if let Some(value) = stack_value(app, name, draft) {
            return Some(variable(name, value, STACK));
        }
        let is_mode = regex!(r"(^|_)(DEBUG|ENV|ENVIRONMENT)$").is_match(name);
        // In production, an app may want HTTPS and built assets, and npm leaves out what a build needs.
        let shown = self
            .shown(name)
            .filter(|it| !(is_placeholder(it.value) || is_mode && it.value.starts_with("prod")));
        let is_turned_off =
            |it: &Guessed<&str>| name.ends_with("DEBUG") && regex!("(?i)^(false|0)$").is_match(it.value);
        let signing_key = regex!(
            r"^((DJANGO|FLASK|APP|AUTH|NEXTAUTH|JWT|SESSION|COOKIE|ACCESS|REFRESH|TOKEN)_)*SECRET(_KEY)?$"
        );
        let is_needed = match (shown, unset) {
            (Some(shown), WhenUnset::Default) => is_mode && !is_turned_off(&shown),
            (Some(_), _) | (None, WhenUnset::Error) => true,
            (None, WhenUnset::Empty) if signing_key.is_match(name) => true,
            (None, _) => CLIENT_KEYS.iter().any(|(client, key)| *key == name && app.uses(client)),
        };
        is_needed.then(|| self.needed(name))
    }
}

/// Whether it is a variable's name, and not one that the stack sets itself.
pub(crate) fn is_settable(name: &str) -> bool {
    let given = regex!(r"^(APP_URL|CI|HOME|LANG|PATH|PORT|PWD|PYTHONPATH|SMTP_HOST|SMTP_PORT|STUB_URL|TZ)$");
    regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(name) && !given.is_match(name)
}

/// The value for a variable whose name shows that it refers to another part of the stack, such as a port or mail.
fn stack_value(app: &App, name: &str, draft: &Draft) -> Option<String> {
    let is = |pattern: &regex::Regex| pattern.is_match(name);
    let is_migrated = draft.database().is_some_and(|database| database.migrations.value.is_some());
    let has_port = draft.web().is_some();
    let value = match name {
        _ if has_port && is(regex!(r"^(API|APP|HTTP|LISTEN|SERVER|WEB)_PORT$")) => {
            return Some(draft.web()?.port?.to_string());
        }
        _ if has_port && is(regex!(r"^((API|APP|HTTP|SERVER|LISTEN|BIND)_)+ADDR(ESS)?$")) => {
            return Some(format!("0.0.0.0:{}", draft.web()?.port?));
        }
        _ if has_port
            && is(regex!(r"^(BASE_URL|SITE_URL|SITE_ROOT|PUBLIC_URL|(NEXT|BETTER_)?AUTH_URL)$")) =>
        {
            "${APP_URL}"
        }
        _ if is(regex!(r"^(DJANGO_)?ALLOWED_HOSTS$")) && app.framework == Some("Django") => "localhost",
        _ if is(regex!(r"^(DJANGO_)?SECURE_SSL_REDIRECT$")) => "False",
        _ if is(regex!(r"^(E?MAIL|SMTP)_(HOST|SERVER)$")) => "${SMTP_HOST}",
        _ if is(regex!(r"^E?MAIL_PORT$")) => "${SMTP_PORT}",
        "FASTAPI_ENV" => "development",
        _ if is_migrated && is(regex!(r"^(AUTO_MIGRATE|RUN_MIGRATIONS|MIGRATE_ON_START(UP)?)$")) => "false",
        _ => return None,
    };
    Some(value.to_owned())
}
