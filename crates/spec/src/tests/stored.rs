//! What a release stored still opens.

use serde_json::Value;

use super::{FULL_CONFIG, load_config};
use crate::Config;

/// The configuration in a stack's `state.json`, for `fixtures/sandtest.toml`. Add to it, and never change it.
const FORMAT_1: &str = include_str!("fixtures/stored.json");

#[test]
fn format_1_is_read_and_written_as_it_was() {
    let stored: Config = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!(stored, load_config(FULL_CONFIG).unwrap());
    assert_eq!(stored.locate("sandbox.image").to_string(), "sandtest.toml:3:9");
    assert_eq!(serde_json::to_value(stored).unwrap(), serde_json::from_str::<Value>(FORMAT_1).unwrap());
}
