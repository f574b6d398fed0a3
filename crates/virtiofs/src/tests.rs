//! Requests as any guest could send them, against real folders.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::fuse::{Fields, opcode};
use crate::tree::{TOP, Tree};
use crate::{Export, operations};

struct Guest {
    tree: Tree,
    /// Holds `secret`, and the export `shown`.
    host: tempfile::TempDir,
    shown: u64,
}

impl Guest {
    fn new(descriptors: usize) -> Self {
        let host = tempfile::tempdir().unwrap();
        fs::create_dir_all(host.path().join("shown/a/b")).unwrap();
        fs::write(host.path().join("shown/a/b/file"), "shown").unwrap();
        fs::write(host.path().join("secret"), "secret").unwrap();
        let mut tree = Tree::new(descriptors);
        tree.export(&Export { name: "it".into(), path: host.path().join("shown"), live: true }).unwrap();
        let mut guest = Self { tree, host, shown: 0 };
        guest.shown = guest.find(TOP, "it").unwrap();
        guest
    }

    fn path(&self, name: &str) -> PathBuf {
        self.host.path().join(name)
    }

    fn send(&mut self, opcode: u32, node: u64, fields: &[&[u8]]) -> Result<Vec<u8>> {
        let header: [&[u8]; 5] = [&[0; 4], &opcode.to_le_bytes(), &[7; 8], &node.to_le_bytes(), &[0; 16]];
        let reply = operations::handle(&mut self.tree, &[header.concat(), fields.concat()].concat());
        let mut fields = Fields(&reply);
        assert_eq!(fields.u32()? as usize, reply.len());
        match fields.u32()?.cast_signed() {
            0 => Ok(fields.skip(8)?.0.to_vec()),
            errno => Err(Errno::from_raw_os_error(-errno)),
        }
    }

    fn find(&mut self, folder: u64, name: &str) -> Result<u64> {
        Fields(&self.send(opcode::LOOKUP, folder, &[name.as_bytes(), &[0]])?).u64()
    }

    fn walk(&mut self, path: &str) -> u64 {
        path.split('/').fold(self.shown, |folder, name| self.find(folder, name).unwrap())
    }

    fn open(&mut self, node: u64, flags: OFlags) -> Result<()> {
        self.send(opcode::OPEN, node, &[&flags.bits().to_le_bytes()]).map(drop)
    }

    fn read(&mut self, node: u64) -> Result<Vec<u8>> {
        self.send(opcode::READ, node, &[&[0; 16], &u32::MAX.to_le_bytes()])
    }

    fn write(&mut self, node: u64) -> Result<()> {
        self.send(opcode::WRITE, node, &[&[0; 16], &1_u32.to_le_bytes(), &[0; 20], b"!"]).map(drop)
    }
}

#[test]
fn no_name_or_link_leads_out_of_an_export() {
    let mut guest = Guest::new(100);
    let (shown, secret) = (guest.shown, guest.path("secret"));
    for name in ["..", ".", "", "../secret", secret.to_str().unwrap()] {
        assert_eq!(guest.find(shown, name), Err(Errno::INVAL), "{name}");
        assert_eq!(guest.send(opcode::UNLINK, shown, &[name.as_bytes(), &[0]]), Err(Errno::INVAL), "{name}");
    }
    symlink("..", guest.path("shown/up")).unwrap();
    symlink(&secret, guest.path("shown/link")).unwrap();
    let (up, link) = (guest.walk("up"), guest.walk("link"));
    assert_eq!(guest.find(up, "secret"), Err(Errno::NOTDIR));
    assert_eq!(guest.send(opcode::OPENDIR, up, &[]), Err(Errno::NOTDIR));
    assert_eq!(guest.open(link, OFlags::RDWR), Err(Errno::NXIO));
    let truncating = (OFlags::WRONLY | OFlags::TRUNC).bits().to_le_bytes();
    assert_eq!(guest.send(opcode::CREATE, shown, &[&truncating, &[0; 12], b"link\0"]), Err(Errno::NXIO));

    let before = fs::metadata(&secret).unwrap();
    for mode_size_or_time in [1_u32, 1 << 3, 1 << 5] {
        // Kernels differ on which of these a link itself takes.
        guest.send(opcode::SETATTR, link, &[&mode_size_or_time.to_le_bytes(), &[0; 84]]).ok();
    }
    guest.send(opcode::LINK, shown, &[&link.to_le_bytes(), b"second\0"]).unwrap();
    assert!(guest.path("shown/second").is_symlink());
    let after = fs::metadata(&secret).unwrap();
    assert_eq!(
        (after.len(), after.permissions().mode(), after.modified().unwrap()),
        (before.len(), before.permissions().mode(), before.modified().unwrap())
    );
}

#[test]
fn the_hosts_pipes_are_not_opened_and_no_device_is_made() {
    let mut guest = Guest::new(100);
    rustix::fs::mknodat(CWD, guest.path("shown/pipe"), FileType::Fifo, Mode::from(0o600), 0).unwrap();
    let pipe = guest.walk("pipe");
    assert_eq!(guest.open(pipe, OFlags::RDONLY), Err(Errno::NXIO));
    let device = FileType::CharacterDevice.as_raw_mode().to_le_bytes();
    assert_eq!(guest.send(opcode::MKNOD, guest.shown, &[&device, &[0; 12], b"null\0"]), Err(Errno::PERM));
}

#[test]
fn a_withdrawn_export_takes_its_open_files_with_it() {
    let mut guest = Guest::new(100);
    let file = guest.walk("a/b/file");
    guest.open(file, OFlags::RDONLY).unwrap();
    assert_eq!(guest.write(file), Err(Errno::BADF));
    guest.open(file, OFlags::WRONLY).unwrap();
    guest.write(file).unwrap();
    assert_eq!(guest.read(file).unwrap(), b"!hown");
    guest.tree.withdraw(&["it".into()]);
    assert_eq!((guest.read(file), guest.write(file)), (Err(Errno::STALE), Err(Errno::STALE)));
    assert_eq!((guest.find(TOP, "it"), guest.find(guest.shown, "a")), (Err(Errno::NOENT), Err(Errno::STALE)));
}

#[test]
fn a_node_is_found_again_once_its_descriptor_is_closed_even_after_a_move() {
    let mut guest = Guest::new(1);
    let (file, shown) = (guest.walk("a/b/file"), guest.shown);
    guest.send(opcode::RENAME, shown, &[&shown.to_le_bytes(), b"a\0moved\0"]).unwrap();
    guest.walk("moved");
    guest.open(file, OFlags::RDONLY).unwrap();
    assert_eq!(guest.walk("moved/b/file"), file);

    // The host replaces it. Whoever has the old one open keeps that.
    fs::rename(guest.path("secret"), guest.path("shown/moved/b/file")).unwrap();
    assert_ne!(guest.walk("moved/b/file"), file);
    assert_eq!(guest.read(file).unwrap(), b"shown");
}

#[test]
fn no_request_panics_however_it_is_cut_or_filled() {
    let mut guest = Guest::new(100);
    let file = guest.walk("a/b/file");
    for (opcode, filler) in (0..60).flat_map(|opcode| [(opcode, 0), (opcode, 0xff)]) {
        for (node, length) in
            [0, TOP, guest.shown, file].into_iter().flat_map(|node| (0..100).map(move |n| (node, n)))
        {
            guest.send(opcode, node, &[&vec![filler; length]]).ok();
        }
    }
    assert!(operations::handle(&mut guest.tree, &[1; 39]).is_empty());
    assert_eq!(fs::read_to_string(guest.path("secret")).unwrap(), "secret");
}
