//! The `volumes` and `mounts` of a new sandbox.

use std::path::{Component, PathBuf};

use sandtest_stack::{ExtraMount, MountSource, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{round_up, take_either};
use crate::call::Call;
use crate::failure::{Failure, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mount {
    #[serde(skip_serializing)]
    guest_path: String,
    kind: Option<Kind>,
    r#type: Option<Kind>,
    host_path: Option<String>,
    name: Option<String>,
    /// `hostPath` or `name`
    source: Option<String>,
    readonly: Option<bool>,
    noexec: Option<bool>,
    nosuid: Option<bool>,
    nodev: Option<bool>,
    #[schemars(range(min = 0))]
    size_mib: Option<f64>,
    format: Option<String>,
    fstype: Option<String>,
    stat_virtualization: Option<String>,
    host_permissions: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Bind,
    Named,
    Tmpfs,
    Disk,
}

pub(super) fn convert(call: &Call, argument: &str, mounts: Vec<Mount>) -> Result<Vec<ExtraMount>> {
    let convert = |(index, mount): (_, Mount)| mount.convert(call, &format!("{argument}[{index}]"));
    mounts.into_iter().enumerate().map(convert).collect()
}

impl Mount {
    fn convert(mut self, call: &Call, at: &str) -> Result<ExtraMount> {
        let missing = |what| Failure::invalid(format!("`{at}` needs {what}"));
        let guest = PathBuf::from(&self.guest_path);
        if !guest.has_root()
            || guest.parent().is_none()
            || guest.components().any(|part| part == Component::ParentDir)
        {
            return Err(missing("a `guestPath` below `/`, without `..`"));
        }
        // Without `kind` or `type`, the mount is a bind mount.
        let kind = take_either(&mut self.kind, &mut self.r#type).unwrap_or(Kind::Bind);
        self.r#type.take_if(|alias| *alias == kind);
        let source = match kind {
            Kind::Bind => {
                let path = take_either(&mut self.host_path, &mut self.source);
                let path =
                    call.settings.host_path(path.ok_or_else(|| missing("`hostPath`, or another `kind`"))?)?;
                if !path.exists() {
                    return Err(Failure::new(format!(
                        "cannot mount {}: not found on the host",
                        path.display()
                    )));
                }
                MountSource::Host(path)
            }
            Kind::Named => {
                let name = take_either(&mut self.name, &mut self.source).ok_or_else(|| missing("`name`"))?;
                MountSource::Volume(Name::new(&name)?)
            }
            Kind::Tmpfs => {
                MountSource::Memory(self.size_mib.take().map(|mib| u64::from(round_up(mib)) << 20))
            }
            Kind::Disk => return Err(Failure::unsupported("a disk as a volume", "use `bind` or `named`")),
        };
        let (read_only, no_exec) = (self.readonly.take() == Some(true), self.noexec.take() == Some(true));
        // Every mount is `nosuid` and `nodev`, so only a value of `false` gets a warning.
        self.nosuid.take_if(|wanted| *wanted);
        self.nodev.take_if(|wanted| *wanted);
        call.warn_of_unused(at, &self);
        Ok(ExtraMount { source, guest, read_only, no_exec })
    }
}
