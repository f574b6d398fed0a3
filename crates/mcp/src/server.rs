//! The MCP protocol handler: listing tools, calling them, progress and cancellation.

use std::pin::pin;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, ErrorCode, Implementation,
    ListToolsResult, MetaObject, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandtest_logging::LogIgnored;
use sandtest_store::{Progress, Store, Update};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::failure::Failure;
use crate::tool::Tool;
use crate::transport::Stdio;
use crate::{Settings, sandbox, stack};

/// How long a call may go without a progress update before a heartbeat is sent.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How many progress updates may wait for a slow client. Further updates are dropped.
const PROGRESS_QUEUE: usize = 64;
/// How long cleanup may delay the server's exit.
const EXIT_DEADLINE: Duration = Duration::from_secs(15);

/// Which tools to offer. Each one that is listed costs the agent some of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolSet {
    /// The `stack_*` tools, for testing a project.
    Stack,
    /// The tools that are compatible with microsandbox's.
    Sandbox,
    /// Both sets.
    All,
}

/// Why the server ended early.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The protocol's handshake failed.
    #[error("cannot talk to the MCP client: {0}")]
    Opening(Box<ServerInitializeError>),
    /// The task that served the client died.
    #[error("the MCP server failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Serves one client on standard input and output, until the input ends or `stop` completes.
pub async fn serve(
    set: ToolSet,
    settings: Settings,
    store: Store,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let tools = match set {
        ToolSet::Stack => stack::tools(),
        ToolSet::Sandbox => sandbox::tools(),
        ToolSet::All => stack::tools().into_iter().chain(sandbox::tools()).collect(),
    };
    let (template, ending) = (Call::template(settings, store), CancellationToken::new());
    let server = Server { tools, template: template.clone() };
    let serving = async {
        match server.serve_with_ct(Stdio::open(), ending.child_token()).await {
            Ok(running) => Ok(running.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::Opening(error.into())),
        }
    };
    let result = tokio::select! {
        result = serving => result,
        () = stop => Ok(()),
    };
    ending.cancel();
    timeout(EXIT_DEADLINE, template.server.shut_down()).await.log_ignored();
    result
}

struct Server {
    tools: Vec<Tool>,
    template: Call,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build()).with_server_info(identity())
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.and_then(|page| page.cursor).is_some_and(|cursor| !cursor.is_empty()) {
            return Err(ErrorData::invalid_params("there is only one page, so there are no cursors", None));
        }
        let tools = ListToolsResult::with_all_items(self.tools.iter().map(Tool::listing).collect());
        Ok(ListToolsResult { meta: server_info_meta(&context), ..tools })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params(format!("tool `{}` not found", request.name), None));
        };
        let _running = self.template.server.tasks.token();
        let (sender, updates) = mpsc::channel(PROGRESS_QUEUE);
        let call = self.template.for_request(Progress::callback(move |update| drop(sender.try_send(update))));
        let finished = CancellationToken::new();
        let work = async {
            let _finished = finished.drop_guard_ref();
            tool.run(call.clone(), request.arguments.unwrap_or_default()).await
        };
        // Cancellation drops the tool's future, which runs its cleanup guards.
        let outcome = tokio::select! {
            (outcome, ()) = async { tokio::join!(work, report(&context, updates, &finished)) } => outcome,
            () = context.ct.cancelled() => Err(Failure::new("the call was cancelled")),
        };
        let mut result = tool.result(call.envelope(outcome));
        result.meta = server_info_meta(&context);
        Ok(result.into())
    }

    /// rmcp also routes a known method here if its parameters do not parse.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let problem = match request.method.as_str() {
            "tools/call" => "`name` must be a string, and `arguments` an object or left out",
            "tools/list" => "`cursor` must be a string or left out",
            _ => return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None)),
        };
        Err(ErrorData::invalid_params(problem, None))
    }
}

fn identity() -> Implementation {
    Implementation::new("sandtest", env!("CARGO_PKG_VERSION"))
}

/// The server's identity, for the `_meta` of each result. A client that skips `initialize` has no other way
/// to learn it.
fn server_info_meta(context: &RequestContext<RoleServer>) -> Option<MetaObject> {
    let field = ("io.modelcontextprotocol/serverInfo".to_owned(), serde_json::json!(identity()));
    if context.meta.protocol_version().is_some() {
        Some(MetaObject([field].into_iter().collect()))
    } else {
        None
    }
}

/// Passes on a call's progress until it has finished, if the client asked for that.
async fn report(
    context: &RequestContext<RoleServer>,
    mut updates: mpsc::Receiver<Update>,
    finished: &CancellationToken,
) {
    let Some(token) = context.meta.get_progress_token() else { return };
    let (started, mut finished) = (Instant::now(), pin!(finished.cancelled()));
    for count in 1..=u32::MAX {
        let message = tokio::select! {
            biased;
            Some(Update { message, bytes }) = updates.recv() => match bytes {
                Some((done, total)) => format!("{message} ({done} of {total} bytes)"),
                None => message,
            },
            () = &mut finished => return,
            () = tokio::time::sleep(HEARTBEAT) => format!("Still running after {}s", started.elapsed().as_secs()),
        };
        let message = sandtest_spec::Redactor::current().text(&message).into_owned();
        let update = ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
        if context.peer.notify_progress(update).await.is_err() {
            return;
        }
    }
}
