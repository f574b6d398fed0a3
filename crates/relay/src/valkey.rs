//! Pairs Valkey's commands with their replies.

use std::collections::VecDeque;

use sandtest_resource::{Record, blank_numbers};

use crate::resp::{Reader, Value};
use crate::{Decoder, OWN_CLIENT, Opaque, Sender};

/// How many of a command's words are shown.
const MAX_WORDS: usize = 12;
/// These are recorded only if they fail.
const HOUSEKEEPING: &[&str] = &[
    "AUTH", "CLIENT", "COMMAND", "DISCARD", "EXEC", "HELLO", "INFO", "MULTI", "PING", "QUIT", "SELECT",
    "UNWATCH",
];
/// After these, replies no longer come one for each command.
const UNPAIRED: &[&str] = &["MONITOR", "PSUBSCRIBE", "PSYNC", "SSUBSCRIBE", "SUBSCRIBE", "SYNC"];
/// These may have a password among their words.
const SECRET: &[&str] = &["ACL", "AUTH", "HELLO", "MIGRATE"];

#[derive(Default)]
pub(crate) struct Connection {
    commands: Reader,
    replies: Reader,
    waiting: VecDeque<Command>,
    /// The commands of an open transaction, whose replies come with `EXEC`.
    queued: Vec<Command>,
    is_unpaired: bool,
    database: Option<String>,
}

struct Command {
    /// In upper case.
    name: String,
    arguments: Vec<String>,
}

