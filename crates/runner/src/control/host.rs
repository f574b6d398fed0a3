//! Serving a runner on the host, which reaches its stack on free ports of the host's loopback.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use regex::{Captures, regex};
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Connection, Destination, HostListener};
use sandtest_spec::Config;
use sandtest_spec::config::{Env, Environment, Mongodb, SMTP_HOST, SMTP_PORT, STUB_URL};

use super::session::Session;
use super::{Server, http};
use crate::{Error, Result};

/// Serves the API, and returns its port.
pub(super) async fn serve(server: &Arc<Server>) -> Result<u16> {
    let ((listener, port), owner) = (bind().await?, server.clone());
    server.spawn(async move {
        loop {
            owner.spawn(http::serve(owner.clone(), accept(&listener).await));
        }
    });
    Ok(port)
}

/// Gives each server of the session's stack a port, and returns the stack's variables with those ports.
pub(super) async fn publish(server: &Arc<Server>, session: &Arc<Session>) -> Result<Environment> {
    let config = &*server.config;
    let ports = config.services.values().filter_map(|service| service.port);
    let local = ports.chain(config.resources().map(|resource| resource.port)).map(Destination::loopback);
    let mail = Destination { host: SMTP_HOST.into(), port: SMTP_PORT };
    let stubs = Destination { host: STUB_URL.trim_start_matches("http://").into(), port: 80 };
    let mut published = Vec::new();
    for destination in local.chain([mail, stubs]) {
        let ((listener, port), owner, session) = (bind().await?, server.clone(), session.clone());
        published.push((destination.clone(), port));
        let ended = session.ended.clone();
        let serving = async move {
            loop {
                let (client, session, destination) =
                    (accept(&listener).await, session.clone(), destination.clone());
                owner.spawn(async move { session.forward(client, destination).await });
            }
        };
        server.spawn(async move { ended.run_until_cancelled(serving).await.unwrap_or_default() });
    }

    let own = config.variables();
    let host = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let base = host.filter(|(name, _)| !config.secrets.contains_key(name)).chain(own.clone()).collect();
    let mut variables = config.environment(base, &Env::default(), &|name| std::env::var(name).ok())?;
    variables
        .retain(|name, _| own.contains_key(name) || config.env.names().any(|configured| configured == name));
    // That socket is in the sandbox.
    variables.shift_remove("MYSQL_UNIX_PORT");
    let addresses = Addresses { config, published };
    variables.iter_mut().for_each(|(name, value)| *value = addresses.translate(name, value));
    Ok(variables)
}

struct Addresses<'a> {
    config: &'a Config,
    /// Each server, with its port on the host.
    published: Vec<(Destination, u16)>,
}

impl Addresses<'_> {
    /// Replaces the stack's addresses in the value of a variable.
    fn translate(&self, name: &str, value: &str) -> String {
        let name = name.to_ascii_uppercase();
        let ports: HashMap<_, _> = self.published.iter().map(|(inner, outer)| (inner.port, *outer)).collect();
        if name.contains("PORT")
            && let Some(port) = value.parse().ok().and_then(|port| ports.get(&port))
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
            && ports.contains_key(&Mongodb::PORT)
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
        "postgres" | "postgresql" => Some(5432),
        "mysql" => Some(3306),
        "mongodb" => Some(27017),
        "redis" | "valkey" => Some(6379),
        "amqp" => Some(5672),
        _ => None,
    }
}

async fn bind() -> Result<(HostListener, u16)> {
    let listener = HostListener::bind((Ipv4Addr::LOCALHOST, 0).into()).await.map_err(Error::Listen)?;
    let port = listener.address().port();
    Ok((listener, port))
}

async fn accept(listener: &HostListener) -> Connection {
    loop {
        match listener.accept().await {
            Ok(connection) => {
                connection.set_nodelay(true).log_ignored();
                return Connection::Left(connection);
            }
            // Out of descriptors, most likely. The connection waits in the backlog until one is free.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use sandtest_spec::Loader;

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
