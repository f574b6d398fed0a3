//! sandtest's own connections to the server, and a test's commands.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ProtocolVersion, RedisConnectionInfo, cmd};
use sandtest_relay::OWN_CLIENT;
use sandtest_sandbox::Sandbox;
use sandtest_spec::config::Valkey;
use serde_json::Value;

use crate::error::Result;

/// Why the server refused a command.
pub struct Refusal {
    /// The first word of its error, such as `WRONGTYPE`.
    pub code: String,
    /// The rest.
    pub message: String,
}

pub(crate) async fn connect(
    sandbox: &Sandbox,
    port: u16,
    protocol: ProtocolVersion,
    timeout: Option<Duration>,
) -> Result<MultiplexedConnection> {
    let info = RedisConnectionInfo::default().set_skip_set_lib_name().set_protocol(protocol);
    let config = AsyncConnectionConfig::new().set_response_timeout(timeout);
    let (connection, driver) =
        MultiplexedConnection::new_with_config(&info, sandbox.dial_past_faults(port).await?, config).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// Runs one command on a connection of its own, which is not traced. The deadline is the caller's.
pub async fn run(
    sandbox: &Sandbox,
    database: u32,
    words: &[String],
) -> sandtest_resource::Result<Result<Value, Refusal>> {
    // Version 3 of the protocol tells a map from a list.
    let mut connection = connect(sandbox, Valkey::PORT, ProtocolVersion::RESP3, None).await?;
    let mut commands = [cmd("CLIENT"), cmd("SELECT"), redis::Cmd::new()];
    commands[0].arg("SETNAME").arg(OWN_CLIENT);
    commands[1].arg(database);
    commands[2].arg(words);
    let mut reply = Value::Null;
    for command in commands {
        reply = match connection.send_packed_command(&command).await.map_err(crate::error::Error::from)? {
            redis::Value::ServerError(error) => {
                return Ok(Err(Refusal {
                    code: error.code().into(),
                    message: error.details().unwrap_or_default().into(),
                }));
            }
            value => json(value),
        };
    }
    Ok(Ok(reply))
}

fn json(value: redis::Value) -> Value {
    use redis::Value as Reply;
    let key = |key| match json(key) {
        Value::String(text) => text,
        other => other.to_string(),
    };
    match value {
        Reply::Nil => Value::Null,
        Reply::Okay => "OK".into(),
        Reply::Int(number) => number.into(),
        Reply::Double(number) if number.is_finite() => number.into(),
        Reply::Double(number) => number.to_string().into(),
        Reply::Boolean(flag) => flag.into(),
        Reply::BulkString(bytes) => String::from_utf8_lossy(&bytes).into(),
        Reply::SimpleString(text) | Reply::VerbatimString { text, .. } => text.into(),
        Reply::Array(items) | Reply::Set(items) => items.into_iter().map(json).collect(),
        Reply::Map(entries) => entries.into_iter().map(|(name, value)| (key(name), json(value))).collect(),
        other => format!("{other:?}").into(),
    }
}