impl Decoder for Connection {
    fn feed(&mut self, sender: Sender, mut bytes: &[u8], records: &mut Vec<Record>) -> Result<(), Opaque> {
        match sender {
            Sender::Client => {
                while let Some(value) = self.commands.next(&mut bytes, true)? {
                    if let Some(command) = Command::new(&value) {
                        self.send(command, records)?;
                    }
                }
            }
            Sender::Server => {
                while let Some(reply) = self.replies.next(&mut bytes, false)? {
                    if reply != Value::Push
                        && let Some(command) = self.waiting.pop_front()
                    {
                        self.receive(command, reply, records);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Connection {
    fn send(&mut self, command: Command, records: &mut Vec<Record>) -> Result<(), Opaque> {
        let client_says = |word: &str| {
            command.name == "CLIENT"
                && command.arguments.first().is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        if client_says("SETNAME") && command.arguments[1..] == [OWN_CLIENT] {
            return Err(Opaque);
        }
        self.is_unpaired |= UNPAIRED.contains(&&*command.name) || client_says("REPLY");
        if self.is_unpaired {
            records.extend(self.record(&command, None));
        } else {
            self.waiting.push_back(command);
        }
        Ok(())
    }

    fn receive(&mut self, command: Command, reply: Value, records: &mut Vec<Record>) {
        match (&*command.name, reply) {
            ("EXEC", Value::List(replies)) => {
                let mut replies = replies.iter();
                for queued in std::mem::take(&mut self.queued) {
                    records.extend(self.record(&queued, replies.next()));
                }
            }
            ("EXEC" | "DISCARD", reply) => {
                self.queued.clear();
                let aborted = Value::Error(b"not run, since a watched key had changed".into());
                records.extend(
                    self.record(&command, Some(if reply == Value::Null { &aborted } else { &reply })),
                );
            }
            (_, Value::Text(text)) if text == b"QUEUED" => self.queued.push(command),
            ("SELECT", Value::Text(_)) => self.database = command.arguments.into_iter().find(|it| it != "0"),
            (_, reply) => records.extend(self.record(&command, Some(&reply))),
        }
    }

    fn record(&self, Command { name, arguments }: &Command, reply: Option<&Value>) -> Option<Record> {
        let failed = matches!(reply, Some(Value::Error(_)));
        if HOUSEKEEPING.contains(&&**name) && !failed {
            return None;
        }
        let mut words = vec![name.as_str()];
        if !SECRET.contains(&&**name) {
            words.extend(arguments.iter().map(String::as_str));
        }
        let place = self.database.as_ref().map(|number| format!(" (database {number})")).unwrap_or_default();
        let (kind, outcome) = reply.map(|reply| outcome(name, reply)).unwrap_or_default();
        let key = arguments.first().map(|key| blank_numbers(key)).unwrap_or_default();
        Some(Record {
            text: words.join(" ") + &place,
            outcome,
            failed,
            shape: format!("{name} {key}{place} {kind}"),
        })
    }
}

impl Command {
    fn new(value: &Value) -> Option<Self> {
        let Value::List(words) = value else { return None };
        let (name, rest) = words.split_first()?;
        let more = (words.len() > MAX_WORDS).then(|| "…".to_owned());
        let arguments = rest.iter().take(MAX_WORDS - 1).map(Value::to_string).chain(more).collect();
        Some(Self { name: name.to_string().to_ascii_uppercase(), arguments })
    }
}

/// Whether a lookup was a hit or a miss, and the reply as it is shown.
fn outcome(name: &str, reply: &Value) -> (&'static str, String) {
    let is_hit = match (name, reply) {
        (_, Value::Error(_)) => return ("", reply.to_string()),
        ("GET" | "GETDEL" | "GETEX" | "HGET", _) => *reply != Value::Null,
        ("HGETALL" | "LRANGE" | "SMEMBERS" | "ZRANGE", Value::List(items)) => !items.is_empty(),
        ("EXISTS" | "HEXISTS" | "SISMEMBER", Value::Text(count)) => count != b"0",
        ("HMGET" | "MGET", Value::List(items)) => {
            let hits = items.iter().filter(|item| **item != Value::Null).count();
            return ("", format!("{hits} hit, {} missed", items.len() - hits));
        }
        _ => return ("", reply.to_string()),
    };
    if is_hit { ("hit", format!("hit: {reply}")) } else { ("miss", "miss".to_owned()) }
}

#[cfg(test)]
mod tests {
    use crate::Protocol;
    use crate::Sender::{Client, Server};
    use crate::tests::decode;

    fn lines(commands: &[u8], replies: &[u8]) -> Vec<String> {
        decode(Protocol::Valkey, &[(Client, commands), (Server, replies)])
    }

    #[test]
    fn a_lookup_is_a_hit_a_miss_or_an_error_in_both_versions_of_the_protocol() {
        let commands = b"*2\r\n$3\r\nget\r\n$1\r\na\r\nGET b\r\nGET c\r\nGET d\r\nHGETALL e\r\nMGET a b\r\n";
        let replies =
            b"$0\r\n\r\n$-1\r\n>1\r\n+x\r\n_\r\n-WRONGTYPE\r\n%1\r\n+k\r\n:1\r\n*2\r\n$2\r\n\r\n\r\n_\r\n";
        let expected = [
            "GET a → hit: \"\"",
            "GET b → miss",
            "GET c → miss",
            "GET d ✗ WRONGTYPE",
            "HGETALL e → hit: [k, 1]",
            "MGET a b → 1 hit, 1 missed",
        ];
        assert_eq!(lines(commands, replies), expected);
    }

    #[test]
    fn the_commands_of_a_transaction_get_their_own_replies() {
        let commands = b"SELECT 2\nMULTI\nGET a\nDEL b\nEXEC\nMULTI\nDEL c\nEXEC\n";
        let replies = b"+OK\n+OK\n+QUEUED\n+QUEUED\n*2\n_\n:0\n+OK\n+QUEUED\n*-1\n";
        let aborted = "EXEC (database 2) ✗ not run, since a watched key had changed";
        assert_eq!(
            lines(commands, replies),
            ["GET a (database 2) → miss", "DEL b (database 2) → 0", aborted]
        );
    }

    #[test]
    fn passwords_messages_and_our_own_commands_are_not_recorded() {
        assert_eq!(lines(b"AUTH hunter2\n", b"-WRONGPASS\n"), ["AUTH ✗ WRONGPASS"]);
        assert_eq!(lines(b"SUBSCRIBE a\nPING\n", b"*1\n+subscribe\n*1\n+message\n"), ["SUBSCRIBE a → "]);
        assert_eq!(lines(b"CLIENT SETNAME sandtest\nGET a\n", b"+OK\n_\n"), [""; 0]);
    }
}
