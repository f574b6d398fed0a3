//! The files of a document, the places in them, and the references between those.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::node::{Kind, Node, Result};
use crate::syntax::yaml;
use crate::text::shorten;
use crate::{Diagnostic, Loader, Source, Span, limits, parse_json, paths};

/// How many references in a row are followed before they are taken for a cycle.
const MAX_HOPS: usize = 32;

/// A JSON Pointer into one of the files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Location {
    file: usize,
    pointer: String,
}

impl Location {
    /// Appends `pointer`, which is empty or starts with `/`.
    pub fn join(&self, pointer: &str) -> Self {
        Self { file: self.file, pointer: format!("{}{pointer}", self.pointer) }
    }

    pub fn key(&self, key: &str) -> Self {
        self.join(&format!("/{}", key.replace('~', "~0").replace('/', "~1")))
    }
}

/// A value and its place.
#[derive(Clone)]
pub(super) struct Located<'a> {
    pub value: &'a Value,
    pub place: Location,
}

impl<'a> Located<'a> {
    pub fn get(&self, key: &str) -> Option<Self> {
        Some(Self { value: self.value.get(key)?, place: self.place.key(key) })
    }

    pub fn is(&self, flag: &str) -> bool {
        self.value[flag] == true
    }

    /// The entries of the map under `key`.
    pub fn entries_of(&self, key: &str) -> Vec<(&'a str, Self)> {
        let (fields, place) = (self.value[key].as_object().into_iter().flatten(), self.place.key(key));
        fields.map(|(name, value)| (name.as_str(), Self { value, place: place.key(name) })).collect()
    }

    /// The items of the list under `key`.
    pub fn items_of(&self, key: &str) -> Vec<Self> {
        let (items, place) = (self.value[key].as_array().into_iter().flatten(), self.place.key(key));
        items.enumerate().map(|(index, value)| Self { value, place: place.key(&index.to_string()) }).collect()
    }
}

#[derive(Debug)]
pub(super) struct Files {
    /// The document itself comes first.
    read: IndexMap<PathBuf, File>,
    /// The files that could not be read. An example may hold a `$ref` that is only data, so these are
    /// reported only when a reference to one is followed.
    unreadable: IndexMap<PathBuf, Diagnostic>,
    is_on_disk: bool,
    warnings: Mutex<IndexMap<Location, &'static str>>,
}

#[derive(Debug)]
struct File {
    start: Span,
    json: Value,
    /// The tree with positions. Only messages need it, so JSON is parsed a second time for the first message.
    tree: OnceLock<Option<Node>>,
}

impl Files {
    pub fn single(source: &Arc<Source>) -> Result<Self> {
        let file = File::parse(source)?;
        let read = IndexMap::from([(file.start.path().map(Path::to_owned).unwrap_or_default(), file)]);
        Ok(Self { read, unreadable: IndexMap::new(), is_on_disk: false, warnings: Mutex::default() })
    }

    /// `source` and every file that it refers to, directly or not.
    pub fn load(source: &Arc<Source>, loader: &Loader<'_>) -> Result<Self> {
        let mut files = Self { is_on_disk: true, ..Self::single(source)? };
        let mut next = 0;
        while let Some((_, file)) = files.read.get_index(next) {
            let mut references = Vec::new();
            gather_references(&file.json, &mut references);
            let named: Vec<_> = references.into_iter().filter_map(|text| file.named_by(text)).collect();
            for path in named {
                if files.read.contains_key(&path) || files.unreadable.contains_key(&path) {
                    continue;
                }
                if files.read.len() == limits::OPENAPI_FILES {
                    let message = format!("the document refers to over {} files", limits::OPENAPI_FILES);
                    return Err(Diagnostic::new(message, source.span(0..0)));
                }
                match loader.source(&path, &Span::NONE).and_then(|source| File::parse(&source)) {
                    Ok(file) => drop(files.read.insert(path, file)),
                    Err(error) => drop(files.unreadable.insert(path, error)),
                }
            }
            next += 1;
        }
        Ok(files)
    }

    /// Whether the document came from files, which the user can open, rather than from a service.
    pub fn is_on_disk(&self) -> bool {
        self.is_on_disk
    }

