//! QEMU and a guest kernel, from this machine's apt sources.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use sandtest_store::kernel::DEBIAN;

use super::{Run, Tester, tools};

const UNPACK: &str = concat!(include_str!("../apt.sh"), include_str!("unpack.sh"));

/// What `uname -r` says in a guest.
pub fn release() -> &'static str {
    DEBIAN.name.strip_prefix("linux-image-").unwrap()
}

/// What one user needs in order to boot.
pub struct Tools {
    folder: PathBuf,
    mirror: SocketAddr,
}

impl Tools {
    pub fn of(tester: Tester) -> Self {
        let package = format!("{}={}", DEBIAN.name, DEBIAN.version);
        let folder = tools::cached_in(&tester.shared_home(), "microvm", (UNPACK, &package), |folder| {
            Command::new("sh").args(["-c", UNPACK, "sh", &package]).current_dir(folder).run().succeeds();
        });
        Self { mirror: mirror(folder.join("kernel.deb")), folder }
    }

    /// Points sandtest at this QEMU, and at a mirror on the loopback for the kernel.
    pub fn equip<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("SANDTEST_QEMU", self.launcher("qemu")).env_remove("SANDTEST_KERNEL");
        command.env("SANDTEST_DEBIAN_MIRROR", format!("http://{}/debian", self.mirror))
    }

    /// One of the scripts in `unpack.sh` that start QEMU.
    pub fn launcher(&self, name: &str) -> PathBuf {
        self.folder.join("bin").join(name)
    }

    /// The files of the kernel's package.
    pub fn kernel_package(&self) -> PathBuf {
        self.folder.join("kernel")
    }

    /// The kernel as it would be installed, with its modules.
    pub fn kernel(&self) -> PathBuf {
        self.kernel_package().join(format!("boot/vmlinuz-{}", release()))
    }
}

/// A Debian mirror with one package.
fn mirror(package: PathBuf) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let head = BufReader::new(&client).lines().map(Result::unwrap);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], format!("GET /debian/{} HTTP/1.1", DEBIAN.path_in_mirror()));
            let body = fs::read(&package).unwrap();
            write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            client.write_all(&body).unwrap();
        }
    });
    address
}
