//! Writes `init`'s own files. It replaces only what it has written itself.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sandtest_runner::TestFile;
use sandtest_spec::Loader;
use sandtest_spec::config::FILE_NAME;
use sandtest_stack::Plan;
use sandtest_store::Store;

use crate::draft::Draft;
use crate::{Error, Summary, config, first_line};

pub(crate) struct Files {
    pub dir: PathBuf,
    pub summary: Summary,
}

impl Files {
    /// Whether the file is missing, or was written by this `init`.
    pub fn is_own(&self, file: &str) -> bool {
        self.summary.written.iter().any(|written| written == file)
            || self.dir.join(file).symlink_metadata().is_err()
    }

    /// Writes the configuration, unless `sandtest check` would refuse it.
    pub fn write_config(&mut self, draft: &Draft, store: &Store) -> Result<Plan, Error> {
        let text = config::render(draft);
        let config = Loader::new(&self.dir, |_| Ok(text.as_bytes())).config(Path::new(FILE_NAME));
        Plan::new(config.map_err(sandtest_stack::Error::from)?).check(store)?;
        self.write(FILE_NAME, &text)?;
        Ok(Plan::require(&self.dir)?)
    }

    /// Writes a test file. One that `sandtest check` would refuse is left out with a warning.
    pub fn write_tests(
        &mut self,
        file: &'static str,
        text: Option<String>,
        plan: &Plan,
    ) -> Result<(), Error> {
        let Some(text) = text.filter(|_| self.is_own(file)) else { return Ok(()) };
        let loader = Loader::new(&self.dir, |_| Ok(text.as_bytes()));
        if let Err(errors) = TestFile::load(&loader, Path::new(file), &plan.config, &[]) {
            self.summary.doubts.push(format!("{file} was not written: {}", first_line(errors)));
            return Ok(());
        }
        if self.write(file, &text)? && !plan.test_files()?.contains(&self.dir.join(file)) {
            self.summary.doubts.push(format!("`files` under `[tests]` does not cover {file}: add it there"));
        }
        Ok(())
    }

    /// Returns whether the file is new. The write is atomic, because the next `init` would keep a partial file.
    fn write(&mut self, file: &'static str, text: &str) -> Result<bool, Error> {
        if !self.is_own(file) {
            return Err(Error::Write { file, source: io::ErrorKind::AlreadyExists.into() });
        }
        let path = self.dir.join(file);
        fs::create_dir_all(path.parent().unwrap_or(&self.dir))
            .and_then(|()| sandtest_store::replace_file(&path, text))
            .map_err(|source| Error::Write { file, source })?;
        let is_new = self.summary.written.iter().all(|written| written != file);
        self.summary.written.extend(is_new.then(|| file.into()));
        Ok(is_new)
    }
}
