//! Connecting to named sandboxes, and finding, stopping and removing them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sandtest_sandbox::View;
use sandtest_stack::{LogPage, LogQuery, Name, Record, Stack, Status, StopMode};

use crate::call::Call;
use crate::failure::Result;

/// How long processes get to end by themselves, unless the agent says otherwise.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A running sandbox, for the length of one call.
pub(crate) struct Connected {
    pub stack: Stack,
    pub view: View,
    /// The record as it was when this server connected.
    pub record: Arc<Record>,
}

impl Call {
    /// Connects to a running sandbox. Fails if the sandbox has more access to the host than the agent may
    /// have.
    pub async fn connect(&self, name: &Name) -> Result<Connected> {
        let connections = &self.server.connections;
        let known = connections.lock().get(name).cloned();
        if let Some((stack, record)) = known
            && let Ok((view, confidential)) = tokio::try_join!(stack.view(), stack.confidential())
        {
            // A restart may have given the services new credentials.
            sandtest_spec::redact::register(confidential);
            return Ok(Connected { stack, view, record });
        }
        connections.lock().retain(|_, (stack, _)| stack.sandbox().ended().now_or_never().is_none());

        let (stack, record) = self.attach(name).await?;
        let (view, record) = (stack.view().await?, Arc::new(record));
        connections.lock().insert(name.clone(), (stack.clone(), record.clone()));
        Ok(Connected { stack, view, record })
    }

    /// Like [`Self::connect`], but with a new handle. A lease only excludes other handles, so a call that
    /// takes one must not share its handle.
    pub async fn attach(&self, name: &Name) -> Result<(Stack, Record)> {
        let stack = Stack::attach(name, &self.store).await?;
        let record = Record::get(&self.store, name)?;
        self.admit(&record.plan).await?;
        Ok((stack, record))
    }

    /// Stops the sandbox `name`, and returns whether it was running.
    pub async fn stop(&self, name: &Name, stop_mode: StopMode) -> Result<bool> {
        self.server.connections.lock().remove(name);
        Ok(sandtest_stack::stop(&self.store, name, stop_mode).await?)
    }

    pub async fn remove(&self, name: &Name) -> Result<()> {
        self.server.connections.lock().remove(name);
        Ok(sandtest_stack::remove(&self.store, name, &self.progress).await?)
    }

    /// The record of the sandbox `name`, if there is one.
    pub fn find(&self, name: &Name) -> Result<Option<Record>> {
        match Record::get(&self.store, name) {
            Err(sandtest_stack::Error::NotFound(_)) => Ok(None),
            record => Ok(Some(record?)),
        }
    }

    /// The records of all sandboxes, with a warning for each that cannot be read.
    pub fn records(&self) -> Result<Vec<Record>> {
        let records = Record::list(&self.store)?.into_iter();
        Ok(records
            .filter_map(|(_, record)| record.map_err(|error| self.warn(error.to_string())).ok())
            .collect())
    }

    /// The log of a sandbox, whether or not it runs.
    pub async fn read_log(&self, record: Record, query: LogQuery) -> Result<LogPage> {
        if record.status == Status::Running {
            return Ok(self.connect(&record.name).await?.stack.logs(query).await?);
        }
        self.admit(&record.plan).await?;
        self.blocking(move |call| Ok(record.logs(&call.store, &query)?)).await
    }
}
