//! System libraries and programs, and the conda-forge packages that have them.

use regex::Regex;

use crate::declared::Declared;
use crate::draft::Tools;
use crate::language::App;

struct Library {
    packages: &'static [&'static str],
    /// The app's dependencies that cannot be installed or loaded without it.
    needed_by: &'static [&'static str],
    /// How Debian's or Alpine's package begins, if the app needs it whenever its Dockerfile installs it.
    system_package: Option<&'static str>,
    /// Matches what a build or a start prints without it.
    symptom: &'static str,
}

const fn library(
    packages: &'static [&'static str],
    needed_by: &'static [&'static str],
    system_package: Option<&'static str>,
    symptom: &'static str,
) -> Library {
    Library { packages, needed_by, system_package, symptom }
}

const LIBRARIES: &[Library] = &[
    library(&["libpq"], &["psycopg2", "psycopg/c"], None, r"pg_config|libpq-fe\.h|libpq\.so"),
    library(
        &["mysql-devel", "pkg-config"],
        &["mysqlclient"],
        None,
        r"mysql_config|mysql\.h|MYSQLCLIENT_CFLAGS",
    ),
    library(&["libmagic"], &["python-magic"], Some("libmagic"), "find libmagic"),
    library(&["pango"], &["weasyprint"], Some("libpango"), r"libpango|libgobject|pangocairo"),
    library(&["cairo", "pkg-config"], &["pycairo"], Some("libcairo"), r"libcairo|cairo\.h|.cairo. not found"),
    library(&["libvips"], &["pyvips"], None, r"libvips\.so"),
    library(&["libgdal"], &["gdal"], Some("gdal"), r"gdal-config|the GDAL library"),
    library(&["openldap"], &["python-ldap"], None, r"lber\.h"),
    library(&["libxmlsec1", "pkg-config"], &[], Some("libxmlsec"), r"xmlsec1"),
    library(&["libcurl"], &[], None, r"curl-config|curl/curl\.h"),
    library(&["libxml2-devel", "libxslt"], &[], None, r"libxml/\w+\.h|libxml2 and libxslt"),
    library(&["libjpeg-turbo"], &[], None, r"jpeglib\.h|found for jpeg"),
    library(&["libffi"], &[], None, r"\bffi\.h"),
    library(&["openssl"], &[], None, r"openssl/\w+\.h"),
    library(&["zlib"], &[], None, r"\bzlib\.h"),
    library(&["gettext"], &[], None, r"\bmsgfmt\b"),
    library(&["ffmpeg"], &[], Some("ffmpeg"), r"ffmpeg.{0,20}not found"),
    library(&["poppler"], &[], Some("poppler-utils"), r"pdfto\w+.{0,20}not found"),
    library(&["tesseract"], &[], Some("tesseract-ocr"), r"tesseract.{0,20}not (found|installed)"),
    library(&["pkg-config"], &[], None, r"pkg-config.{0,20}not found"),
    library(&["rust"], &[], None, r"find Rust compiler|cargo: (command )?not found"),
    library(&["nodejs"], &[], None, r"\b(node|npm|npx): (command )?not found"),
    library(&["ruby", "c-compiler", "make"], &[], None, r"\b(ruby|bundle): (command )?not found"),
    library(
        &["c-compiler", "cxx-compiler", "make"],
        &[],
        None,
        r"command '[\w/.+-]*(cc|\+\+)' failed: No such file|\b(g?cc|[gc]\+\+|make): (command )?not found|not found: make",
    ),
];

/// Adds the libraries that the app's dependencies, its Dockerfile or its CI call for.
pub(crate) fn add_declared(app: &App, declared: &Declared, tools: &mut Tools) {
    for library in LIBRARIES {
        let is_installed = |prefix| declared.system_packages().any(|name| name.starts_with(prefix));
        if app.uses_any(library.needed_by).is_some() || library.system_package.is_some_and(is_installed) {
            add(library, tools);
        }
    }
}

/// Adds the first library that `output` shows to be missing, and returns the new packages.
pub(crate) fn add_missing(output: &str, tools: &mut Tools) -> Option<Vec<&'static str>> {
    let shows =
        |library: &&Library| Regex::new(library.symptom).is_ok_and(|symptom| symptom.is_match(output));
    LIBRARIES.iter().filter(shows).map(|library| add(library, tools)).find(|added| !added.is_empty())
}

fn add(library: &Library, tools: &mut Tools) -> Vec<&'static str> {
    let packages = &mut tools.packages.value;
    let is_new = |name: &&str| packages.iter().all(|spec| spec.split(['=', '>']).next() != Some(name));
    let added: Vec<_> = library.packages.iter().copied().filter(is_new).collect();
    packages.extend(added.iter().map(|name| (*name).to_owned()));
    added
}

#[test]
fn every_symptom_is_a_pattern() {
    LIBRARIES.iter().for_each(|library| drop(Regex::new(library.symptom).unwrap()));
}
