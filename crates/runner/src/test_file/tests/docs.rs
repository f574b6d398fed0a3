//! The manual's examples load.

use std::fs;
use std::path::{Path, PathBuf};

use super::{SMALL_CONFIG, load_config, load_tests_with, with_steps};

/// The pages in `folder` and its subfolders.
fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else {
            pages.push(path);
        }
    }
    pages
}

/// The blocks in `language` of the README and of every page but those in `except`, whose blocks are for another program.
fn examples(language: &str, except: &[&str]) -> Vec<String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = pages_in(&top.join("docs")).into_iter();
    let mut examples = Vec::new();
    for page in
        pages.chain([top.join("README.md")]).filter(|page| !except.iter().any(|name| page.ends_with(name)))
    {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```").skip(1).step_by(2);
        examples.extend(blocks.filter_map(|block| Some(block.strip_prefix(language)?.to_owned())));
    }
    assert!(examples.len() > 5);
    examples
}

#[test]
fn configurations() {
    for example in examples("toml\n", &["exec-server.md"]) {
        assert_eq!(load_config(&example).err(), None, "{example}");
    }
}

#[test]
fn test_files() {
    let config = format!("[mongodb]\n[valkey]\n[s3]\n{SMALL_CONFIG}");
    for example in examples("yaml\n", &["ci.md", "install.md"]) {
        let file = if example.starts_with("- ") { with_steps(&example) } else { example.clone() };
        assert_eq!(load_tests_with(&config, &file).err(), None, "{example}");
    }
}
