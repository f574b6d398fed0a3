//! Restricts which host files tests may use, for front ends whose callers are not trusted.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtest_spec::stub::{Responder, ResponseBody};
use sandtest_spec::{Diagnostic, Diagnostics, Spanned, Stub};

use crate::step::Step;

type PathCheck = dyn Fn(&Path) -> Result<(), String> + Send + Sync;

/// Which of the host's files steps and stubs may use: any, by default.
///
/// A path may hold variables, so it can only be checked just before it is used.
#[derive(Clone, Default)]
pub struct FileAccess(Option<Arc<PathCheck>>);

impl FileAccess {
    /// Allows only the files that `check` accepts. The error of `check` says why a file is refused.
    pub fn restricted_by(check: impl Fn(&Path) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(check)))
    }

    /// Returns `stub` if every file that it uses is allowed.
    pub fn check_stub(&self, stub: Stub) -> Result<Stub, Diagnostics> {
        match &stub.responder {
            Responder::Respond(responses) => {
                responses.iter().try_for_each(|response| match &response.body {
                    ResponseBody::File(path) => self.check(path),
                    _ => Ok(()),
                })?
            }
            Responder::Replay(path) => self.check(path)?,
            Responder::Llm(_) | Responder::Oidc(_) => {}
        }
        Ok(stub)
    }

    pub(crate) fn check_step(&self, step: Step) -> Result<Step, Diagnostics> {
        step.action.files().into_iter().try_for_each(|path| self.check(path))?;
        Ok(step)
    }

    fn check(&self, path: &Spanned<PathBuf>) -> Result<(), Diagnostic> {
        let Some(check) = &self.0 else { return Ok(()) };
        check(path).map_err(|why| Diagnostic::new(why, path.span.clone()))
    }
}

impl fmt::Debug for FileAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "FileAccess(restricted)" } else { "FileAccess(any)" })
    }
}

#[cfg(test)]
mod tests {
    use sandtest_spec::{Config, Loader, Variables};
    use sandtest_stack::Plan;

    use super::*;
    use crate::TestFile;

    #[test]
    fn a_path_from_a_variable_is_checked_wherever_it_is_used() {
        let yaml = r#"
stubs:
  - { name: a, replay: "${path}" }
  - { name: b, respond: [{ body: x }, { file: "${path}" }] }
vars: { path: Cargo.toml }
tests:
  - name: t
    steps:
      - { request: "PUT http://localhost/", file: "${path}" }
      - { request: "PUT http://localhost/", multipart: { a: x, b: { file: "${path}" } } }
"#;
        let plan = Plan::new(Config::new(env!("CARGO_MANIFEST_DIR")));
        let path = plan.config.dir.join("t.yaml");
        let open = |named: &Path| Ok(if named == path { yaml.as_bytes() } else { &[][..] });
        let file = TestFile::load(&Loader::new(&plan.config.dir, open), &path, &plan.config, &[]).unwrap();
        let access =
            FileAccess::restricted_by(
                |path| if path.ends_with("secret") { Err("no".into()) } else { Ok(()) },
            );
        for (path, allowed) in [("public", true), ("secret", false)] {
            let variables = Variables::from([("path".to_owned(), path.into())]);
            let stubs =
                file.stubs.iter().map(|stub| access.check_stub(stub.resolve(&variables).unwrap()).is_ok());
            let steps = file.tests[0].steps.iter().map(|step| {
                access
                    .check_step(step.resolve(&mut crate::step::Bindings::new(variables.clone())).unwrap())
                    .is_ok()
            });
            assert_eq!(stubs.chain(steps).collect::<Vec<_>>(), [allowed; 4]);
        }
    }
}
