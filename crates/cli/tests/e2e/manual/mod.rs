//! The README and the pages in `docs` against the product.

mod commands;
mod walkthrough;

use std::fs;
use std::path::PathBuf;

use regex::Regex;
use walkdir::WalkDir;

use crate::support::{Project, repository};

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    /// The README, then the pages in `docs` and its subfolders by path.
    fn all() -> Vec<Self> {
        let entries = WalkDir::new(repository().join("docs")).into_iter().map(Result::unwrap);
        let mut paths: Vec<_> =
            entries.map(walkdir::DirEntry::into_path).filter(|path| path.is_file()).collect();
        paths.sort();
        paths.insert(0, repository().join("README.md"));
        paths.into_iter().map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Self {
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    /// Whether it is the tutorial or a guide, whose blocks a reader follows in order.
    fn is_walkthrough(&self) -> bool {
        self.path.ends_with("docs/tutorial.md") || self.path.starts_with(repository().join("docs/guides"))
    }

    /// The language and the contents of each fenced block.
    fn blocks(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
    }

    fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }

    /// Whether one of its headings has this anchor, as GitHub makes them.
    fn has_anchor(&self, anchor: &str) -> bool {
        let anchor_of = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        };
        let all: Vec<_> = self.prose().lines().filter(|line| line.starts_with('#')).map(anchor_of).collect();
        let count = |wanted: &str| all.iter().filter(|it| *it == wanted).count();
        count(anchor) > 0 || anchor.strip_suffix("-1").is_some_and(|repeated| count(repeated) > 1)
    }
}

#[test]
fn every_link_leads_somewhere_and_an_index_leads_to_every_page() {
    let (pages, link) = (Page::all(), Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap());
    for page in &pages {
        for found in link.captures_iter(&page.prose()) {
            let target =
                if found[1].is_empty() { page.path.clone() } else { page.path.with_file_name(&found[1]) };
            let leads_there = target.exists()
                && found.get(2).is_none_or(|anchor| Page::read(target).has_anchor(anchor.as_str()));
            assert!(leads_there, "{} has a broken link: {}", page.path.display(), &found[0]);
        }
    }
    let index = Page::read(repository().join("docs/README.md"));
    for page in &pages[1..] {
        let name = page.path.strip_prefix(repository().join("docs")).unwrap().display();
        let is_linked =
            link.captures_iter(&pages[0].text).any(|found| repository().join(&found[1]) == page.path)
                || index.text.contains(&format!("]({name})"));
        assert!(is_linked, "neither README.md nor docs/README.md links to {name}");
    }
}

#[test]
fn commands_and_options_that_the_text_mentions_exist() {
    let project = Project::new(&[]);
    let mention = Regex::new(r"`sandtest (?:-C \S+ )?([a-z][a-z-]*)([^`]*)`").unwrap();
    let mut seen = 0;
    for page in Page::all() {
        for found in mention.captures_iter(&page.prose()) {
            let help = project.sandtest(&[&found[1], "--help"]).succeeds().stdout;
            let own_words = found[2].split_whitespace().take_while(|word| *word != "--");
            for option in own_words.filter(|word| word.starts_with("--")) {
                let name = option.split('=').next().unwrap();
                let is_listed = help.split([' ', '\n', '[', '=']).any(|word| word == name);
                assert!(is_listed, "{} has {}", page.path.display(), &found[0]);
            }
            seen += 1;
        }
    }
    assert!(seen > 30, "only {seen} were found");
}
