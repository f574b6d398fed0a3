//! The engine's methods for stubs, outbound calls, mail and recordings.

use std::time::Duration;

use sandtest_egress::{Call, Cursor, Message, Page, RawExchange};
use sandtest_spec::Stub;
use sandtest_spec::stub::Responder;

use super::{Engine, describe};
use crate::{Result, capabilities, network};

impl Engine {
    pub async fn set_stubs(&self, stubs: Vec<Stub>, test: Option<String>) -> Result<()> {
        capabilities::check_stubs(&self.plan, &stubs)?;
        self.network.egress.set_stubs(stubs, test);
        Ok(self.network.intercept_ollama(&self.plan, &self.sandbox).await?)
    }

    pub async fn set_added_stubs(&self, added: Vec<Stub>) -> Result<()> {
        let mut stubs = describe::stack_stubs(&self.plan.config, &self.info.env)?;
        stubs.retain(|configured| added.iter().all(|stub| stub.name != configured.name));
        stubs.splice(..0, added.iter().cloned());
        capabilities::check_stubs(&self.plan, &stubs)?;
        self.network.egress.set_stack_stubs(stubs);
        *self.added_stubs.lock() = added;
        Ok(self.network.intercept_ollama(&self.plan, &self.sandbox).await?)
    }

    pub async fn added_stubs(&self) -> Result<Vec<Stub>> {
        Ok(self.added_stubs.lock().clone())
    }

    pub async fn oidc_stubs(&self) -> Result<Vec<Stub>> {
        Ok(self.network.egress.stubs_where(|stub| matches!(stub.responder, Responder::Oidc(_))))
    }

    pub async fn has_pending_call(&self) -> Result<bool> {
        Ok(self.network.egress.has_pending_call())
    }

    pub async fn calls(&self, since: Cursor, wait: Option<Duration>) -> Result<Page<Call>> {
        Ok(network::read(self.network.egress.calls(), since, wait).await)
    }

    pub async fn mail(&self, since: Cursor, wait: Option<Duration>) -> Result<Page<Message>> {
        Ok(network::read(self.network.egress.mail(), since, wait).await)
    }

    pub async fn start_recording(&self) -> Result<()> {
        self.network.egress.start_recording();
        Ok(())
    }

    pub async fn next_recorded(&self) -> Result<Option<RawExchange>> {
        Ok(self.network.egress.next_recorded().await)
    }
}
