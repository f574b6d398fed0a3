//! The variables that an app needs: above all, those that carry the database's address.

mod example;
mod reads;

use std::collections::BTreeSet;

use regex::regex;

use self::example::Example;
use self::reads::{Reads, WhenUnset};
use crate::draft::{Variable, variable};
use crate::language::{App, groups};

/// Long enough for any framework's signing key.
const MADE_UP_SECRET: &str = "made-up-for-tests-0123456789-abcdefghijklmnopqrstuvwxyz-0123456789";

/// Clients that read a key themselves and refuse to work without one, even against a stub.
const CLIENT_KEYS: &[(&str, &str)] = &[
    ("openai", "OPENAI_API_KEY"),
    ("anthropic", "ANTHROPIC_API_KEY"),
    ("@anthropic-ai/sdk", "ANTHROPIC_API_KEY"),
    ("google-genai", "GEMINI_API_KEY"),
    ("@google/genai", "GEMINI_API_KEY"),
];

const DATABASE: &str = "the app finds its database through these";
const STACK: &str = "to suit the rest of the stack";
const MADE_UP: &str = "made up, since the app needs them";

/// What the stack provides to the app.
#[derive(Clone, Copy, Default)]
pub(crate) struct StackFacts {
    pub has_postgres: bool,
    /// Whether sandtest migrates, so that the app must not.
    pub is_migrated: bool,
    pub has_redis: bool,
    pub port: Option<u16>,
}

/// What `[env]` needs.
pub(crate) struct Variables {
    pub values: Vec<Variable>,
    /// The variables through which the app finds Postgres, also those that every stack sets.
    pub to_database: Vec<String>,
}

struct Evidence<'a> {
    app: &'a App,
    reads: Reads,
    example: Example,
    stack: StackFacts,
}

pub(crate) fn guess(app: &App, stack: StackFacts, doubts: &mut Vec<String>) -> Variables {
    let evidence = Evidence { app, reads: reads::reads(app), example: Example::find(app, doubts), stack };
    let names = evidence.names();
    let to_database = |name: &&String| stack.has_postgres && evidence.database_value(name).is_some();
    let to_database = names.iter().filter(to_database).cloned().collect();
    let mut values: Vec<_> = names.iter().filter_map(|name| evidence.value(name)).collect();
    if stack.has_postgres && app.uses("github.com/lib/pq") {
        values.push(variable("PGSSLMODE", "disable", DATABASE));
    }
    values.retain(|variable| variable.value.1 != format!("${{{}}}", variable.value.0));
    values.sort_by_key(|variable| {
        [DATABASE, STACK, MADE_UP].iter().position(|why| *why == variable.why).unwrap_or(usize::MAX)
    });
    Variables { values, to_database }
}

