//! The manual's examples load.

use std::fs;
use std::path::Path;

use super::{load_config, load_tests, with_steps};

/// The blocks in `language` of the README and of every page but `except`, whose are another program's.
fn examples(language: &str, except: &str) -> Vec<String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut examples = Vec::new();
    for page in pages.chain([top.join("README.md")]).filter(|page| !page.ends_with(except)) {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```").skip(1).step_by(2);
        examples.extend(blocks.filter_map(|block| Some(block.strip_prefix(language)?.to_owned())));
    }
    assert!(examples.len() > 5);
    examples
}

#[test]
fn configurations() {
    for example in examples("toml\n", "exec-server.md") {
        assert_eq!(load_config(&example).err(), None, "{example}");
    }
}

#[test]
fn test_files() {
    for example in examples("yaml\n", "install.md") {
        let file = if example.starts_with("- ") { with_steps(&example) } else { example.clone() };
        assert_eq!(load_tests(&file).err(), None, "{example}");
    }
}
