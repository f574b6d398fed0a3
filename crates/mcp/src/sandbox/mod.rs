//! microsandbox's tools. They take the arguments of both its generations and answer as the second does.

mod command;
mod copies;
mod create;
mod files;
mod follower;
mod images;
mod life;
mod observe;
mod selector;
mod session;
mod transcript;
mod volumes;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use sandtest_stack::Name;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::session::Sessions;
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::{Failure, Result};
use crate::tool::Tool;

type Labels = std::collections::BTreeMap<String, String>;

pub(crate) fn tools() -> Vec<Tool> {
    let groups = [
        create::tools,
        life::tools,
        command::tools,
        session::tools,
        files::tools,
        copies::tools,
        observe::tools,
        volumes::tools,
        images::tools,
    ];
    groups.iter().flat_map(|tools| tools()).collect()
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    name: String,
}

impl Named {
    fn parse(&self) -> Result<Name> {
        Ok(Name::new(&self.name)?)
    }

    async fn connect(&self, call: &Call) -> Result<Connected> {
        call.connect(&self.parse()?).await
    }
}

/// Names that came alone, as a list, or both ways.
fn all_names(one: Option<&String>, more: &[String]) -> Result<Vec<Name>> {
    let mut names = one.into_iter().chain(more).map(|name| Name::new(name)).collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

fn decode(argument: &str, mut base64: String) -> Result<Vec<u8>> {
    base64.retain(|character| !character.is_ascii_whitespace());
    BASE64.decode(base64).map_err(|error| Failure::invalid(format!("`{argument}` is not base64: {error}")))
}

/// The bytes of an argument that has a twin in base64, which wins.
fn bytes(
    call: &Call,
    argument: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>> {
    let Some(base64) = base64 else { return Ok(text.map(String::into_bytes)) };
    call.warn_of_unused(argument, &text);
    decode(&format!("{argument}Base64"), base64).map(Some)
}

/// The most that one reply holds of an output or a file, whatever `maxBytes` says.
const LARGEST_REPLY: usize = 64 << 20;

fn byte_limit(call: &Call, max_bytes: Option<usize>) -> usize {
    max_bytes.map_or(call.settings.max_output_bytes, |asked| asked.min(LARGEST_REPLY))
}

fn time(time: std::time::SystemTime) -> Option<jiff::Timestamp> {
    time.try_into().ok()
}
