//! `let` steps, which give names to values: plain ones, or a UUID, a time, a signature or a token.

use std::path::PathBuf;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ring::hmac;
use sandtest_egress::sign_token;
use sandtest_spec::limits::Size;
use sandtest_spec::read::{self, Node, Scope, parse_name};
use sandtest_spec::schema::{Key, any_of, boolean, key, map, of_type, one_of, required, string, table, text};
use sandtest_spec::stub::Responder;
use sandtest_spec::{Invalid, Spanned, Variables};
use serde_json::{Map, Value, json};

use super::read::check_declared;
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("let", "Values for later steps, by name", schema),
    keys: &[],
    expect: &[],
    title_prefix: "let: ",
    read,
};

const FUNCTIONS: &[Key] = &[
    key("$uuid", "A random UUID", boolean),
    key("$now", "The time, plus an offset such as +1d", || any_of([string(), table(NOW)])),
    key("$hmac", "A signature", || table(HMAC)),
    key("$jwt", "A signed token", || table(JWT)),
];
const NOW: &[Key] =
    &[key("offset", "Such as +1d or -5s", string), key("format", "rfc3339 by default", || one_of(FORMATS))];
const HMAC: &[Key] = &[
    key("key", "The key, as text", text),
    key("key_base64", "The key, in base64", text),
    required("text", "What to sign", text),
    key("algorithm", "sha256 by default", || one_of(&hashes())),
    key("encoding", "hex by default", || one_of(ENCODINGS)),
];
const JWT: &[Key] = &[
    key("secret", "The key for HS256", text),
    key("issuer", "The name of an oidc stub, whose key signs it with RS256", text),
    key("claims", "Its claims", || of_type(["object", "string"])),
    key("expires", "Sets `exp` to the time plus this offset, such as +1h or -5s", string),
];

type Format = fn(Timestamp) -> Value;
type Encoding = fn(&[u8]) -> String;

const FORMATS: &[(&str, Format)] = &[
    ("rfc3339", |time| format!("{time:.6}").into()),
    ("date", |time| time.to_zoned(TimeZone::UTC).date().to_string().into()),
    ("unix", |time| time.as_second().into()),
    ("unix_ms", |time| time.as_millisecond().into()),
];
const ENCODINGS: &[(&str, Encoding)] = &[
    ("hex", |bytes| hex::encode(bytes)),
    ("base64", |bytes| STANDARD.encode(bytes)),
    ("base64url", |bytes| URL_SAFE_NO_PAD.encode(bytes)),
];

