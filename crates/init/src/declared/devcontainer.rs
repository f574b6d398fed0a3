//! A development container's image, variables, port and set-up commands. Its Compose file is read with the others.

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::Value;

use super::{Declared, entries, image, inner_port, is_near, script, variables};
use crate::draft::guessed;
use crate::language::App;
use crate::tree::Tree;

pub(super) fn read(tree: &Tree, app: &App, declared: &mut Declared) {
    let mut paths = tree.paths().into_iter();
    let Some(path) = paths.find(|path| path.ends_with("devcontainer.json") && is_near(path, app)) else {
        return;
    };
    let file: Value = match parse_to_serde_value(tree.text(path), &ParseOptions::default()) {
        Ok(file) => file,
        Err(error) => return declared.broken.push(format!("{path}: {error}")),
    };
    declared.images.extend(image(&file["image"]).map(|image| guessed(image, path)));
    declared.env.push(guessed(
        [&file["containerEnv"], &file["remoteEnv"]].into_iter().flat_map(variables).collect(),
        path,
    ));
    declared.port = declared.port.or(inner_port(&file["forwardPorts"]));
    for hook in [&file["onCreateCommand"], &file["updateContentCommand"], &file["postCreateCommand"]] {
        // A map names several commands.
        let commands = entries(hook).map(|(_, command)| command).chain([hook]).filter_map(script);
        commands.for_each(|command| declared.add_builds(&command, path));
    }
}
