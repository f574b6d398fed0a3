use super::*;
use crate::Image;
use crate::image::ImageFiles;

fn spec(project: &str) -> ViewSpec {
    let mut image = Image::host_system();
    image.files = ImageFiles::Layers(vec!["/layers/base".into(), "/layers/top".into()]);
    let project = Project {
        only_at_workspace: false,
        path: project.into(),
        hide: vec![".env".into()],
        writes: ProjectWrites::Private(Writes::Discard),
    };
    ViewSpec { project: Some(project), ..ViewSpec::new(image) }
}

fn attachments(plan: &ViewPlan) -> impl Iterator<Item = &Attachment> {
    plan.steps
        .iter()
        .filter_map(|step| if let Step::Mount(attachment) = step { Some(attachment) } else { None })
}

fn lower<'a>(plan: &'a ViewPlan, target: &str) -> &'a [Lower] {
    match &attachments(plan).find(|attachment| attachment.target == Path::new(target)).unwrap().source {
        Source::Overlay(overlay) => &overlay.lower,
        other => panic!("{target} is {other:?}"),
    }
}

fn generated<'a>(plan: &'a ViewPlan, target: &str, path: &str) -> Option<&'a Entry> {
    let Lower::Generated(entries) = &lower(plan, target)[0] else { return None };
    entries.iter().find(|(candidate, _)| candidate == Path::new(path)).map(|(_, entry)| entry)
}

#[test]
fn outer_mounts_come_first() {
    let mut spec = spec("/code/app");
    spec.mounts =
        ["/code/app/target", "/code"].map(|target| Mount::new(target, MountSource::Memory(None))).into();
    let plan = view(&spec, "box").unwrap();
    let targets: Vec<_> = attachments(&plan).filter_map(|attachment| attachment.target.to_str()).collect();
    assert_eq!(targets, ["/", "/proc", "/dev", "/sys", "/code", "/code/app", "/code/app/target"]);
}

#[test]
fn what_set_up_wrote_lies_over_what_is_hidden() {
    let folder = tempfile::tempdir().unwrap();
    let layers = ["first", "second", "wrote-nothing"].map(|name| Layer::at(folder.path().join(name)));
    layers[..2].iter().for_each(|layer| std::fs::create_dir_all(layer.project()).unwrap());
    let plan = view(&ViewSpec { layers: layers.to_vec(), ..spec("/code") }, "box").unwrap();
    assert_eq!(
        lower(&plan, "/code")[1..],
        [
            Lower::Folder(layers[1].project()),
            Lower::Folder(layers[0].project()),
            Lower::Generated(vec![(".env".into(), Entry::Whiteout)]),
            Lower::Folder("/code".into()),
        ]
    );
}

#[test]
fn an_extra_file_goes_to_the_innermost_overlay_or_is_mounted() {
    let mut spec = spec("/code");
    spec.mounts = vec![Mount::same_path(Path::new("/tools"))];
    spec.files = ["/code/a/ca.pem", "/tools/ca.pem"]
        .map(|path| ExtraFile { path: path.into(), contents: "x".into() })
        .into();
    let plan = view(&spec, "box").unwrap();
    assert_eq!(generated(&plan, "/code", "a/ca.pem"), Some(&Entry::Text("x".into())));
    assert_eq!(attachments(&plan).last(), Some(&Attachment::new("/tools/ca.pem", Source::File(b"x".into()))));
}

#[test]
fn workspace_leads_to_the_project_unless_that_is_inside_it() {
    let link = |project| generated(&view(&spec(project), "box").unwrap(), "/", "workspace").cloned();
    assert_eq!(link("/code"), Some(Entry::Link("/code".into())));
    assert_eq!(link("/workspace/app"), None);
}