fn hashes() -> [(&'static str, hmac::Algorithm); 3] {
    [
        ("sha256", hmac::HMAC_SHA256),
        ("sha512", hmac::HMAC_SHA512),
        ("sha1", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
    ]
}

fn schema() -> Value {
    let plain = json!({ "propertyNames": { "pattern": r"^([^$]|\$\{|$)" } });
    map(any_of([table(FUNCTIONS), plain]))
}

/// The values, which are computed as the step is read, just before it runs.
#[derive(Debug)]
struct Let(Variables);

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    input.refuse(&["expect", "capture", "timeout", "within", "for"], "`let` only names values")?;
    let (mut values, mut copied) = (Variables::new(), Size::default());
    for entry in input.main.entries()? {
        let (scope, node) = (input.scope.with(&values), &entry.value);
        let is_call = node
            .entries()
            .is_ok_and(|all| all.iter().any(|it| it.key.starts_with('$') && !it.key.starts_with("${")));
        let value = if is_call { call(input, &scope, node)? } else { scope.variable(node, &mut copied)? };
        // While the file is checked, a later entry needs something with a text in place of what is not known yet.
        let value = if value.is_null() && scope.is_unresolved(node) { 0.into() } else { value };
        values.insert(entry.key_node().parse(parse_name)?, value);
    }
    Ok(Box::new(Let(values)))
}

fn call(input: &Input<'_>, scope: &Scope<'_>, node: &Node) -> read::Result<Value> {
    let entry = node.table(FUNCTIONS)?.exactly_one(&Vec::from_iter(FUNCTIONS.iter().map(|key| key.name)))?;
    let (argument, now) = (&entry.value, input.now());
    match &*entry.key {
        "$uuid" if argument.bool() == Ok(true) => Ok(uuid::Uuid::new_v4().to_string().into()),
        "$uuid" => Err(argument.expected("`true`")),
        "$now" if argument.is_map() => {
            let table = argument.table(NOW)?;
            let format =
                table.optional("format", |node| node.choice("format", FORMATS))?.unwrap_or(FORMATS[0].1);
            Ok(format(table.optional("offset", |node| time(scope, node, now))?.unwrap_or(now)))
        }
        "$now" => time(scope, argument, now).map(FORMATS[0].1),
        "$hmac" => signature(scope, argument),
        _ => token(input, scope, argument),
    }
}

fn time(scope: &Scope<'_>, offset: &Node, now: Timestamp) -> read::Result<Timestamp> {
    scope.parse(offset, "+0s", |text| {
        let time = text.parse::<jiff::Span>().and_then(|span| now.to_zoned(TimeZone::UTC).checked_add(span));
        let invalid = |_| {
            Invalid::new(format!("`{text}` is not an offset")).help("write it like `+0s`, `+1d` or `-5m`")
        };
        time.map(|time| time.timestamp()).map_err(invalid)
    })
}

fn signature(scope: &Scope<'_>, node: &Node) -> read::Result<Value> {
    let table = node.table(HMAC)?;
    let key = match table.exactly_one(&["key", "key_base64"])? {
        entry if &*entry.key == "key" => scope.text(&entry.value)?.into_bytes(),
        entry => scope.parse(&entry.value, "", parse_base64)?,
    };
    let hash =
        table.optional("algorithm", |node| node.choice("algorithm", &hashes()))?.unwrap_or(hmac::HMAC_SHA256);
    let encode =
        table.optional("encoding", |node| node.choice("encoding", ENCODINGS))?.unwrap_or(ENCODINGS[0].1);
    Ok(encode(
        hmac::sign(&hmac::Key::new(hash, &key), scope.text(table.required("text")?)?.as_bytes()).as_ref(),
    )
    .into())
}

fn token(input: &Input<'_>, scope: &Scope<'_>, node: &Node) -> read::Result<Value> {
    let table = node.table(JWT)?;
    let mut claims =
        table.or_default("claims", |node| scope.object(node))?.as_object().cloned().unwrap_or_default();
    if let Some(expires) = table.optional("expires", |node| time(scope, node, input.now()))? {
        claims.insert("exp".into(), expires.as_second().into());
    }
    let signer = table.exactly_one(&["secret", "issuer"])?;
    if &*signer.key == "issuer" {
        return issued_token(input, scope, &signer.value, claims);
    }
    let parts = [json!({ "alg": "HS256", "typ": "JWT" }), claims.into()];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = hmac::Key::new(hmac::HMAC_SHA256, scope.text(&signer.value)?.as_bytes());
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&key, signed.as_bytes()))).into())
}

fn issued_token(
    input: &Input<'_>,
    scope: &Scope<'_>,
    name: &Node,
    claims: Map<String, Value>,
) -> read::Result<Value> {
    const ADVICE: &str = "define it under `stubs`, with `oidc`";
    let declared = if scope.is_unresolved(name) { None } else { input.declared.stubs };
    let wanted = check_declared(name, scope.text(name)?, "stub", declared, ADVICE)?;
    // While the file is checked, any text will do, and no key has to be made.
    let Some(stack) = input.stack else { return Ok(wanted.into()) };
    match stack.oidc_stubs.iter().find(|stub| stub.name == wanted).map(|stub| &stub.responder) {
        Some(Responder::Oidc(settings)) => {
            sign_token(settings, claims, input.now()).map(Value::from).map_err(|error| name.error(error))
        }
        _ => Err(name.error(format!("no `oidc` stub is named `{wanted}`")).help(ADVICE)),
    }
}

pub(super) fn parse_base64(text: &str) -> std::result::Result<Vec<u8>, Invalid> {
    STANDARD.decode(text).map_err(|error| Invalid::new(format!("this is not base64: {error}")))
}

#[async_trait]
impl Action for Let {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, _: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        attempt.captured.extend(self.0.clone());
        Ok(())
    }
}
