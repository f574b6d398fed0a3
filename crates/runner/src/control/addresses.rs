//! Rewrites a stack's addresses to the ports that stand for them on the host.

use regex::{Captures, regex};
use sandtest_sandbox::Destination;
use sandtest_spec::Config;
use sandtest_spec::config::{Mongodb, Mysql, Postgres, Rabbitmq, Valkey};

pub(super) struct Addresses<'a> {
    pub config: &'a Config,
    /// Each server, with its port on the host.
    pub published: Vec<(Destination, u16)>,
}

impl Addresses<'_> {
    /// Replaces the stack's addresses in the value of a variable.
    pub fn translate(&self, name: &str, value: &str) -> String {
        let name = name.to_ascii_uppercase();
        if name.contains("PORT")
            && let Some(port) = value.parse().ok().and_then(|port| self.outer_port(port))
        {
            return port.to_string();
        } else if regex!("HOST(NAME)?$|SERVER$").is_match(&name) && self.own_host(value).is_some() {
            return host_name(value).into();
        }
        let address =
            regex!(r"(?<scheme>[a-z][\w+]*://(?:[^/@\s]*@)?)?(?<host>[\w.-]+|\[::1\])(?::(?<port>\d+))?");
        let mut value = address
            .replace_all(value, |it: &Captures<'_>| self.address(it).unwrap_or_else(|| it[0].into()))
            .into_owned();
        // A driver would otherwise ask the replica set for its members, and get their addresses in the sandbox.
        if value.starts_with("mongodb://")
            && self.config.mongodb.is_some()
            && !value.contains("directConnection")
        {
            let (has_query, has_path) = (value.contains('?'), value.matches('/').count() > 2);
            value += if has_query {
                "&"
            } else if has_path {
                "?"
            } else {
                "/?"
            };
            value += "directConnection=true";
        }
        value
    }

    fn outer_port(&self, port: u16) -> Option<u16> {
        self.published.iter().find(|(inner, _)| inner.port == port).map(|(_, outer)| *outer)
    }

    fn address(&self, found: &Captures<'_>) -> Option<String> {
        let scheme = found.name("scheme").map_or("", |it| it.as_str());
        let port = match found.name("port") {
            Some(port) => port.as_str().parse().ok()?,
            None => usual_port(scheme.trim_start_matches("jdbc:").split(['+', ':']).next()?)?,
        };
        let destination = Destination { host: self.own_host(&found["host"])?.into(), port };
        let (_, outer) = self.published.iter().find(|(inner, _)| *inner == destination)?;
        Some(format!("{scheme}{}:{outer}", host_name(&found["host"])))
    }

    /// The host of a [`Destination`] for `name`, if that leads to the stack.
    fn own_host(&self, name: &str) -> Option<&str> {
        let is_local = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].contains(&name)
            || self.config.local_hosts().iter().any(|host| host.pattern.matches(name, 0));
        let wanted = if is_local { Destination::LOOPBACK } else { name };
        self.published.iter().map(|(inner, _)| inner.host.as_str()).find(|host| *host == wanted)
    }
}

/// An app may check the name that it is called by, and some clients treat an address differently from a name.
fn host_name(inside: &str) -> &'static str {
    if inside == "localhost" { "localhost" } else { "127.0.0.1" }
}

fn usual_port(scheme: &str) -> Option<u16> {
    match scheme {
        "http" => Some(80),
        "https" => Some(443),
        "postgres" | "postgresql" => Some(Postgres::PORT),
        "mysql" => Some(Mysql::PORT),
        "mongodb" => Some(Mongodb::PORT),
        "redis" | "valkey" => Some(Valkey::PORT),
        "amqp" => Some(Rabbitmq::PORT),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use sandtest_spec::Loader;
    use sandtest_spec::config::SMTP_HOST;

    use super::*;

    #[test]
    fn the_stacks_addresses_become_the_hosts_and_others_stay() {
        let toml = "postgres.hosts = ['db']\nmongodb = {}\nservices.api = { run = 'x', port = 8080 }";
        let config = Loader::new("/p", |_| Ok(toml.as_bytes())).config("/p/sandtest.toml".as_ref()).unwrap();
        let mut published = [8080, 5432, 27017].map(|port| (Destination::loopback(port), port + 1)).to_vec();
        published.push((Destination { host: SMTP_HOST.into(), port: 587 }, 588));
        let addresses = Addresses { config: &config, published };
        for (name, inside, outside) in [
            ("APP_URL", "http://localhost:8080", "http://localhost:8081"),
            ("DSN", "postgresql+asyncpg://a:5432@db/x", "postgresql+asyncpg://a:5432@127.0.0.1:5433/x"),
            ("DSN", "jdbc:postgresql://localhost/x", "jdbc:postgresql://localhost:5433/x"),
            ("PEERS", "api:8080,example.com:8080", "127.0.0.1:8081,example.com:8080"),
            ("MONGO", "mongodb://localhost:27017", "mongodb://localhost:27018/?directConnection=true"),
            ("DB_HOST", "db", "127.0.0.1"),
            ("DB_NAME", "db", "db"),
            ("PGPORT", "5432", "5433"),
            ("LIMIT", "5432", "5432"),
            ("SMTP_HOST", SMTP_HOST, "127.0.0.1"),
            ("SMTP_PORT", "587", "588"),
            ("FRONT", "http://localhost:3000", "http://localhost:3000"),
        ] {
            assert_eq!(addresses.translate(name, inside), outside);
        }
    }
}
