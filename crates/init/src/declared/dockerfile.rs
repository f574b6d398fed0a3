//! The app's Dockerfile: its base images, build steps, command, port and health check.

use parse_dockerfile::{Command, HealthcheckArguments, Instruction, Source};
use regex::{Captures, regex};

use super::{Declared, is_near, join_words};
use crate::draft::guessed;
use crate::language::{App, app_port};
use crate::tree::{self, Tree};

/// `named` is the file that a Compose file builds the app with.
pub(super) fn read(tree: &Tree, app: &App, named: Option<String>, declared: &mut Declared) {
    let Some(path) = named.filter(|path| tree.has(path)).or_else(|| find(tree, app)) else { return };
    let file = match parse_dockerfile::parse(tree.text(&path)) {
        Ok(file) => file,
        Err(error) => return declared.broken.push(format!("{path}: {error}")),
    };
    let defaults: Vec<_> = file.global_args().filter_map(|arg| arg.arguments.value.split_once('=')).collect();
    let default = |found: &Captures<'_>| {
        defaults.iter().find(|(name, _)| *name == &found[1]).map_or("", |(_, value)| value.trim_matches('"'))
    };
    let (mut entry_point, mut start, mut workdir) = (None, None, String::new());
    for instruction in &file.instructions {
        match instruction {
            Instruction::From(from) => {
                let image = regex!(r"\$\{?(\w+)\}?").replace_all(&from.image.value, default);
                declared.images.push(guessed(image.into_owned(), &path));
            }
            Instruction::Run(run) => {
                let documents = run.here_docs.iter().map(|document| document.value.to_string());
                script(&run.arguments)
                    .into_iter()
                    .chain(documents)
                    .for_each(|it| declared.add_builds(&it, &path));
            }
            Instruction::Copy(copy) if copy.options.iter().all(|option| option.name.value != "from") => {
                if let [Source::Path(source)] = copy.src.as_slice() {
                    declared.copies.push((source.value.to_string(), copy.dest.value.to_string()));
                }
            }
            Instruction::Workdir(folder) => {
                workdir = format!("{}/", folder.arguments.value.trim_end_matches('/'))
            }
            Instruction::Entrypoint(entry) => entry_point = script(&entry.arguments),
            Instruction::Cmd(command) => start = script(&command.arguments),
            Instruction::Expose(ports) => {
                let mut ports =
                    ports.arguments.iter().filter_map(|port| app_port(port.value.trim_end_matches("/tcp")));
                declared.port = declared.port.or(ports.next());
            }
            Instruction::Healthcheck(check) => {
                if let HealthcheckArguments::Cmd { arguments, .. } = &check.arguments {
                    declared.add_health_check(&script(arguments).unwrap_or_default());
                }
            }
            _ => {}
        }
    }
    // An entry script or an init process ends by running the command, and serves the container alone.
    let is_wrapper =
        |entry: &String| start.is_some() && regex!(r"(?i)entry|tini|dumb-init|\.sh\b").is_match(entry);
    let entry_point = entry_point.filter(|entry| !is_wrapper(entry));
    let command = Vec::from_iter(entry_point.into_iter().chain(start)).join(" ");
    if !command.is_empty() {
        let command = if workdir.len() > 1 {
            format!(" {command}").replace(&format!(" {workdir}"), " ./")
        } else {
            command
        };
        declared.starts.push(guessed(command.trim().to_owned(), format!("from {path}")));
    }
}

/// The nearest Dockerfile that builds an app of this language.
fn find(tree: &Tree, app: &App) -> Option<String> {
    let mut paths = tree.paths();
    paths.retain(|path| {
        regex!(r"(?i)^(docker|container)file(\.\w+)?$").is_match(tree::name(path))
            && is_near(path, app)
            && app.is_built_by(tree.text(path))
    });
    let best =
        paths.into_iter().min_by_key(|path| (tree::parent(path) != app.folder, tree::name(path).len()));
    best.map(str::to_owned)
}

fn script(command: &Command<'_>) -> Option<String> {
    match command {
        Command::Exec(words) => {
            join_words(&Vec::from_iter(words.value.iter().map(|word| word.value.to_string())))
        }
        Command::Shell(script) => {
            Some(regex!(r"\\[ \t]*\n(\s*#.*\n)*").replace_all(script.value, " ").into_owned())
        }
        _ => None,
    }
}
