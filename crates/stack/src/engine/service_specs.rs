//! Works out each service's command, and the view of one that has its own image.

use std::path::Path;

use sandtest_egress::{Egress, Tree, Trust};
use sandtest_sandbox::{Project, ProjectWrites, ViewSpec, Writes};
use sandtest_spec::config::Service;

use crate::network::extra_files;
use crate::resolved::{OwnImage, Resolved};
use crate::services::ServiceSpec;
use crate::setup::PreparedProject;
use crate::wait::blocking;
use crate::{Result, Variables, preload};

/// `variables` are those for secrets and certificates in the sandbox's own image.
pub(super) async fn resolve(
    resolved: &Resolved,
    prepared: &PreparedProject,
    egress: &Egress,
    variables: &Variables,
    needs_trust: bool,
) -> Result<Vec<ServiceSpec>> {
    let mut specs = Vec::new();
    for (index, (name, service)) in resolved.config().services.iter().enumerate() {
        let (mut command, own_view) = match resolved.service_images.get(name) {
            None => (resolved.service_command(name, service, variables)?, None),
            Some(own) => {
                let Trust { variables, files } =
                    if needs_trust { trust(own, egress).await? } else { Trust::default() };
                let variables = egress.variables().into_iter().chain(variables).collect();
                let mut files = extra_files(files);
                if let (Some(project), Some(_)) = (&prepared.project, &service.run) {
                    files.extend(project.added_files(&project.root));
                }
                let view = ViewSpec {
                    project: project(prepared, service),
                    mounts: resolved.mounts.clone(),
                    files,
                    ..ViewSpec::new(own.image.clone())
                };
                (resolved.service_command(name, service, &variables)?, Some(view))
            }
        };
        if service.preload && resolved.plan.preloads().is_some() {
            preload::add_to_python_path(&mut command, index);
        }
        specs.push(ServiceSpec { name: name.clone(), service: service.clone(), command, own_view });
    }
    Ok(specs)
}

async fn trust(own: &OwnImage, egress: &Egress) -> Result<Trust> {
    let tree = |layer: &Path| Tree { host: layer.to_owned(), guest: "/".into() };
    let (egress, trees): (_, Vec<_>) = (egress.clone(), own.stored.layers().into_iter().map(tree).collect());
    let path = own.image.env().get("PATH").cloned().unwrap_or_default();
    blocking(move || Ok(egress.trust(&trees, &path)?)).await
}

/// An image's own command has no use for the project. Set-up's layers were made for another image.
fn project(prepared: &PreparedProject, service: &Service) -> Option<Project> {
    let files = prepared.project.as_ref().filter(|_| service.run.is_some())?;
    Some(Project {
        path: files.root.clone(),
        hide: files.hidden.clone(),
        only_at_workspace: false,
        writes: ProjectWrites::Private(Writes::Discard),
    })
}
