//! Asks a server for the descriptions of its messages.

use std::collections::BTreeMap;

use prost::Message;
use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::FileDescriptorProto;

use crate::channel::Reply;
use crate::{Channel, Error};

/// Many servers have only the older one.
const VERSIONS: [&str; 2] = ["v1", "v1alpha"];
const MAX_FILES: usize = 1000;

/// The parts of `ServerReflectionRequest` that we use. One of them is set.
#[derive(Message)]
struct Question {
    #[prost(string, optional, tag = 3)]
    file_by_filename: Option<String>,
    #[prost(string, optional, tag = 4)]
    file_containing_symbol: Option<String>,
}

#[derive(Message)]
struct Answer {
    #[prost(message, tag = 4)]
    file_descriptor_response: Option<Files>,
}

#[derive(Message)]
struct Files {
    #[prost(message, repeated, tag = 1)]
    file_descriptor_proto: Vec<FileDescriptorProto>,
}

/// The file that has `service`, and all that it imports.
pub(crate) async fn describe(channel: &Channel, service: &str) -> Result<DescriptorPool, Error> {
    let mut files = BTreeMap::new();
    let mut wanted = Some(service.to_owned());
    while let Some(name) = wanted {
        let (is_first, known) = (files.is_empty(), files.len());
        let question = Question {
            file_containing_symbol: is_first.then(|| name.clone()),
            file_by_filename: (!is_first).then(|| name.clone()),
        };
        files.extend(ask(channel, &question).await?.into_iter().map(|file| (file.name().to_owned(), file)));
        if files.len() == known {
            return Err(Error::Usage(format!("the server's reflection does not know `{name}`")));
        } else if files.len() > MAX_FILES {
            return Err(Error::Protocol(format!("`{service}` is described by more than {MAX_FILES} files")));
        }
        wanted =
            files.values().flat_map(|file| &file.dependency).find(|name| !files.contains_key(*name)).cloned();
    }
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_protos(files.into_values()).map_err(|error| {
        Error::Protocol(format!(
            "what the server's reflection says cannot be used: {error}; name its files as `proto`"
        ))
    })?;
    Ok(pool)
}

async fn ask(channel: &Channel, question: &Question) -> Result<Vec<FileDescriptorProto>, Error> {
    for version in VERSIONS {
        let (mut requests, mut responses) = channel
            .start(&format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"))
            .await?;
        // A server that refuses may have ended the call already, and its status says more.
        drop(requests.send(&question.encode_to_vec()).and_then(|()| requests.end()));
        match responses.next().await? {
            Reply::Message(bytes) => {
                let answer = Answer::decode(bytes).map_err(|error| Error::Protocol(error.to_string()))?;
                return Ok(answer.file_descriptor_response.unwrap_or_default().file_descriptor_proto);
            }
            Reply::End(status) if status.name == "UNIMPLEMENTED" => {}
            Reply::End(status) => {
                return Err(Error::Usage(format!(
                    "the server's reflection gave {}; name its files as `proto`",
                    status.name
                )));
            }
        }
    }
    Err(Error::Usage("the server has no reflection; name its files as `proto`".into()))
}
