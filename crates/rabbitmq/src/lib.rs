//! A real RabbitMQ in a sandbox.

mod handshake;

use async_trait::async_trait;
use sandtest_relay::Protocol;
use sandtest_sandbox::{Command, Sandbox};
use sandtest_server::{Driver, Error, Kind, Result, Site};
use sandtest_spec::config::{self, Server};

/// Erlang's own ports, moved above the kernel's range of ephemeral ports.
const NAME_SERVER_PORT: &str = "61110";
const DISTRIBUTION_PORT: &str = "61111";
/// Idle schedulers would spin, and so take the app's processors and never let the stack fall quiet.
const ERLANG_FLAGS: &str =
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none";

/// The driver of `[rabbitmq]`.
pub struct Rabbitmq(pub config::Rabbitmq);

#[async_trait]
impl Driver for Rabbitmq {
    fn kind(&self) -> Kind {
        Kind {
            name: config::Rabbitmq::NAME,
            title: config::Rabbitmq::TITLE,
            port: config::Rabbitmq::PORT,
            packages: &["rabbitmq-server"],
            relay: Some(Protocol::Amqp),
        }
    }

    fn settings(&self) -> &Server {
        &self.0.server
    }

    fn commands(&self, site: &Site) -> Vec<Command> {
        // Left to itself, Erlang would start its name server as a daemon, which a snapshot cannot hold.
        let name_server =
            site.command("lib/erlang/bin/epmd", ["-address", "127.0.0.1", "-port", NAME_SERVER_PORT]);
        let variables = [
            ("ERL_EPMD_PORT", NAME_SERVER_PORT),
            ("RABBITMQ_DIST_PORT", DISTRIBUTION_PORT),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "/tmp/plugins"),
            ("RABBITMQ_LOG", "warning"),
            ("RABBITMQ_LOGS", "-"),
            ("RABBITMQ_LOG_BASE", "/tmp"),
            ("RABBITMQ_MNESIA_BASE", &site.data),
            ("RABBITMQ_NODENAME", "rabbit@localhost"),
            ("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1"),
            ("RABBITMQ_NODE_PORT", &site.port.to_string()),
            ("RABBITMQ_PID_FILE", "/tmp/rabbitmq.pid"),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS),
            // With this the script replaces itself with the broker, which signals then reach.
            ("RUNNING_UNDER_SYSTEMD", "true"),
        ];
        vec![name_server, site.command("lib/rabbitmq/sbin/rabbitmq-server", [""; 0]).envs(variables)]
    }

    async fn probe(&self, sandbox: &Sandbox) -> Result<()> {
        let opened = handshake::open_and_close(sandbox.dial_past_faults(config::Rabbitmq::PORT).await?).await;
        opened.map_err(|error| Error::Client { server: config::Rabbitmq::TITLE, reason: error.to_string() })
    }
}
