//! The manual's examples load.

use super::{load_config, load_tests};

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks: Vec<_> =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn configurations() {
    let pages = [
        include_str!("../../../../docs/configuration.md"),
        include_str!("../../../../docs/openapi.md"),
        include_str!("../../../../docs/suites.md"),
    ];
    for example in pages.into_iter().flat_map(|page| examples(page, "toml\n")) {
        assert_eq!(load_config(example).err(), None, "{example}");
    }
}

#[test]
fn test_files() {
    for page in [include_str!("../../../../docs/tests.md"), include_str!("../../../../docs/network.md")] {
        for example in examples(page, "yaml\n") {
            assert_eq!(load_tests(example).err(), None, "{example}");
        }
    }
}
