//! The images that services have of their own.

use indexmap::IndexMap;
use sandtest_sandbox::Image;
use sandtest_spec::Config;
use sandtest_spec::config::{Service, ServiceImage};
use sandtest_store::images::{self, Pull};
use sandtest_store::{Progress, Store};

use crate::wait::blocking;
use crate::{Error, Result};

pub(crate) struct OwnImage {
    pub stored: images::Image,
    pub image: Image,
    /// The service's `run`, or else the image's own command.
    pub argv: Vec<String>,
}

/// The image of each service that has one, which is pulled unless it is cached.
pub(super) async fn resolve(
    config: &Config,
    store: &Store,
    pull: Pull,
    progress: &Progress,
) -> Result<IndexMap<String, OwnImage>> {
    let mut resolved = IndexMap::new();
    for (name, Service { run, image, .. }) in &config.services {
        let Some(ServiceImage { source, args, user }) = image else { continue };
        let Some(stored) = images::resolve(store, source, pull, progress).await? else { continue };
        let refuse = |key, problem, help| Error::at(config, &format!("services.{name}.{key}"), problem, help);
        let argv = run.as_ref().map_or_else(|| stored.command(args.as_deref()), |run| run.argv());
        if argv.is_empty() {
            return Err(refuse(
                "image",
                "the image has no ENTRYPOINT and no CMD".to_owned(),
                "give the service a `run`",
            ));
        }
        // A sandbox has one user id, so root cannot become another user, and an entry script that starts itself
        // again as that user would never end. Such scripts also work when that user starts them.
        let (image, command) = (stored.clone(), argv.clone());
        let switched = match user {
            None if stored.user().uid == 0 => blocking(move || Ok(image.user_switched_to(&command))).await?,
            _ => None,
        };
        let image = Image::stored(&stored, user.as_deref().or(switched.as_deref())).map_err(|error| {
            refuse("user", error.to_string(), "name a user of the image, or write `UID:GID`")
        })?;
        let image = if stored.user().uid == 0 { image.acting_as_root() } else { image };
        resolved.insert(name.clone(), OwnImage { stored, image, argv });
    }
    Ok(resolved)
}
