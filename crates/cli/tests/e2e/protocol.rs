//! The version of each internal protocol changes whenever one of its messages does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use regex::Regex;
use syn::Item;
use walkdir::WalkDir;

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The tokens without doc comments, which are no part of a message.
fn words(tokens: TokenStream) -> Vec<String> {
    let is_doc = |tokens: TokenStream| tokens.to_string().starts_with("doc =");
    tokens
        .into_iter()
        .flat_map(|token| match token {
            TokenTree::Group(group) if is_doc(group.stream()) => Vec::new(),
            TokenTree::Group(group) => words(group.stream()),
            TokenTree::Punct(punct) if "#,".contains(punct.as_char()) => Vec::new(),
            other => vec![other.to_string()],
        })
        .collect()
}

/// The definitions in these crates that can shape a message, by the name that refers to them.
fn definitions(names: &[&str]) -> BTreeMap<String, BTreeSet<Vec<String>>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in names.iter().flat_map(|name| WalkDir::new(crates().join(name).join("src"))) {
        let path = entry.unwrap().into_path();
        // The launcher has a protocol of its own, whose two ends always come from one package.
        if path.extension().is_none_or(|extension| extension != "rs")
            || path.ends_with("wire/src/launcher.rs")
        {
            continue;
        }
        for item in syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items {
            let words = words(item.to_token_stream());
            let is_read = words.iter().any(|word| word == "Deserialize");
            let name = match &item {
                Item::Struct(item) if is_read => item.ident.to_string(),
                Item::Enum(item) if is_read => item.ident.to_string(),
                Item::Type(item) => item.ident.to_string(),
                Item::Macro(item) if item.mac.path.is_ident("calls") => "calls".to_owned(),
                _ => continue,
            };
            // A type that is stored is sent in its stored form.
            found.entry(name.trim_start_matches("Stored").to_owned()).or_default().insert(words);
        }
    }
    found
}

/// A digest of the definitions that `roots` lead to.
fn digest(mut definitions: BTreeMap<String, BTreeSet<Vec<String>>>, roots: &[String]) -> String {
    let (mut reached, mut names) = (BTreeSet::new(), roots.to_vec());
    while let Some(name) = names.pop() {
        for words in definitions.remove(&name).unwrap_or_default() {
            names.extend(words.clone());
            reached.insert(words.join(" "));
        }
    }
    assert!(reached.len() > 20, "too few messages were found: {reached:?}");
    blake3::hash(Vec::from_iter(reached).join("\n").as_bytes()).to_hex()[..8].to_owned()
}

fn assert_version(file: &str, digest: &str) {
    let source = fs::read_to_string(crates().join(file)).unwrap();
    let version = &Regex::new(r#"PROTOCOL: &str = "[a-z-]+/(\w+)""#).unwrap().captures(&source).unwrap()[1];
    assert_eq!(version, digest, "a message has changed: set the version in crates/{file} to {digest}");
}

#[test]
fn the_agents_version_is_that_of_its_messages() {
    let definitions = definitions(&["wire"]);
    let all = Vec::from_iter(definitions.keys().cloned());
    assert_version("wire/src/agent/mod.rs", &digest(definitions, &all));
}

#[test]
fn the_keepers_version_is_that_of_its_messages() {
    let crates = ["egress", "postgres", "resource", "sandbox", "spec", "stack", "store", "wire"];
    let roots = ["calls", "Opening", "Reply", "Reported"].map(str::to_owned);
    assert_version("stack/src/protocol.rs", &digest(definitions(&crates), &roots));
}
