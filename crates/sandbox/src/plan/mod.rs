//! Turns a description of a view into the list of mounts that the agent applies.

mod system;

use std::path::{Path, PathBuf};

use sandtest_wire::agent::{Attachment, Entry, Lower, Overlay, Source, Step, Upper, ViewId, ViewPlan};

use crate::image::host::{self, HostMount};
use crate::layout::Part;
use crate::{Derive, Error, ExtraFile, Layer, Mount, MountSource, Project, ProjectWrites, ViewSpec, Writes};

/// Where every view shows its project, unless something else is mounted there.
pub const WORKSPACE: &str = "/workspace";

pub(crate) fn view(spec: &ViewSpec, hostname: &str) -> Result<ViewPlan, Error> {
    let mut plan = Planner::new(&spec.layers)?;
    plan.system(&spec.image, &spec.writes, hostname)?;
    if let Some(project) = &spec.project {
        plan.project(project)?;
    }
    plan.mounts(&spec.mounts)?;
    if let Some(project) = &spec.project
        && !plan.attachments.iter().any(|attachment| attachment.target.starts_with(WORKSPACE))
    {
        plan.put(Path::new(WORKSPACE), Entry::Link(project.path.clone()));
    }
    plan.files(&spec.files);
    Ok(ViewPlan {
        base: None,
        steps: plan.into_steps().collect(),
        offline: false,
        user: Some(spec.image.user()),
    })
}

pub(crate) fn derived(base: ViewId, changes: &Derive) -> Result<ViewPlan, Error> {
    let mut plan = Planner::new(&changes.layers)?;
    if let Some(project) = &changes.project {
        plan.project(project)?;
    }
    plan.mounts(&changes.mounts)?;
    plan.files(&changes.files);
    let steps = changes.read_only.then_some(Step::FreezeAll).into_iter().chain(plan.into_steps());
    Ok(ViewPlan { base: Some(base), steps: steps.collect(), offline: changes.offline, user: None })
}

/// Whether the view would hold a layer on the host open for writing.
pub(crate) fn keeps_writes(plan: &ViewPlan) -> bool {
    plan.steps.iter().any(|step| match step {
        Step::Mount(Attachment { source: Source::Overlay(overlay), .. }) => {
            matches!(overlay.upper, Some(Upper::Folder { .. }))
        }
        _ => false,
    })
}

/// Collects mounts. Every overlay's top layer is a generated one, which [`put`](Self::put) fills.
struct Planner<'a> {
    layers: &'a [Layer],
    host_mounts: Vec<HostMount>,
    attachments: Vec<Attachment>,
}

impl<'a> Planner<'a> {
    fn new(layers: &'a [Layer]) -> Result<Self, Error> {
        Ok(Self { layers, host_mounts: host::mounts()?, attachments: Vec::new() })
    }

    fn attach(&mut self, target: impl Into<PathBuf>, source: Source) {
        self.attachments.push(Attachment::new(target, source));
    }

    /// A writable overlay of the earlier views' changes to `part` over `bottom`, which is topmost first.
    fn layered(&self, part: &Part<'_>, bottom: Vec<Lower>, writes: &Writes) -> Result<Source, Error> {
        for lower in &bottom {
            if let (Part::Root, Lower::Folder(folder)) = (part, lower)
                && let Some(mount) = self.mount_inside(folder)
            {
                return Err(Error::MountInside { folder: folder.clone(), mount: mount.to_owned() });
            }
        }
        let changes = self.layers.iter().rev().map(|layer| layer.part(part)).filter(|folder| folder.exists());
        let lower =
            [Lower::Generated(Vec::new())].into_iter().chain(changes.map(Lower::Folder)).chain(bottom);
        let upper = match writes {
            Writes::Discard => Upper::Scratch,
            Writes::Keep(layer) => {
                Upper::Folder { changes: layer.part(part), work: layer.work().join(part.name()) }
            }
        };
        Ok(Source::Overlay(Overlay { lower: lower.collect(), upper: Some(upper), public_only: false }))
    }

    fn mount_inside(&self, folder: &Path) -> Option<&Path> {
        let mut points = self.host_mounts.iter().map(|mount| mount.point.as_path());
        points.find(|point| point.starts_with(folder) && *point != folder)
    }

    fn project(&mut self, project: &Project) -> Result<(), Error> {
        // A toolchain inside the project, such as an active `.venv`, is the project's to show or hide.
        self.attachments.retain(|attachment| !attachment.target.starts_with(&project.path));
        match &project.writes {
            ProjectWrites::Private(writes) => {
                let hidden = project.hide.iter().map(|path| (path.clone(), Entry::Whiteout)).collect();
                let bottom = vec![Lower::Generated(hidden), Lower::Folder(project.path.clone())];
                let files = self.layered(&Part::Project, bottom, writes)?;
                if project.only_at_workspace {
                    // The host's system folders may hold the checkout, with the files that are to be hidden.
                    self.attach(&project.path, Source::Memory(None));
                    self.attach(WORKSPACE, files);
                } else {
                    self.attach(&project.path, files);
                }
            }
            ProjectWrites::Shared => {
                self.attach(&project.path, Source::Host(project.path.clone()));
                for path in
                    project.hide.iter().map(|path| project.path.join(path)).filter(|path| path.exists())
                {
                    let blank = if path.is_dir() { Source::Memory(None) } else { Source::File(Vec::new()) };
                    self.attachments.push(Attachment { read_only: true, ..Attachment::new(path, blank) });
                }
            }
        }
        Ok(())
    }

    fn mounts(&mut self, mounts: &[Mount]) -> Result<(), Error> {
        for Mount { target, source, read_only, no_exec } in mounts.iter().cloned() {
            let source = match source {
                MountSource::Host(path) => Source::Host(path),
                MountSource::Device(path) => Source::Device(path),
                MountSource::Private(folders, writes) => {
                    let bottom = folders.into_iter().rev().map(Lower::Folder).collect();
                    self.layered(&Part::At(&target), bottom, &writes)?
                }
                MountSource::Shared(name) => Source::Shared(name),
                MountSource::Memory(size) => Source::Memory(size),
                MountSource::Base(path) => Source::Base(path),
                MountSource::EmptyFile => Source::File(Vec::new()),
            };
            self.attachments.push(Attachment { target, source, read_only, no_exec });
        }
        Ok(())
    }

    fn files(&mut self, files: &[ExtraFile]) {
        for ExtraFile { path, contents } in files {
            if !self.put(path, Entry::Text(contents.clone())) {
                self.attach(path, Source::File(contents.clone().into_bytes()));
            }
        }
    }

    /// Adds an entry to the overlay that holds `path`. Returns false if something else holds it.
    fn put(&mut self, path: &Path, entry: Entry) -> bool {
        let holders = self.attachments.iter_mut().filter_map(|holder| {
            let relative = path.strip_prefix(&holder.target).ok()?;
            Some((relative, &mut holder.source))
        });
        if let Some((relative, Source::Overlay(overlay))) =
            holders.rev().min_by_key(|(relative, _)| relative.components().count())
            && let Some(Lower::Generated(entries)) = overlay.lower.first_mut()
            && !relative.as_os_str().is_empty()
        {
            entries.retain(|(earlier, _)| earlier != relative);
            entries.push((relative.to_owned(), entry));
            return true;
        }
        false
    }

    /// Outer mounts come first; of two at one path, the later lies on top.
    fn into_steps(mut self) -> impl Iterator<Item = Step> {
        self.attachments.sort_by_key(|attachment| attachment.target.components().count());
        self.attachments.into_iter().map(Step::Mount)
    }
}

#[cfg(test)]
mod tests;