impl Evidence<'_> {
    /// Every variable that the app may read.
    fn names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self.reads.keys().cloned().collect();
        let is_mentioned = |name: &&String| {
            let spellings = [(*name).clone(), name.to_lowercase()];
            self.app.sources().any(|(_, text)| spellings.iter().any(|name| text.contains(name)))
        };
        names.extend(self.example.values.keys().filter(is_mentioned).cloned());
        names.extend(
            CLIENT_KEYS.iter().filter(|(client, _)| self.app.uses(client)).map(|(_, key)| (*key).into()),
        );
        if self.app.find(regex!(r"dj_database_url\.config\(|env\.db(_url)?\(\s*(\)|default)")).is_some() {
            names.insert("DATABASE_URL".into());
        }
        // The stack sets these itself.
        let given = regex!(r"^(APP_URL|HOME|LANG|PATH|PORT|PWD|SMTP_HOST|SMTP_PORT|STUB_URL|TZ)$");
        names.retain(|name| regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(name) && !given.is_match(name));
        names
    }

    fn value(&self, name: &str) -> Option<Variable> {
        if let Some(value) = self.database_value(name) {
            return self.stack.has_postgres.then(|| variable(name, value, DATABASE));
        }
        if let Some(value) = self.stack_value(name) {
            return Some(variable(name, value, STACK));
        }
        let unset = self.reads.get(name).copied().unwrap_or(WhenUnset::Empty);
        let is_mode = regex!(r"(^|_)(DEBUG|ENV|ENVIRONMENT)$").is_match(name);
        // With `NODE_ENV=production`, npm would not install what the build needs.
        let example = self.example.value(name).filter(|value| (name, *value) != ("NODE_ENV", "production"));
        if let Some(value) = example
            && (unset != WhenUnset::Default || is_mode)
        {
            return Some(variable(name, value, format!("from {}", self.example.path)));
        }
        let signing_key =
            regex!(r"^((DJANGO|FLASK|APP|AUTH|JWT|SESSION|COOKIE|ACCESS|REFRESH|TOKEN)_)*SECRET(_KEY)?$");
        let is_needed = unset == WhenUnset::Error
            || (unset == WhenUnset::Empty && signing_key.is_match(name))
            || CLIENT_KEYS.iter().any(|(client, key)| *key == name && self.app.uses(client));
        is_needed.then(|| variable(name, made_up(name), MADE_UP))
    }

    /// The value for a variable whose name or example shows that it configures the database connection.
    fn database_value(&self, name: &str) -> Option<String> {
        let example = self.example.values.get(name).map_or("", String::as_str);
        let other_database =
            regex!(r"CLICKHOUSE|DYNAMO|INFLUX|MARIA|MONGO|MSSQL|MYSQL|NEO4J|REDIS|SQLITE|VECTOR");
        let shape =
            regex!(r"^(?:\w+_)?(?:DATABASE|DB|PG|POSTGRES|POSTGRESQL|PSQL|RDS|SQL|TYPEORM)_?([A-Z_]*)$");
        if name == "DIRECT_URL" || regex!(r"^postgres[\w+]*://").is_match(example) {
            return Some(self.url(example));
        }
        let whole = regex!(r"^(?:\w+_)?(?:PG|POSTGRES|POSTGRESQL|SQL|TYPEORM)_?(?:DATABASE|DB)$");
        let part = if whole.is_match(name) { "NAME".into() } else { groups(shape, name).pop()? };
        let value = match part.as_str() {
            _ if other_database.is_match(name) => return None,
            "URL" | "URI" | "DSN" | "SOURCE" | "CONNECTION_STRING" | "CONNECTION_URL" | "CONN_STRING"
            | "STRING" => {
                return Some(self.url(example));
            }
            "HOST" | "HOSTNAME" | "SERVER" => "${PGHOST}",
            "PORT" => "${PGPORT}",
            "USER" | "USERNAME" => "${PGUSER}",
            "PASSWORD" | "PASS" | "PWD" => "${PGPASSWORD}",
            "NAME" | "DBNAME" | "DATABASE" => "${PGDATABASE}",
            "SSLMODE" | "SSL_MODE" => "disable",
            "" | "TYPE" | "DIALECT" | "ENGINE" | "CLIENT" | "DRIVER" | "CONNECTION" => {
                return self.kind(name);
            }
            _ => return None,
        };
        Some(value.to_owned())
    }

    /// For a variable that chooses among databases: how the project spells Postgres.
    fn kind(&self, name: &str) -> Option<String> {
        let spelling = regex!(r#"(?:^|["'])((?:django\.db\.backends\.)?postgres(?:ql)?|pg)(?:$|["'])"#);
        let mentions = self.app.sources().flat_map(|(_, text)| text.lines());
        let mentions = mentions
            .filter(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name));
        let lines = self.example.value(name).into_iter().chain(mentions);
        let is_django = self.app.framework == Some("Django") && name.ends_with("ENGINE");
        lines
            .flat_map(|line| groups(spelling, line))
            .next()
            .or(is_django.then(|| "django.db.backends.postgresql".into()))
    }

    /// SQLAlchemy takes its driver from the URL, and assumes psycopg2.
    fn url(&self, example: &str) -> String {
        let app = self.app;
        let needs_driver = app.uses_any(&["sqlalchemy", "sqlmodel", "flask-sqlalchemy"]).is_some()
            && app.find(regex!(r"replace\([^)]*postgresql\+|drivername=")).is_none();
        let driver = match groups(regex!(r"^postgres\w*\+(\w+):"), example).pop() {
            Some(driver) => Some(driver),
            None if !needs_driver => None,
            None if app.uses("asyncpg") && app.find(regex!("create_async_engine")).is_some() => {
                Some("asyncpg".into())
            }
            None if app.uses_any(&["psycopg2", "psycopg2-binary"]).is_some() => None,
            None => app.uses_any(&["psycopg", "pg8000"]).map(Into::into),
        };
        driver.map_or("${DATABASE_URL}".into(), |driver| {
            format!("postgresql+{driver}://${{PGUSER}}:${{PGPASSWORD}}@${{PGHOST}}/${{PGDATABASE}}")
        })
    }

    /// The value for a variable whose name shows that it refers to another part of the stack, such as a port,
    /// mail or Redis.
    fn stack_value(&self, name: &str) -> Option<String> {
        let StackFacts { is_migrated, has_redis, port, .. } = self.stack;
        let is_redis_url = self.example.values.get(name).is_some_and(|value| value.starts_with("redis://"));
        let is = |pattern: &regex::Regex| pattern.is_match(name);
        Some(match port {
            Some(port) if is(regex!(r"^(API|APP|HTTP|LISTEN|SERVER|WEB)_PORT$")) => port.to_string(),
            Some(port) if is(regex!(r"^((API|APP|HTTP|SERVER|LISTEN|BIND)_)+ADDR(ESS)?$")) => {
                format!("0.0.0.0:{port}")
            }
            _ if is(regex!(r"^(DJANGO_)?ALLOWED_HOSTS$")) && self.app.framework == Some("Django") => {
                "localhost".into()
            }
            _ if is(regex!(r"^(E?MAIL|SMTP)_(HOST|SERVER)$")) => "${SMTP_HOST}".into(),
            _ if is(regex!(r"^E?MAIL_PORT$")) => "${SMTP_PORT}".into(),
            _ if name == "FASTAPI_ENV" => "development".into(),
            _ if is_migrated && is(regex!(r"^(AUTO_MIGRATE|RUN_MIGRATIONS|MIGRATE_ON_START(UP)?)$")) => {
                "false".into()
            }
            _ if !has_redis => return None,
            _ if is_redis_url || is(regex!(r"REDIS_UR[IL]$")) => "redis://localhost:6379".into(),
            _ if is(regex!(r"REDIS_ADDR(ESS)?$")) => "localhost:6379".into(),
            _ if is(regex!(r"REDIS_HOST$")) => "localhost".into(),
            _ if is(regex!(r"REDIS_PORT$")) => "6379".into(),
            _ => return None,
        })
    }
}

/// A value of the shape that the name suggests.
fn made_up(name: &str) -> &'static str {
    match name.rsplit('_').next().unwrap_or_default() {
        "EMAIL" | "SUPERUSER" => "tester@example.com",
        "URL" | "URI" | "ENDPOINT" | "ORIGIN" => "${STUB_URL}",
        "HOST" | "DOMAIN" => "localhost",
        "DEBUG" | "ENABLED" | "TLS" | "SSL" => "false",
        "ENV" | "ENVIRONMENT" => "development",
        "PORT" | "SECONDS" | "MINUTES" | "HOURS" | "DAYS" | "SIZE" | "TIMEOUT" | "TTL" => "60",
        "ALGORITHM" => "HS256",
        _ if regex!("SECRET|HMAC|SIGNING").is_match(name) => MADE_UP_SECRET,
        _ => "made-up-for-tests",
    }
}
