//! Picks the modules that a guest loads. A package has no `modules.dep`, so each module's `depends=` is read.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// The modules for the devices, the host's files and the redirect rule. A module that is not found is taken
/// to be built in. `crc32c_generic` is loaded at run time, so no module lists it as a dependency.
pub(super) const NEEDED: [&str; 7] = [
    "virtio_mmio",
    "virtio_console",
    "virtio_balloon",
    "virtiofs",
    "crc32c_generic",
    "nft_chain_nat",
    "nft_redir",
];
const MAX_MODULE_BYTES: u64 = 256 << 20;

/// Copies the needed modules from anywhere beneath `from`, decompressed, under names that sort in load order.
pub(super) fn copy_needed(from: &Path, into: &Path) -> io::Result<()> {
    let mut available = HashMap::new();
    for file in walkdir::WalkDir::new(from) {
        let file = file?;
        if let Some((name, _)) = file.file_name().to_string_lossy().split_once(".ko") {
            available.insert(name.replace('-', "_"), file.path().to_owned());
        }
    }
    let mut ordered = Vec::new();
    NEEDED.iter().try_for_each(|name| add(name, &mut available, &mut ordered))?;
    let mut numbered = ordered.iter().enumerate();
    numbered.try_for_each(|(index, (name, code))| fs::write(into.join(format!("{index:03}-{name}.ko")), code))
}

fn add(
    name: &str,
    available: &mut HashMap<String, PathBuf>,
    ordered: &mut Vec<(String, Vec<u8>)>,
) -> io::Result<()> {
    let name = name.replace('-', "_");
    let Some(path) = available.remove(&name) else { return Ok(()) };
    let code = read(&path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    let depends = code.split(|&byte| byte == 0).find_map(|fact| fact.strip_prefix(b"depends="));
    for dependency in String::from_utf8_lossy(depends.unwrap_or_default()).split(',') {
        add(dependency, available, ordered)?;
    }
    ordered.push((name, code));
    Ok(())
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let stored = fs::read(path)?;
    let stored = stored.as_slice();
    let unpacked: Box<dyn Read> = match path.extension().and_then(|kind| kind.to_str()) {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(stored, false)),
        Some("zst") => Box::new(zstd::Decoder::new(stored)?),
        Some("gz") => Box::new(flate2::read::GzDecoder::new(stored)),
        _ => Box::new(stored),
    };
    let mut code = Vec::new();
    unpacked.take(MAX_MODULE_BYTES).read_to_end(&mut code).map(|_| code)
}
