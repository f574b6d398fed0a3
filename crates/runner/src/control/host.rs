//! Serving a runner on the host, which reaches its stack on free ports of the host's loopback.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Connection, Destination, HostListener};
use sandtest_spec::config::{Env, Environment, SMTP_HOST, SMTP_PORT, STUB_URL};

use super::addresses::Addresses;
use super::api::Refusal;
use super::session::Session;
use super::{Server, http};
use crate::{Error, Result};

/// Each takes a descriptor for as long as its session lasts.
const MAX_DESTINATIONS: usize = 512;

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

/// The port on which the runner reaches `destination`, as the session's stack would.
pub(super) async fn publish(session: &Session, destination: Destination) -> Result<u16, Refusal> {
    let mut ports = session.ports.lock().await;
    if let Some((_, port)) = ports.iter().find(|(other, _)| *other == destination) {
        return Ok(*port);
    } else if ports.len() >= MAX_DESTINATIONS {
        return Err(Refusal::invalid(format!(
            "one process may call {MAX_DESTINATIONS} hosts; use more workers"
        )));
    }
    let ((listener, port), gateway, ended) = (bind().await?, session.gateway.clone(), session.ended.clone());
    ports.push((destination.clone(), port));
    tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
        loop {
            let (client, gateway, destination) =
                (accept(&listener).await, gateway.clone(), destination.clone());
            let forwarding = async move { gateway.forward(client, destination, Vec::new()).await };
            tokio::spawn(ended.clone().run_until_cancelled_owned(forwarding));
        }
    }));
    Ok(port)
}

/// Gives each server of the session's stack a port, and returns the stack's variables with those ports.
pub(super) async fn publish_stack(session: &Session) -> Result<Environment, Refusal> {
    let config = &*session.server.config;
    let ports = config.services.values().filter_map(|service| service.port);
    let local = ports.chain(config.resources().map(|resource| resource.port)).map(Destination::loopback);
    let mail = Destination { host: SMTP_HOST.into(), port: SMTP_PORT };
    let stubs = Destination { host: STUB_URL.trim_start_matches("http://").into(), port: 80 };
    let mut published = Vec::new();
    for destination in local.chain([mail, stubs]).collect::<Vec<_>>() {
        published.push((destination.clone(), publish(session, destination).await?));
    }

    let own = config.variables();
    let host = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let base = host.filter(|(name, _)| !config.secrets.contains_key(name)).chain(own.clone()).collect();
    let mut variables =
        config.environment(base, &Env::default(), &|name| std::env::var(name).ok()).map_err(Error::from)?;
    variables
        .retain(|name, _| own.contains_key(name) || config.env.names().any(|configured| configured == name));
    // That socket is in the sandbox.
    variables.shift_remove("MYSQL_UNIX_PORT");
    let addresses = Addresses { config, published };
    variables.iter_mut().for_each(|(name, value)| *value = addresses.translate(name, value));
    Ok(variables)
}

pub(super) async fn bind() -> Result<(HostListener, u16)> {
    let listener = HostListener::bind((Ipv4Addr::LOCALHOST, 0).into()).await.map_err(Error::Listen)?;
    let port = listener.address().port();
    Ok((listener, port))
}

pub(super) async fn accept(listener: &HostListener) -> Connection {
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
