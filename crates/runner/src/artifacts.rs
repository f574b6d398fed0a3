//! The folder of `--artifacts`, which has a folder for each service that has `collect`.

use std::path::PathBuf;
use std::{fs, io};

use sandtest_stack::Plan;

use crate::{Error, Result};

/// Tells a service's folder from one of the user's own, which must not be emptied.
const MARKER: &str = ".sandtest-artifacts";

/// Empties the services' folders, since an earlier run's files would count as coverage of this one.
pub(crate) fn prepare(plan: &Plan) -> Result<()> {
    if plan.options.artifacts.is_some() && folders(plan).next().is_none() {
        return Err(Error::Usage("`--artifacts` has nothing to copy; give a service `collect`".into()));
    }
    for (_, folder) in folders(plan) {
        let replace = || {
            if folder.join(MARKER).exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir_all(&folder)?;
            if fs::read_dir(&folder)?.next().is_some() {
                return Err(io::Error::other("it has files that sandtest did not put there; choose another"));
            }
            fs::write(folder.join(MARKER), "")
        };
        replace().map_err(|error| {
            Error::Usage(format!("cannot use {} for artifacts: {error}", folder.display()))
        })?;
    }
    Ok(())
}

/// A warning for each service of which nothing has been collected.
pub(crate) fn missing(plan: &Plan) -> Vec<String> {
    let empty =
        folders(plan).filter(|(_, folder)| fs::read_dir(folder).is_ok_and(|files| files.count() <= 1));
    let warning =
        |(name, _)| format!("service `{name}` wrote nothing for `collect`; it must do so on SIGTERM");
    empty.map(warning).collect()
}

fn folders(plan: &Plan) -> impl Iterator<Item = (&String, PathBuf)> {
    let services = plan.config.services.iter().filter(|(_, service)| !service.collect.is_empty());
    services.filter_map(|(name, _)| Some((name, plan.options.artifacts.as_ref()?.join(name))))
}
