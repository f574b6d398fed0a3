//! Copies the agent's log into this process's.

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::Request;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Error, Sandbox};

/// Does nothing if this process has no log. The copying ends with the sandbox, and does not keep it alive.
pub(crate) async fn follow(sandbox: &Sandbox) {
    let Some((_, setting)) = sandtest_logging::inherited_setting() else { return };
    let start = async {
        let ((), stream) = sandbox.open(&Request::FollowLog(setting.to_owned())).await?;
        tokio::spawn(async move {
            let mut lines = BufReader::new(stream).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                tracing::debug!(target: "sandtest_agent", "{}", line.trim_start());
            }
        });
        Ok::<_, Error>(())
    };
    start.await.log_ignored();
}
