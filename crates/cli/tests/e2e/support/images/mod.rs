//! Small but real images, built once for each machine from Debian's packages and conda-forge's Python.

mod registry;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::registry::{PASSWORD, Registry, USER};
use super::{Project, Run, tools};

const ASSEMBLE: &str = concat!(include_str!("../apt.sh"), include_str!("assemble.sh"));

/// One of the images.
#[derive(Clone, Copy, Debug)]
pub enum Fixture {
    /// Debian's sh, bash, coreutils, find, curl and apt, and Python 3.13 with pip. It runs as root.
    Python,
    /// The same files, with `USER python-user` (uid 1000), `WORKDIR /home/python-user/work` and
    /// `ENV FIXTURE="from the image"`.
    PythonUser,
    /// Nothing but a static `/bin/cat`.
    NoLibc,
    /// Python's files, with an `ENTRYPOINT` that changes owners and gives up root. It adds a line to
    /// `/var/lib/data/starts`, and its `CMD` serves that folder on port 8000.
    Database,
}

impl Fixture {
    /// `oci:DIR:TAG`, for `--image`. The layout is put beside `project`, where its user can read it.
    pub fn in_layout(self, project: &Project) -> String {
        let copy = project.beside("images");
        if !copy.exists() {
            fs::create_dir_all(copy.join("blobs/sha256")).unwrap();
            let layout = layout();
            for file in walkdir::WalkDir::new(&layout).into_iter().map(Result::unwrap) {
                let to = copy.join(file.path().strip_prefix(&layout).unwrap());
                if file.file_type().is_file() && fs::hard_link(file.path(), &to).is_err() {
                    fs::copy(file.path(), &to).unwrap();
                }
            }
        }
        format!("oci:{}:{self:?}", copy.display())
    }

    /// The digest of its manifest.
    pub fn digest(self) -> String {
        let index: Value = serde_json::from_slice(&fs::read(layout().join("index.json")).unwrap()).unwrap();
        index["manifests"][self as usize]["digest"].as_str().unwrap().to_owned()
    }
}

/// An OCI layout of all the images, with `docker-registry` beside its index.
fn layout() -> PathBuf {
    tools::cached("images", [ASSEMBLE, include_str!("mod.rs")], |layout| {
        let (python, trees) = (tools::conda(&["python=3.13", "pip"]), tempfile::tempdir_in(layout).unwrap());
        Command::new("sh")
            .args(["-c", ASSEMBLE, "sh"])
            .arg(python.path())
            .current_dir(&trees)
            .run()
            .succeeds();
        fs::rename(trees.path().join("docker-registry"), layout.join("docker-registry")).unwrap();
        Writer(layout.to_owned()).write_images(trees.path());
    })
}

/// Writes a layout into its folder.
struct Writer(PathBuf);

impl Writer {
    fn write_images(&self, trees: &Path) {
        fs::create_dir_all(self.0.join("blobs/sha256")).unwrap();
        let [base, python, no_libc, database] =
            ["base", "python", "no-libc", "database"].map(|name| self.layer(&trees.join(name)));
        let path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin";
        let certificates = "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt";
        let as_user = json!({
            "Env": [path, certificates, "FIXTURE=from the image"],
            "User": "python-user",
            "WorkingDir": "/home/python-user/work",
        });
        let server = json!({
            "Env": [path, certificates],
            "Entrypoint": ["docker-entrypoint.sh"],
            "Cmd": ["python3", "-m", "http.server"],
            "WorkingDir": "/var/lib/data",
        });
        let manifests = [
            self.image(Fixture::Python, &[&base, &python], &json!({ "Env": [path, certificates] })),
            self.image(Fixture::PythonUser, &[&base, &python], &as_user),
            self.image(Fixture::NoLibc, &[&no_libc], &json!({})),
            self.image(Fixture::Database, &[&base, &python, &database], &server),
        ];
        fs::write(
            self.0.join("index.json"),
            json!({ "schemaVersion": 2, "manifests": manifests }).to_string(),
        )
        .unwrap();
        fs::write(self.0.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
    }

    /// Its descriptor, and the digest of its archive before compression.
    fn layer(&self, tree: &Path) -> (Value, String) {
        let archive = Command::new("tar").arg("-cC").arg(tree).arg(".").output().unwrap();
        assert!(archive.status.success(), "{}", String::from_utf8_lossy(&archive.stderr));
        let packed = zstd::encode_all(archive.stdout.as_slice(), 1).unwrap();
        (self.blob("layer.v1.tar+zstd", &packed), digest(&archive.stdout))
    }

    fn image(&self, fixture: Fixture, layers: &[&(Value, String)], config: &Value) -> Value {
        let (layers, diff_ids): (Vec<_>, Vec<_>) = layers.iter().copied().cloned().unzip();
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": config,
            "rootfs": { "type": "layers", "diff_ids": diff_ids },
        });
        let config = self.blob("config.v1+json", config.to_string().as_bytes());
        let manifest = json!({ "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": layers });
        let mut descriptor = self.blob("manifest.v1+json", manifest.to_string().as_bytes());
        descriptor["annotations"] = json!({ "org.opencontainers.image.ref.name": format!("{fixture:?}") });
        descriptor
    }

    fn blob(&self, kind: &str, contents: &[u8]) -> Value {
        let digest = digest(contents);
        fs::write(self.0.join("blobs").join(digest.replace(':', "/")), contents).unwrap();
        json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": contents.len() })
    }
}

fn digest(contents: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(contents)))
}
