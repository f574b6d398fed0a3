//! `[[setup]]`: steps whose writes are cached as layers.

mod build;
pub(crate) mod dependencies;
pub(crate) mod inputs;
mod layer;
mod scanner;
mod step;

use std::path::PathBuf;
use std::sync::Arc;

use sandtest_sandbox::Layer;
use sandtest_spec::config::SetupStep;
use sandtest_store::{Entry, Key, Progress, Reuse};
use tracing::{Instrument, debug_span};

use self::step::Step;
use crate::Result;
use crate::project::{Project, cached_steps};
use crate::resolved::Resolved;
use crate::wait::blocking;

/// The project as it was at one moment, with its set-up done.
#[derive(Clone)]
pub(crate) struct PreparedProject {
    pub project: Option<Arc<Project>>,
    /// The steps' layers, in the order of the steps.
    pub steps: Vec<StepLayer>,
    pub warnings: Vec<String>,
}

/// The layer of one step.
#[derive(Clone)]
pub(crate) struct StepLayer {
    pub entry: Entry,
    /// The outermost paths at which the layer hides the project's files.
    pub shadows: Vec<PathBuf>,
}

impl PreparedProject {
    /// Reads the project, and runs the steps whose layers are not cached.
    pub async fn new(resolved: &Arc<Resolved>, reuse: Reuse, progress: &Progress) -> Result<Self> {
        let project = resolved.read_project().instrument(debug_span!("read project")).await?.map(Arc::new);
        let mut prepared = Self { project: project.clone(), steps: Vec::new(), warnings: Vec::new() };
        let Some(project) = project else { return Ok(prepared) };
        let config = resolved.config();
        prepared.warnings.extend(project.warning.clone());
        for step in cached_steps(config) {
            prepared.warnings.extend(inputs::unmatched(step, &project, config)?);
        }
        for index in 0..config.setup.len() {
            let span = debug_span!("set-up step", run = title(&config.setup[index]));
            let step = Step {
                resolved: resolved.clone(),
                before: prepared.clone(),
                project: project.clone(),
                index,
            };
            let step_layer = Arc::new(step).layer(reuse, progress).instrument(span).await?;
            let (resolved, entry) = (resolved.clone(), step_layer.entry.clone());
            blocking(move || {
                resolved.drop_bytecode_of_layers(&format!("step-{index}"), [&entry].into_iter())
            })
            .await?;
            prepared.steps.push(step_layer);
        }
        Ok(prepared)
    }

    pub fn layers(&self, resolved: &Resolved) -> Vec<Layer> {
        let given = resolved.plan.options.layers.iter().map(Layer::at);
        given.chain(self.steps.iter().map(StepLayer::layer)).collect()
    }

    /// A key of the resolved inputs and every layer. It blocks.
    pub fn key(&self, resolved: &Resolved) -> Key {
        self.steps.last().map_or_else(|| resolved.key(), |last| last.entry.id())
    }

    /// See [`Project::stamp`].
    pub fn stamp(&self) -> Option<Key> {
        self.project.as_ref()?.stamp
    }

    pub fn hidden(&self) -> &[PathBuf] {
        self.project.as_ref().map_or(&[], |project| &project.hidden)
    }
}

impl StepLayer {
    pub fn layer(&self) -> Layer {
        Layer::at(self.entry.path())
    }
}

/// A step's command, in one short line.
pub(crate) fn title(step: &SetupStep) -> String {
    step_title(&step.run.to_string())
}

/// How messages name a step whose command is `run`.
pub fn step_title(run: &str) -> String {
    const MAX_CHARS: usize = 100;
    let shown: String = run.chars().take_while(|&c| c != '\n').take(MAX_CHARS).collect();
    if shown == run { shown } else { format!("{shown} …") }
}
