//! The files that a stack's commands see, worked out for one state of the project.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sandtest_egress::{Egress, Tree, Trust};
use sandtest_sandbox::{Derive, ExtraFile, Mount, MountSource, Project, ProjectWrites, ViewSpec, Writes};
use sandtest_spec::config::{self, Env};

use super::service_specs;
use crate::network::extra_files;
use crate::project::outermost;
use crate::resolved::Resolved;
use crate::services::ServiceSpec;
use crate::setup::PreparedProject;
use crate::wait::blocking;
use crate::{Result, Variables, capabilities};

/// What a stack's views are made of: the resolved inputs, the project, its set-up, and the stubs' certificates.
pub(super) struct MountPlan {
    pub resolved: Arc<Resolved>,
    pub prepared: PreparedProject,
    /// The secrets' placeholders, and the variables that point clients at the certificate authority for HTTPS
    /// stubs.
    pub variables: Variables,
    pub service_specs: Vec<ServiceSpec>,
    /// A warning that names the writes that newer files in the checkout replaced when the stack resumed.
    pub overridden: Mutex<Option<String>>,
    files: Vec<ExtraFile>,
}

impl MountPlan {
    /// `needs_trust` says whether HTTPS might be stubbed. If so, this generates a certificate authority and
    /// searches the view's files for trust stores.
    pub async fn new(
        resolved: &Arc<Resolved>,
        prepared: PreparedProject,
        egress: &Egress,
        needs_trust: bool,
    ) -> Result<Self> {
        let mut trust = Trust::default();
        if needs_trust {
            let (egress, trees) = (egress.clone(), trees(resolved, &prepared));
            let mut env = resolved.environment(&resolved.blank_secrets(), &Env::default())?;
            let path = env.shift_remove("PATH").unwrap_or_default();
            trust = blocking(move || Ok(egress.trust(&trees, &path)?)).await?;
        }
        let mut variables: Variables = egress.variables().into_iter().chain(trust.variables).collect();
        if !resolved.plan.capabilities().mounts_host_files {
            variables
                .extend(resolved.root.iter().flat_map(|root| capabilities::trust_copied_repository(root)));
        }
        let service_specs =
            service_specs::resolve(resolved, &prepared, egress, &variables, needs_trust).await?;
        let (overridden, mut files) = (Mutex::default(), extra_files(trust.files));
        files.extend(prepared.project.iter().flat_map(|project| project.added_files(&project.root)));
        Ok(Self { resolved: resolved.clone(), prepared, variables, service_specs, overridden, files })
    }

    /// The view of services and commands.
    pub fn view(&self, root: Writes, project: Writes) -> ViewSpec {
        let mut mounts = self.resolved.package_and_cache_mounts(&root);
        if !self.resolved.plan.capabilities().mounts_host_files {
            capabilities::copy_host_folders(&mut mounts);
        }
        mounts.extend(self.resolved.resource_mounts(|_| true));
        mounts.extend(self.shared_setup_mounts(&project));
        mounts.extend(self.git_mounts(&project));
        mounts.extend(self.resolved.mounts.iter().cloned());
        let project = self.prepared.project.as_ref().map(|files| Project {
            path: files.root.clone(),
            hide: files.hidden.clone(),
            only_at_workspace: false,
            writes: if self.is_shared() { ProjectWrites::Shared } else { ProjectWrites::Private(project) },
        });
        let (image, layers) = (self.resolved.image.clone(), self.prepared.layers(&self.resolved));
        ViewSpec { image, layers, writes: root, project, mounts, files: self.files.clone() }
    }

    /// Mounts the project again over an earlier [view](Self::view), with its repository and all that lies inside it.
    pub fn remount(&self, writes: Writes) -> Derive {
        let ViewSpec { layers, project, mut mounts, mut files, .. } = self.view(Writes::Discard, writes);
        let is_inside = |path: &Path| project.as_ref().is_some_and(|project| path.starts_with(&project.path));
        let git = self.git_mounts(&Writes::Discard);
        mounts.retain(|mount| is_inside(&mount.target) || git.iter().any(|git| git.target == mount.target));
        files.retain(|file| is_inside(&file.path));
        Derive { project, layers, mounts, files, ..Derive::default() }
    }

