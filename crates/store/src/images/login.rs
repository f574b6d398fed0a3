//! The login that Docker or Podman has stored for a registry.

use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};

use super::reference::DOCKER_HUB;

/// A credential helper may wait for a keyring that nobody unlocks.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
/// The name under which `docker login` files Docker Hub.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";

pub(super) enum Credentials {
    Anonymous,
    Password {
        user: String,
        password: String,
    },
    /// What OAuth calls a refresh token.
    IdentityToken(String),
}

pub(super) struct Login {
    pub credentials: Credentials,
    /// Completes "access was denied".
    pub description: String,
}

impl Login {
    /// Any failure gives an anonymous login, which is enough for public images. The cause is reported only if
    /// access is denied.
    pub(super) async fn find(registry: &str) -> Self {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let registry = registry.to_owned();
        // A plain thread, since the runtime waits for its blocking pool at exit and a helper may hang.
        std::thread::spawn(move || drop(sender.send(Self::look_up(&registry))));
        let found = tokio::time::timeout(HELPER_TIMEOUT, receiver).await.ok().and_then(Result::ok);
        found.unwrap_or_else(|| Self::anonymous(" (the credential helper did not respond)"))
    }

    fn look_up(registry: &str) -> Self {
        let server = if registry == DOCKER_HUB { DOCKER_HUB_SERVER } else { registry };
        let stored = docker_credential::get_credential(server)
            .or_else(|docker| docker_credential::get_podman_credential(registry).map_err(|_| docker));
        match stored {
            Ok(DockerCredential::UsernamePassword(user, password)) => Self {
                description: format!("to the user {user:?}"),
                credentials: Credentials::Password { user, password },
            },
            Ok(DockerCredential::IdentityToken(token)) => Self {
                description: "to the stored identity token".to_owned(),
                credentials: Credentials::IdentityToken(token),
            },
            Err(
                CredentialRetrievalError::NoCredentialConfigured | CredentialRetrievalError::ConfigNotFound,
            ) => Self::anonymous(""),
            Err(CredentialRetrievalError::ConfigReadError) => {
                Self::anonymous(" (no readable Docker config.json)")
            }
            // The helper's output is left out, since it could hold the secret.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
                Self::anonymous(&format!(" (the credential helper `{helper}` gave none)"))
            }
            Err(error) => Self::anonymous(&format!(" ({error})")),
        }
    }

    fn anonymous(why: &str) -> Self {
        Self { credentials: Credentials::Anonymous, description: format!("without a login{why}") }
    }
}
