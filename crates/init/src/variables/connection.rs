//! The variables through which an app finds a resource, and their values in the stack.

use regex::regex;

use super::Variables;
use crate::draft::Draft;
use crate::language::{App, groups};
use crate::resource::Resource;

/// A variable that says how to connect.
pub(super) struct Connection {
    /// `None` for a server that sandtest does not run.
    pub resource: Option<Resource>,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Url,
    /// `host:port`.
    Address,
    Host,
    Port,
    User,
    Password,
    Name,
    SslMode,
    /// Which kind of database it is.
    Kind,
}

/// A word of a name that stands for the app's main database.
fn is_general(word: &str) -> bool {
    regex!("^(DATABASE|DB|SQL|RDS|TYPEORM|DATASOURCE|CONNECTIONSTRINGS)$").is_match(word)
}

fn named_resource(word: &str) -> Option<Resource> {
    match word {
        "S3" | "MINIO" => Some(Resource::S3),
        "RABBITMQ" | "RABBIT" => Some(Resource::Rabbitmq),
        _ => Resource::of_scheme(&word.to_lowercase()),
    }
}

fn part(ending: &str, resource: Option<Resource>) -> Option<Part> {
    let is = |pattern: &regex::Regex| pattern.is_match(ending);
    let is_s3 = resource == Some(Resource::S3);
    Some(match ending {
        _ if is(regex!("(^|_)(URL|URI|DSN)$|^(SOURCE|(CONN(ECTION)?_?)?STRING|ENDPOINT)$")) => Part::Url,
        _ if is(regex!("(^|_)ADDR(ESS)?$")) => Part::Address,
        _ if is(regex!("(^|_)(HOST|HOSTNAME|SERVER)$")) => Part::Host,
        _ if is(regex!("(^|_)PORT$")) => Part::Port,
        "ACCESS_KEY" | "ACCESS_KEY_ID" if is_s3 => Part::User,
        "SECRET_KEY" | "SECRET_ACCESS_KEY" if is_s3 => Part::Password,
        "USER" | "USERNAME" => Part::User,
        "PASSWORD" | "PASS" | "PWD" => Part::Password,
        "NAME" | "DBNAME" | "DATABASE" | "DB" => Part::Name,
        "SSLMODE" | "SSL_MODE" => Part::SslMode,
        "" | "TYPE" | "DIALECT" | "ENGINE" | "CLIENT" | "DRIVER" | "CONNECTION" | "BACKEND" => Part::Kind,
        _ => return None,
    })
}

impl Variables {
    /// What the variable connects to, if its name or its example shows that.
    pub(super) fn connection(&self, name: &str, draft: &Draft) -> Option<Connection> {
        let main = draft.database().map(|database| database.resource);
        let (example, upper) = (self.example(name).unwrap_or_default(), name.to_uppercase());
        let upper = regex!("^PG(HOST|PORT|USER|PASSWORD|DATABASE|SSLMODE)$").replace(&upper, "PG_$1");
        let words: Vec<_> = upper.split('_').filter(|word| !word.is_empty()).collect();
        let named = words.iter().find_map(|word| named_resource(word));
        let scheme = groups(regex!(r"^(?:jdbc:)?([\w+]+)://."), example).pop();
        let in_example = scheme.as_deref().and_then(Resource::of_scheme);
        if regex!(r"CLICKHOUSE|DYNAMO|INFLUX|MSSQL|NEO4J|SQLITE|VECTOR|GEOIP|FIREBASE").is_match(&upper) {
            return None;
        }
        let Some(first) = words.iter().position(|word| is_general(word) || named_resource(word).is_some())
        else {
            let resource = in_example.or(if name == "DIRECT_URL" { main } else { None })?;
            return Some(Connection { resource: Some(resource), part: Part::Url });
        };
        let resource = named.or(in_example.filter(|it| !it.is_sql() || main.is_none())).or(main);
        if in_example.is_some()
            || words[first] == "CONNECTIONSTRINGS" && (example.contains(';') || example.is_empty())
        {
            return Some(Connection { resource, part: Part::Url });
        }
        // In `POSTGRES_DB` the last word is the part, and in `RDS_DB_NAME` the second is not.
        let rest = &words[first + 1..];
        let rest = if rest.len() > 1 && is_general(rest[0]) { &rest[1..] } else { rest };
        let part = part(&rest.join("_"), resource)?;
        let prefix = words[..first].join("_");
        let has_own_server =
            |other: &String| other.starts_with(&prefix) && regex!("(HOST|SERVER)$").is_match(other);
        let is_for_another_database = !regex!("^(|APP|API|DJANGO|SPRING|TEST)$").is_match(&prefix)
            && !matches!(part, Part::Url | Part::Address | Part::Host)
            && named.is_none()
            && !self.names.iter().any(has_own_server);
        if is_for_another_database
            || (scheme.is_some_and(|it| it.starts_with("http")) && named != Some(Resource::S3))
        {
            return None;
        }
        let has_port = regex!(r"^[\w.-]+:[0-9]+$").is_match(example);
        Some(Connection { resource, part: if has_port && part != Part::Port { Part::Address } else { part } })
    }

