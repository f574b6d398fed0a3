//! Server-sent events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandtest_spec::limits::JsonBudget;
use serde_json::Value;
use sse_stream::SseByteStream;

use crate::{Body, Error, TextStream};

/// The most bytes that may arrive without completing an event.
const EVENT_LIMIT: usize = 16 << 20;

/// One event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// Its type: `message` if the server named none.
    pub event: String,
    /// The latest id that the stream has set.
    pub id: Option<String>,
    /// Its data lines, joined.
    pub data: String,
    /// The data, if it parses as JSON.
    pub json: Option<Value>,
}

impl From<Event> for Value {
    fn from(Event { event, id, data, json }: Event) -> Self {
        let fields = [
            ("event", Some(event.into())),
            ("id", id.map(Self::from)),
            ("data", Some(data.into())),
            ("json", json),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// The events of a [`Body`].
pub struct Events {
    blocks: SseByteStream<Body>,
    input: Arc<Input>,
    last_id: Option<String>,
}

/// What the parser has been fed.
#[derive(Default)]
struct Input {
    bytes_since_block: AtomicUsize,
    ended: AtomicBool,
}

impl Events {
    pub(crate) fn new(body: Body) -> Self {
        let input = Arc::new(Input::default());
        let (counter, marker) = (input.clone(), input.clone());
        // Always UTF-8, in which a wrong byte stands for U+FFFD. The parser drops a byte-order mark.
        let mut text = TextStream(encoding_rs::UTF_8.new_decoder_without_bom_handling());
        let capped = body.map(move |chunk| {
            let chunk = chunk?;
            if counter.bytes_since_block.fetch_add(chunk.len(), Relaxed) > EVENT_LIMIT {
                return Err(Error::TooLarge { what: "an event", limit: EVENT_LIMIT });
            }
            // Keep-alive comments end like this and produce no block, so they reset the count here.
            if chunk.ends_with(b"\n\n") || chunk.ends_with(b"\r\n\r\n") {
                counter.bytes_since_block.store(0, Relaxed);
            }
            Ok(text.decode(&chunk).into())
        });
        // The parser silently drops an unfinished last event. An extra empty line makes it emit that event,
        // so that the cut is detected.
        let flush = stream::once(async move {
            marker.ended.store(true, Relaxed);
            Ok(Bytes::from_static(b"\n\n"))
        });
        Self { blocks: SseByteStream::new(Body::new(capped.chain(flush))), input, last_id: None }
    }

    /// The next event, or `None` once the stream has ended properly. Cancelling this loses no event.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        while let Some(block) = self.blocks.next().await {
            let block = block.map_err(unwrap_error)?;
            self.input.bytes_since_block.store(0, Relaxed);
            if let Some(id) = block.id {
                self.last_id = Some(id).filter(|id| !id.is_empty());
            }
            // Browsers drop a block that has a type and no data. We keep it, or `no_events` would miss it.
            if block.data.is_none() && block.event.is_none() {
                continue;
            }
            if self.input.ended.load(Relaxed) {
                return Err(Error::Cut("the stream ended in the middle of an event".to_owned()));
            }
            let data = block.data.unwrap_or_default();
            let json = match JsonBudget::for_list().parse(data.as_bytes()) {
                // An oversized event is an error: treated as plain text, it would slip past `no_events`.
                Err(error) if error.is_data() => {
                    return Err(Error::Malformed(format!("an event is too large: {error}")));
                }
                parsed => parsed.ok(),
            };
            return Ok(Some(Event {
                event: block.event.filter(|name| !name.is_empty()).unwrap_or_else(|| "message".to_owned()),
                id: self.last_id.clone(),
                json,
                data,
            }));
        }
        Ok(None)
    }
}

fn unwrap_error(error: sse_stream::Error) -> Error {
    match error {
        sse_stream::Error::Body(cause) => {
            cause.downcast().map_or_else(|other| Error::Cut(other.to_string()), |ours| *ours)
        }
        other => Error::Malformed(format!("an event is not valid: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    const FRAGMENTS: &[&[u8]] = &[
        b"data",
        b"data:",
        b"data: ",
        b"event:",
        b"id:",
        b"id",
        b"retry:",
        b":",
        b" ",
        b"a",
        b"\0",
        b"\n",
        b"\n\n",
        b"\r",
        b"\r\n",
        b"\xef\xbb\xbf",
        b"\xc3\xbc",
        b"\xff",
    ];

    /// The type, id and data of each event, by the HTML standard's steps, except that a type alone makes an event.
    fn model(stream: &[u8]) -> Vec<[String; 3]> {
        let text = String::from_utf8_lossy(stream).replace("\r\n", "\n").replace('\r', "\n");
        let (mut events, mut id, mut kind, mut data) = (Vec::new(), "", None, Vec::new());
        let lines = text.strip_prefix('\u{feff}').unwrap_or(&text).split_inclusive('\n');
        for line in lines.filter_map(|line| line.strip_suffix('\n')) {
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            match (field, value.strip_prefix(' ').unwrap_or(value)) {
                _ if line.is_empty() && (kind.is_some() || !data.is_empty()) => {
                    let kind = kind.take().filter(|kind: &&str| !kind.is_empty()).unwrap_or("message");
                    events.push([kind.to_owned(), id.to_owned(), std::mem::take(&mut data).join("\n")]);
                }
                ("event", value) => kind = Some(value),
                ("data", value) => data.push(value),
                ("id", value) if !value.contains('\0') => id = value,
                _ => {}
            }
        }
        events
    }

    #[test]
    fn comments_between_events_may_add_up_to_any_size() {
        let comment = Bytes::from(format!(":{}\n\n", " ".repeat(EVENT_LIMIT / 8)));
        let chunks = std::iter::repeat_n(comment, 10).chain([Bytes::from("data: a\n\n")]);
        let mut events = Body::new(stream::iter(chunks.map(Ok))).events();
        assert_eq!(events.next().now_or_never().unwrap().unwrap().unwrap().data, "a");
    }

    proptest! {
        #[test]
        fn a_stream_in_any_pieces_reads_as_the_standard_says(
            fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..30),
            piece in 1..40_usize,
        ) {
            let bytes = fragments.concat();
            let chunks = Vec::from_iter(bytes.chunks(piece).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
            let (mut events, mut seen) = (Body::new(stream::iter(chunks)).events(), Vec::new());
            while let Ok(Some(Event { event, id, data, .. })) = events.next().now_or_never().unwrap() {
                seen.push([event, id.unwrap_or_default(), data]);
            }
            prop_assert_eq!(seen, model(&bytes));
        }
    }
}
