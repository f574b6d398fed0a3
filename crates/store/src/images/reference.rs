//! Names of images in registries.

use std::fmt;
use std::str::FromStr;

use super::Fault;
use super::digest::Digest;

pub(super) const DOCKER_HUB: &str = "docker.io";

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with Docker's defaults filled in.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug)]
pub(super) enum Version {
    Tag(String),
    /// A digest wins if the reference has a tag too.
    Digest(Digest),
}

impl FromStr for Reference {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |part: &str| part == "localhost" || part.contains(['.', ':']);
        let (registry, repository) = match name.split_once('/').filter(|(first, _)| is_host(first)) {
            Some(("index.docker.io" | "registry-1.docker.io", repository)) => (DOCKER_HUB, repository),
            Some(parts) => parts,
            None => (DOCKER_HUB, name),
        };

        let check = |valid: bool, rule| if valid { Ok(()) } else { Err(Fault::InvalidReference(rule)) };
        check(is_registry(registry), "the registry is not a host or host:port")?;
        check(
            is_repository(repository),
            "a name has only small letters, digits, `.`, `_` and `-` between its slashes",
        )?;
        check(is_word(tag) && tag.len() <= 128, "a tag has 1 to 128 letters, digits, `.`, `_` and `-`")?;

        let namespace = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        let version = match digest {
            Some(digest) => Version::Digest(digest.to_owned().try_into().map_err(Fault::InvalidReference)?),
            None => Version::Tag(tag.to_owned()),
        };
        Ok(Self {
            registry: registry.to_ascii_lowercase(),
            repository: format!("{namespace}{repository}"),
            version,
        })
    }
}

pub(super) fn is_repository(text: &str) -> bool {
    text.split('/').all(|part| is_word(part) && !part.contains(char::is_uppercase))
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub(super) fn is_registry(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
        && url::Url::parse(&format!("https://{text}")).is_ok()
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        match version {
            Version::Tag(tag) => write!(f, "{registry}/{repository}:{tag}"),
            Version::Digest(digest) => write!(f, "{registry}/{repository}@{digest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_dockers() {
        let digest = Digest::of(b"");
        for (text, full) in [
            ("python", "docker.io/library/python:latest"),
            ("python:3.13-slim", "docker.io/library/python:3.13-slim"),
            ("index.docker.io/python", "docker.io/library/python:latest"),
            ("owner/python", "docker.io/owner/python:latest"),
            ("localhost/a", "localhost/a:latest"),
            ("localhost:5000/a/b", "localhost:5000/a/b:latest"),
            ("[::1]:5000/a:V1", "[::1]:5000/a:V1"),
            (&format!("GHCR.io/a/b:1@{digest}"), &format!("ghcr.io/a/b@{digest}")),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in
            ["", "Python", "a:", "a//b", "a/../b", "a:b:c", "a@sha256:12", "a@md5:", "a.b:x/c", "a b", "a?x"]
        {
            assert!(matches!(text.parse::<Reference>(), Err(Fault::InvalidReference(_))), "{text:?}");
        }
    }
}