    /// The variable's value for the stack's `resource`, if that has such a part.
    pub(super) fn connection_value(&self, app: &App, name: &str, connection: &Connection) -> Option<String> {
        let resource = connection.resource?;
        let [url, host, user, password, database] = match resource {
            Resource::Postgres => {
                ["${DATABASE_URL}", "${PGHOST}", "${PGUSER}", "${PGPASSWORD}", "${PGDATABASE}"]
            }
            Resource::Mysql => {
                ["${MYSQL_URL}", "${MYSQL_HOST}", "${MYSQL_USER}", "${MYSQL_PASSWORD}", "${MYSQL_DATABASE}"]
            }
            Resource::Mongodb => ["${MONGODB_URL}", "localhost", "", "", "app"],
            Resource::Valkey => ["${REDIS_URL}", "localhost", "", "", ""],
            Resource::S3 => [
                "${AWS_ENDPOINT_URL_S3}",
                "127.0.0.1",
                "${AWS_ACCESS_KEY_ID}",
                "${AWS_SECRET_ACCESS_KEY}",
                "",
            ],
            Resource::Rabbitmq => ["${AMQP_URL}", "localhost", "guest", "guest", ""],
        };
        let (example, port) = (self.example(name).unwrap_or_default(), resource.port());
        let value = match connection.part {
            Part::Url if resource.is_sql() && example.starts_with("jdbc:") => {
                let scheme = if resource == Resource::Mysql { "mysql" } else { "postgresql" };
                format!("jdbc:{scheme}://{host}:{port}/{database}")
            }
            Part::Url if resource.is_sql() && name.starts_with("ConnectionStrings") => {
                format!("Server={host};Port={port};Database={database};User Id={user};Password={password}")
            }
            Part::Url if resource.is_sql() => match scheme(app, resource, example) {
                Some(scheme) => format!("{scheme}://{user}:{password}@{host}/{database}"),
                None => url.to_owned(),
            },
            // The number after the port is that of one of Valkey's databases.
            Part::Url if resource == Resource::Valkey => {
                format!("{url}{}", groups(regex!("(/[0-9]+)$"), example).concat())
            }
            Part::Url => url.to_owned(),
            Part::Address => format!("{host}:{port}"),
            Part::Host => host.to_owned(),
            Part::Port => port.to_string(),
            Part::User => user.to_owned(),
            Part::Password => password.to_owned(),
            Part::Name => database.to_owned(),
            Part::SslMode => "disable".into(),
            Part::Kind => self.kind(app, name, resource)?,
        };
        (!value.is_empty()).then_some(value)
    }

    /// For a variable that chooses among databases: how the project spells this one.
    fn kind(&self, app: &App, name: &str, resource: Resource) -> Option<String> {
        let shown = self.examples.iter().filter_map(|file| file.value.get(name)).cloned();
        let is_mention =
            |line: &&str| line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
        let mentions = app
            .sources()
            .filter(|(_, text)| text.contains(name))
            .flat_map(|(_, text)| text.lines().filter(is_mention));
        let quoted = mentions.flat_map(|line| groups(regex!(r#"["']([a-z][\w.+]*)["']"#), line));
        let is_spelling =
            |word: &String| Resource::of_scheme(word.rsplit('.').next().unwrap_or(word)) == Some(resource);
        let usual = match (app.framework, resource) {
            _ if !name.contains('_') => None,
            (Some("Django"), Resource::Postgres) if name.ends_with("ENGINE") => {
                Some("django.db.backends.postgresql")
            }
            (Some("Django"), Resource::Mysql) if name.ends_with("ENGINE") => Some("django.db.backends.mysql"),
            (Some("Laravel"), Resource::Postgres) => Some("pgsql"),
            (Some("Laravel"), Resource::Mysql) => Some("mysql"),
            (_, Resource::Postgres | Resource::Mysql)
                if self.example(name).is_some_and(|it| it.contains("sqlite")) =>
            {
                Some(resource.table())
            }
            _ => None,
        };
        shown.chain(quoted).find(is_spelling).or(usual.map(Into::into))
    }
}

/// The scheme that the app needs in a URL, if it is not the usual one. SQLAlchemy takes its driver from there.
fn scheme(app: &App, resource: Resource, example: &str) -> Option<String> {
    let shown = groups(regex!(r"^(\w+\+\w+|mysql2|postgis|trilogy):"), example).pop();
    if let Some(shown) = shown.filter(|shown| Resource::of_scheme(shown) == Some(resource)) {
        return Some(shown);
    }
    app.dependency(regex!("^(sqlalchemy|sqlmodel|flask-sqlalchemy|advanced-alchemy|litestar/sqlalchemy|fastapi-users/sqlalchemy)$"))?;
    if app.find(regex!(r"replace\([^)]*postgresql\+|drivername=")).is_some() {
        return None;
    }
    let is_async = app.find(regex!("create_async_engine")).is_some();
    let drivers: &[_] = match (resource, is_async) {
        (Resource::Postgres, true) => &["asyncpg", "psycopg"],
        (Resource::Postgres, false) if app.uses_any(&["psycopg2", "psycopg2-binary"]).is_some() => &[],
        (Resource::Postgres, false) => &["psycopg", "pg8000"],
        (_, true) => &["aiomysql", "asyncmy"],
        (_, false) => &["pymysql"],
    };
    Some(format!(
        "{}+{}",
        if resource == Resource::Mysql { "mysql" } else { "postgresql" },
        app.uses_any(drivers)?
    ))
}
