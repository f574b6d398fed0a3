//! Frames that arrive in any pieces, cut short or damaged.

use std::io::ErrorKind;

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tokio_util::codec::{Decoder, Encoder};

use crate::agent::{Channel, Event, EventCodec, Exit};
use crate::message::frame;
use crate::receive;

fn event() -> impl Strategy<Value = Event> {
    let channel = prop_oneof![Just(Channel::Stdout), Just(Channel::Stderr)];
    prop_oneof![
        (channel, vec(any::<u8>(), 0..40)).prop_map(|(channel, bytes)| Event::Output(channel, bytes.into())),
        any::<u8>().prop_map(|signal| Event::Exited(Exit::Signal(signal.into()))),
    ]
}

fn encoded(events: &[Event]) -> BytesMut {
    let mut bytes = BytesMut::new();
    events.iter().for_each(|event| EventCodec::default().encode(event.clone(), &mut bytes).unwrap());
    bytes
}

/// The events up to the first error.
fn decoded(bytes: &[u8], piece: usize) -> Vec<Event> {
    let (mut codec, mut arrived, mut events) = (EventCodec::default(), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(piece) {
        arrived.extend_from_slice(piece);
        while let Some(event) = codec.decode(&mut arrived).transpose() {
            let Ok(event) = event else { return events };
            events.push(event);
        }
    }
    events
}

/// The messages up to the first error, and its kind.
fn received(mut bytes: &[u8]) -> (Vec<String>, ErrorKind) {
    let mut messages = Vec::new();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        loop {
            match receive(&mut bytes).await {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, error.kind()),
            }
        }
    })
}

proptest! {
    #[test]
    fn events_survive_any_pieces(events in vec(event(), 0..8), piece in 1..50_usize) {
        prop_assert_eq!(decoded(&encoded(&events), piece), events);
    }

    #[test]
    fn damage_spares_earlier_events_however_it_arrives(
        events in vec(event(), 0..4),
        noise in vec(prop_oneof![0..5_u8, any::<u8>()], 0..30),
        piece in 1..9_usize,
    ) {
        let bytes = [&encoded(&events), noise.as_slice()].concat();
        let seen = decoded(&bytes, piece);
        prop_assert!(seen.starts_with(&events));
        prop_assert_eq!(seen, decoded(&bytes, usize::MAX));
    }

    #[test]
    fn a_cut_stream_gives_its_whole_messages_and_no_other(messages in vec(any::<String>(), 0..5), cut: Index) {
        let frames: Vec<_> = messages.iter().map(|message| frame(message).unwrap()).collect();
        let bytes = frames.concat();
        let cut = cut.index(bytes.len() + 1);
        let whole = (1..=frames.len()).filter(|&count| frames[..count].concat().len() <= cut).count();
        prop_assert_eq!(received(&bytes[..cut]), (messages[..whole].to_vec(), ErrorKind::UnexpectedEof));
    }

    #[test]
    fn a_false_length_gives_no_message(message: String, length in prop_oneof![0..100_u32, any::<u32>()]) {
        let mut bytes = frame(&message).unwrap();
        let is_true = length as usize == bytes.len() - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        prop_assert_eq!(received(&bytes).0, Vec::from_iter(is_true.then_some(message)));
    }
}
