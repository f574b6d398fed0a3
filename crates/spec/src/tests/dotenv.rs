//! `.env` files.

use std::path::Path;

use super::{loader, refusals};
use crate::config::Environment;
use crate::{Config, Diagnostics};

fn load(text: &str) -> Result<Environment, Diagnostics> {
    loader(&[(".env", text.as_bytes())]).env_file(Path::new(".env"), &Config::new("/p"))
}

#[test]
fn values_are_read_as_people_write_them() {
    for (line, value) in [
        ("A=b", "b"),
        ("\u{feff}# note\r\n\r\n\texport  A = b c \r\n", "b c"),
        ("A=", ""),
        ("A= # note", ""),
        ("A=#fff", "#fff"),
        ("A=a#b # note", "a#b"),
        ("A=a=b", "a=b"),
        ("A=$HOME ${HOME}", "$HOME ${HOME}"),
        ("A=it's", "it's"),
        (r"A='a\n # b' # note", r"a\n # b"),
        (r#"A="a\n\"b\" \$c C:\dir""#, "a\n\"b\" $c C:\\dir"),
        ("A=\"one\r\ntwo\"", "one\ntwo"),
        ("A=first\nA=last", "last"),
    ] {
        assert_eq!(load(line).unwrap(), Environment::from([("A".into(), value.into())]), "{line:?}");
    }
}

#[test]
fn mistakes() {
    insta::assert_snapshot!(refusals(&["A=1\nB", "A B=1", "A=\"open\nB=2", "A='a'b"], load));
}
