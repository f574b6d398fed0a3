//! The namespace sandbox on the host that confines QEMU and the file server.

use sandtest_store::Store;

use crate::{
    Command, Derive, Error, Image, Mount, MountSource, Options, Sandbox, User, View, ViewSpec, namespace,
};

/// Where the file server's socket is, for it and for QEMU.
pub(super) const FILES_SOCKET: &str = "/run/files/socket";

#[derive(Debug)]
pub(super) struct Jail {
    /// The host's system files and no network. Every other view here derives from it.
    pub(super) view: View,
}

impl Jail {
    pub(super) async fn start(store: &Store, options: &Options) -> Result<Self, Error> {
        // If the guest's writes were kept in the host's memory, they would not count against its limit.
        let options = Options { agent: options.agent.clone(), scratch_on_disk: true, ..Options::default() };
        let sandbox = namespace::start(store, &options).await?;
        let mounts = vec![Mount::new("/run/files", MountSource::Shared("files".into()))];
        let view = async {
            let system = sandbox.view(&ViewSpec { mounts, ..ViewSpec::new(Image::host_system()) }).await?;
            system.derive(&Derive { offline: true, ..Derive::default() }).await
        };
        match view.await {
            Ok(view) => Ok(Self { view }),
            Err(error) => {
                sandbox.close().await;
                Err(error)
            }
        }
    }

    pub(super) fn sandbox(&self) -> &Sandbox {
        self.view.sandbox()
    }

    /// The file server's command. It runs the agent's own binary, which stays available even after an upgrade.
    pub(super) fn file_server() -> Command {
        let arg0 = Some(sandtest_virtiofs::PROGRAM_NAME.to_owned());
        Command {
            arg0,
            piped_stdin: true,
            merge_stderr: true,
            ..Command::new(["/proc/self/exe"]).cwd("/").user(User::ROOT)
        }
    }
}