    pub fn root(&self) -> Located<'_> {
        Located { value: &self.read[0].json, place: Location { file: 0, pointer: String::new() } }
    }

    pub fn at(&self, place: Location) -> Option<Located<'_>> {
        Some(Located { value: self.read[place.file].json.pointer(&place.pointer)?, place })
    }

    /// What the `$ref` of `holder` names, if it has one.
    pub fn target(&self, holder: &Located<'_>) -> Result<Option<Located<'_>>> {
        let Some(text) = holder.value["$ref"].as_str() else { return Ok(None) };
        let error = |what: &str| {
            self.error(&holder.place.key("$ref"), format!("the reference `{}` {what}", shorten(text, 200)))
        };
        let file = match self.read[holder.place.file].named_by(text) {
            None if text.starts_with('#') => holder.place.file,
            None => {
                return Err(error("is not followed").help("nothing is fetched; refer to a copy in a file"));
            }
            Some(path) => self.read.get_index_of(&path).ok_or_else(|| match self.unreadable.get(&path) {
                Some(inside) if inside.span.file().is_some() => inside.clone(),
                Some(unreadable) => error("cannot be followed").help(&unreadable.message),
                None => error("leaves the document").help("give `openapi` the document's file instead"),
            })?,
        };
        let pointer = text.split_once('#').map_or("", |(_, fragment)| fragment);
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(error("names an anchor").help("write a pointer, such as `#/components/schemas/Note`"));
        }
        let pointer = percent_decode_str(pointer).decode_utf8_lossy().into_owned();
        self.at(Location { file, pointer }).map(Some).ok_or_else(|| error("leads nowhere"))
    }

    /// `start`, or what its references lead to.
    pub fn follow<'a>(&'a self, start: &Located<'a>) -> Result<Located<'a>> {
        let mut at = start.clone();
        for _ in 0..MAX_HOPS {
            match self.target(&at)? {
                Some(target) => at = target,
                None => return Ok(at),
            }
        }
        Err(self.error(&start.place.key("$ref"), "these references go round in a circle"))
    }

    pub fn error(&self, place: &Location, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message, self.span(place))
    }

    /// Notes a flaw whose meaning is clear.
    pub fn warn(&self, place: Location, flaw: &'static str) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(place, flaw);
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings
            .iter()
            .take(limits::ERRORS_SHOWN)
            .map(|(place, flaw)| format!("{}: {flaw}", self.address(place)))
            .collect()
    }

    pub fn span(&self, place: &Location) -> Span {
        self.read[place.file].span(&place.pointer)
    }

    /// `/openapi.json#/paths`.
    pub fn address(&self, place: &Location) -> String {
        format!("{}#{}", self.read[place.file].start.file().unwrap_or_default(), place.pointer)
    }
}

impl File {
    fn parse(source: &Arc<Source>) -> Result<Self> {
        let (start, text) = (source.span(0..0), source.text());
        let not_json = match parse_json(text.as_bytes()) {
            Ok(json) => return Ok(Self { start, json, tree: OnceLock::new() }),
            Err(error) => error,
        };
        let tree = yaml::parse_foreign(source).map_err(|not_yaml| {
            if !is_like_json(text) {
                return not_yaml;
            }
            let line: usize =
                text.split_inclusive('\n').take(not_json.line().saturating_sub(1)).map(str::len).sum();
            let offset = (line + not_json.column()).saturating_sub(1);
            Diagnostic::new(format!("not valid JSON: {not_json}"), source.span(offset..offset))
        })?;
        Ok(Self { start, json: tree.to_json(), tree: Some(tree).into() })
    }

    /// The other file that a reference written here names.
    fn named_by(&self, reference: &str) -> Option<PathBuf> {
        let name = reference.split('#').next().filter(|name| !name.is_empty() && !name.contains(':'))?;
        Some(paths::join(self.start.folder(), &*percent_decode_str(name).decode_utf8_lossy()))
    }

    /// The span of the deepest part of `pointer` that exists: a scalar's own span, or the key of a list or
    /// map.
    fn span(&self, pointer: &str) -> Span {
        let tree = self.tree.get_or_init(|| yaml::parse_foreign(self.start.source()?).ok());
        let Some(mut node) = tree.as_ref() else { return self.start.clone() };
        let mut span = &self.start;
        for key in pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~")) {
            let found = match &node.kind {
                Kind::Map(entries) => {
                    entries.iter().find(|entry| *entry.key == key).map(|it| (&it.value, &it.key_span))
                }
                Kind::List(items) => {
                    key.parse().ok().and_then(|index: usize| items.get(index)).map(|it| (it, &it.span))
                }
                _ => None,
            };
            let Some((value, label)) = found else { break };
            node = value;
            span = if matches!(value.kind, Kind::Map(_) | Kind::List(_)) { label } else { &value.span };
        }
        span.clone()
    }
}

/// Whether it opens with a brace, perhaps after the comments that some editors allow in JSON.
fn is_like_json(text: &str) -> bool {
    ["{", "//", "/*"].iter().any(|start| text.trim_start().starts_with(start))
}

fn gather_references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    match value {
        Value::Object(fields) => fields.values().for_each(|value| gather_references(value, found)),
        Value::Array(items) => items.iter().for_each(|value| gather_references(value, found)),
        _ => {}
    }
}
