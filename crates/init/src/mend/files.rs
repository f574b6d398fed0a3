//! Cures for a settings file that is not in the repository.

use regex::regex;

use super::{Failure, Stage};
use crate::draft::{Draft, guessed};
use crate::guess::Evidence;
use crate::language::groups;
use crate::report::Guess;
use crate::tree;

pub(crate) const WANTS_ENV_FILE: &str = "the app wants this file, and `[env]` has its variables";

pub(super) fn add(evidence: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let is_missing = regex!(
        r"(?i)not found|no such file|no module named|cannot (find|import)|(failed|unable) to (find|load|open)|could not (find|load)|does not exist|missing|ENOENT"
    );
    let complaints: Vec<_> = failure.output.lines().filter(|line| is_missing.is_match(line)).collect();
    let app = &evidence.app;
    let samples =
        app.tree.paths().into_iter().filter_map(|sample| Some((sample.to_owned(), tree::sampled(sample)?)));
    let in_app = |path: &str| {
        tree::strip_folder(path, &app.folder).unwrap_or(path).trim_start_matches("./").to_owned()
    };
    let copies = evidence.declared.copies.iter().map(|(sample, target)| (in_app(sample), in_app(target)));
    for (sample, target) in copies.chain(samples) {
        // A module is named without its extension.
        let name = tree::name(&target);
        let word = regex!(r"\.(py|[cm]?[jt]s|json)$").replace(name, "");
        let is_named = |line: &&str| {
            line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c))
                .any(|it| it == name || it == word || it.ends_with(&format!(".{word}")))
        };
        let is_new = !app.tree.has(&target) && !draft.files.contains_key(&app.show(&target));
        let is_usable = app.tree.has(&sample)
            && !tree::is_env_example(&sample)
            && regex!(r"^[\w-][\w./-]*\.\w+$").is_match(&target);
        if is_new && is_usable && complaints.iter().any(is_named) {
            let why = format!("the app needs it, and the project has {}", app.show(&sample));
            draft.files.insert(app.show(&target), guessed(Some(app.show(&sample)), &why));
            return Some(Guess::new("file", app.show(&target), why));
        }
    }

    let dotenv = regex!(
        r#"(?:^|[\s'"`=/])((?:\.\./)*\.env(?:\.(?:local|development|dev|test|production))?)(?:$|[\s'"`:,])"#
    );
    let folder = match failure.stage {
        Stage::Setup(index) => app.show(&draft.tools.setup.get(index)?.value.folder),
        _ => app.folder.clone(),
    };
    let named = complaints.iter().flat_map(|line| groups(dotenv, line)).next()?;
    let path = tree::join(&folder, &named);
    let is_new = !draft.files.contains_key(&path) && !app.tree.has(&named) && !path.starts_with("../");
    is_new.then(|| {
        draft.files.insert(path.clone(), guessed(None, WANTS_ENV_FILE));
        Guess::new("file", path, WANTS_ENV_FILE)
    })
}
