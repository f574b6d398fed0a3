//! No damage to a file makes its reader panic.

use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use sandtest_spec::Config;

use super::{FULL_CONFIG, FULL_TESTS, load_config, load_tests_with, loader};

/// `text` with pieces of syntax put in and bytes taken out.
fn damaged(text: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let pieces = &[
        "", "[", "]", "{", "}", ":", "- ", "\n", "\t", "\"", "'", "${", "*a", "&a ", "!", "ü", "0", "=",
        "\r", "|", "? ", "#",
    ];
    vec((any::<Index>(), 0..6_usize, select(pieces)), 1..4).prop_map(move |edits| {
        let mut bytes = text.as_bytes().to_vec();
        for (index, removed, piece) in edits {
            let at = index.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), piece.bytes());
        }
        bytes
    })
}

proptest! {
    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_place(toml in damaged(FULL_CONFIG), yaml in damaged(FULL_TESTS)) {
        let [toml_text, yaml_text] = [&toml, &yaml].map(|bytes| String::from_utf8_lossy(bytes));
        let dotenv = loader(&[(".env", &toml)]).env_file(Path::new(".env"), &Config::new("/p")).err();
        let errors = [load_config(&toml_text).err(), load_tests_with(FULL_CONFIG, &yaml_text).err(), dotenv];
        for error in errors.iter().flatten().flat_map(|errors| &errors.0) {
            prop_assert!(error.to_string().contains(&format!("--> {}:{}", error.span.file().unwrap(), error.span.line())), "{error}");
        }
    }
}
