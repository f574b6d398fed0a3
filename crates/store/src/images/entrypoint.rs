//! An image's own command, and the user that it switches to.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Image;
use crate::unpack::Merged;

/// An entry script is much shorter.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
/// The programs, and the options of `setpriv` and `chroot`, that the name of the new user follows.
const SWITCHES: [&str; 4] = ["gosu", "su-exec", "--reuid", "--userspec"];

impl Image {
    /// Its `ENTRYPOINT`, followed by `args` or else by its `CMD`. It is empty if the image has neither.
    pub fn command(&self, args: Option<&[String]>) -> Vec<String> {
        let list = |key: &str| {
            let config = self.details().map(|details| &details.config["config"][key]);
            config.and_then(|list| Vec::<String>::deserialize(list).ok()).unwrap_or_default()
        };
        [list("Entrypoint"), args.map_or_else(|| list("Cmd"), Vec::from)].concat()
    }

    /// The account that `command`, or a script that it names, hands over to when it is started as root.
    /// It reads files, so it blocks.
    pub fn user_switched_to(&self, command: &[String]) -> Option<String> {
        let scripts = command.iter().filter_map(|word| self.script(word));
        let mut texts = [command.join(" ")].into_iter().chain(scripts);
        texts.find_map(|text| {
            let is_account = |name: &&str| self.find_user(name).is_ok_and(|user| user.uid != 0);
            switched_users(&text).find(is_account).map(str::to_owned)
        })
    }

    fn script(&self, name: &str) -> Option<String> {
        let path = self.env().iter().rfind(|(variable, _)| variable == "PATH").map_or("", |(_, path)| path);
        let workdir = self.workdir().unwrap_or(Path::new("/")).to_owned();
        let mut folders = std::env::split_paths(path).chain([workdir]);
        let files = Merged::root(self.layers());
        let file: PathBuf = folders.find_map(|folder| files.file(&folder.join(name)).ok()?)?;
        let mut text = String::new();
        File::open(file).ok()?.take(MAX_SCRIPT_BYTES).read_to_string(&mut text).ok()?;
        Some(text)
    }
}

fn switched_users(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let mut words = line.split([' ', '\t', '=', '"', '\'']).filter(|word| !word.is_empty());
        words.find(|word| SWITCHES.iter().any(|switch| word.rsplit('/').next() == Some(switch)))?;
        words.next()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_usual_way_to_give_up_root_names_its_user() {
        let script = "# gosu nobody\n\texec gosu postgres \"$BASH_SOURCE\"\nexec /sbin/su-exec 'app:app' x\n\
                      exec setpriv --reuid=valkey --regid=valkey\nexec $SETPRIV --reuid redis \\\ngosu";
        assert_eq!(Vec::from_iter(switched_users(script)), ["postgres", "app:app", "valkey", "redis"]);
    }
}