    /// The view of a migration command. Like a set-up step, the command sees only the files that its cache
    /// key covers.
    pub fn migration_view(&self) -> ViewSpec {
        let mut spec = self.view(Writes::Discard, Writes::Discard);
        spec.mounts = self.resolved.package_and_cache_mounts(&Writes::Discard);
        spec.mounts.extend(
            self.resolved
                .resource_mounts(|_| true)
                .into_iter()
                .chain(self.resolved.read_only_mounts().cloned()),
        );
        if let (Some(project), Some(files)) = (&mut spec.project, &self.prepared.project) {
            project.hide = files.unseen_by_steps();
            project.writes = ProjectWrites::Private(Writes::Discard);
            spec.mounts.extend(files.git_mounts(&Writes::Discard));
        }
        spec
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.prepared.warnings.clone();
        if !self.is_shared() {
            return warnings;
        }
        let list = |paths: &[PathBuf]| {
            paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
        };
        if let hidden @ [_, ..] = self.prepared.hidden() {
            let hidden = list(hidden);
            warnings.push(format!(
                "with shared writes, hiding is best effort: {hidden} can show again once replaced"
            ));
        }
        let mut files = self.setup_paths();
        files.retain(|path| self.setup_folders(path).is_empty());
        if !files.is_empty() {
            let files = list(&files);
            warnings.push(format!(
                "with shared writes, only set-up's new folders show, not its changes to {files}"
            ));
        }
        warnings
    }

    /// The paths in the project at which a write does not reach the checkout.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let Some(root) = &self.resolved.root else { return Vec::new() };
        if !self.is_shared() {
            return vec![root.clone()];
        }
        let memory =
            self.resolved.mounts.iter().filter(|mount| matches!(mount.source, MountSource::Memory(_)));
        let mounts = self.shared_setup_mounts(&Writes::Discard).into_iter().chain(memory.cloned());
        let caches =
            self.resolved.caches.iter().flat_map(|caches| &caches.folders).map(|(guest, _)| guest.clone());
        let added = self.prepared.project.iter().flat_map(|project| project.added.keys());
        let hidden = self.prepared.hidden().iter().chain(added).map(|path| root.join(path));
        mounts
            .map(|mount| mount.target)
            .chain(caches)
            .chain(hidden)
            .filter(|path| path.starts_with(root))
            .collect()
    }

    /// With a shared checkout the repository is read-only, because `git stash` would move real work into a
    /// private layer and lose it.
    fn git_mounts(&self, writes: &Writes) -> Vec<Mount> {
        let mounts = self.prepared.project.iter().flat_map(|project| project.git_mounts(writes));
        mounts.map(|mount| if self.is_shared() { mount.read_only() } else { mount }).collect()
    }

    fn is_shared(&self) -> bool {
        self.resolved.config().sandbox.writes == Some(config::Writes::Shared)
    }

    /// Layers cannot be mounted over a shared checkout, so each folder that set-up created gets its own
    /// mount.
    fn shared_setup_mounts(&self, writes: &Writes) -> Vec<Mount> {
        let (Some(root), true) = (&self.resolved.root, self.is_shared()) else { return Vec::new() };
        let mount = |path: PathBuf| {
            let folders = self.setup_folders(&path);
            if folders.is_empty() {
                return None;
            }
            Some(Mount::new(root.join(path), MountSource::Private(folders, writes.clone())))
        };
        self.setup_paths().into_iter().filter_map(mount).collect()
    }

    fn setup_paths(&self) -> Vec<PathBuf> {
        outermost(self.prepared.steps.iter().flat_map(|step| step.shadows.clone()).collect())
    }

    /// The layers' folders at `path`, from the last step that replaced it.
    fn setup_folders(&self, path: &Path) -> Vec<PathBuf> {
        let steps = &self.prepared.steps;
        let replaced =
            steps.iter().rposition(|step| step.shadows.iter().any(|shadow| shadow == path)).unwrap_or(0);
        let folders = steps[replaced..].iter().map(|step| step.layer().project().join(path));
        folders.filter(|folder| folder.symlink_metadata().is_ok_and(|found| found.is_dir())).collect()
    }
}

/// The host folders that the view is made of, lowest first.
fn trees(resolved: &Resolved, prepared: &PreparedProject) -> Vec<Tree> {
    let tree = |host: &Path, guest: &Path| Tree { host: host.to_owned(), guest: guest.to_owned() };
    let top = Path::new("/");
    let system = resolved.stored_image.as_ref().map_or_else(|| vec![top], |image| image.layers());
    let mut trees: Vec<_> = system.into_iter().map(|layer| tree(layer, top)).collect();
    let packages = resolved.packages.iter().map(|packages| packages.path());
    let prefixes: Vec<_> = resolved.image.toolchains().iter().map(PathBuf::as_path).chain(packages).collect();
    trees.extend(prefixes.iter().copied().chain(resolved.root.as_deref()).map(|folder| tree(folder, folder)));
    for layer in prepared.layers(resolved) {
        trees.push(tree(&layer.root(), top));
        trees.extend(prefixes.iter().map(|prefix| tree(&layer.mounted_at(prefix), prefix)));
        trees.extend(resolved.root.iter().map(|root| tree(&layer.project(), root)));
    }
    trees
}
