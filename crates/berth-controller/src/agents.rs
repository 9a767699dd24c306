//! The controller's end of each node's stream.

use std::collections::HashMap;
use std::sync::Arc;

use berth_model::{
    BatchFiles, Context, Launch, News, NodeName, Order, Refusal, StepId, StepKey, StepProgram, Usage, invalid, require,
};
use berth_proto::pb::agents_server::Agents;
use berth_proto::{Message, Wire, pb, to_status};
use berth_store::Reader;
use tokio::sync::{broadcast, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::callers;
use crate::writer::{Handle, Writer};

pub struct Service(pub Handle);

pub struct Links {
    nodes: HashMap<NodeName, mpsc::UnboundedSender<Result<pb::Order, Status>>>,
    /// The tasks of an array all have the same files.
    last_files: Option<(BatchFiles, Vec<u8>, Arc<StepProgram>)>,
    /// Answers to `StepOrder::Measure`.
    pub usage: broadcast::Sender<(StepKey, Usage)>,
}

impl Default for Links {
    fn default() -> Self {
        Self { nodes: HashMap::new(), last_files: None, usage: broadcast::Sender::new(4096) }
    }
}

impl Links {
    /// Orders for a silent node are dropped. Reconciling makes up for them when it is back.
    pub fn send(&mut self, orders: Vec<(NodeName, Order)>, store: &Reader) -> Result<(), Refusal> {
        for (node, mut order) in orders {
            if let Order::Launch(launch) = &mut order {
                self.add_files(launch, store)?;
            }
            if let Some(link) = self.nodes.get(&node) {
                let _ = link.send(Ok(order.pack()));
            }
        }
        Ok(())
    }

    fn add_files(&mut self, launch: &mut Launch, store: &Reader) -> Result<(), Refusal> {
        let Some(files) = launch.job.spec.batch.filter(|_| launch.step.id == StepId::BATCH) else { return Ok(()) };
        let read = |id| store.blob(id)?.ok_or_else(|| invalid!("job {} has lost its files", launch.job.id));
        let (_, script, program) = match self.last_files.take().filter(|last| last.0 == files) {
            Some(last) => self.last_files.insert(last),
            None => {
                let program =
                    StepProgram { context: Context::from_bytes(&read(files.context)?)?, ..StepProgram::default() };
                self.last_files.insert((files, read(files.script)?, Arc::new(program)))
            }
        };
        (launch.script, launch.program) = (script.clone(), program.clone());
        Ok(())
    }
}

fn hear(writer: &mut Writer, node: &NodeName, news: News) {
    match news {
        News::Ended(report) => writer.cluster.step_ended(node, report, writer.now),
        News::Usage(key, usage) => drop(writer.links.usage.send((key, usage))),
        News::Load(load) => drop(writer.cluster.node_load(node, load)),
        News::Hello(_) => tracing::warn!("{node} said hello twice"),
    }
}

async fn next(stream: &mut Streaming<pb::News>) -> Option<News> {
    News::unpack(stream.message().await.ok()??).inspect_err(|error| tracing::error!("{error}")).ok()
}

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = UnboundedReceiverStream<Result<pb::Order, Status>>;

    async fn attach(&self, request: Request<Streaming<pb::News>>) -> Result<Response<Self::AttachStream>, Status> {
        if callers::credentials(&request).map_err(to_status)?.0 != callers::owner() {
            return Err(to_status(Refusal::denied("an agent must run as the same user as the controller")));
        }
        let mut stream = request.into_inner();
        let Some(News::Hello(hello)) = next(&mut stream).await else {
            return Err(Status::invalid_argument("no hello"));
        };
        let (node, writer, (link, orders)) = (hello.node.clone(), self.0.clone(), mpsc::unbounded_channel());
        // A task of its own, so that the node is always detached again, even if this call is dropped.
        tokio::spawn(async move {
            let own_link = link.clone();
            let attached = writer.ask(move |writer| {
                require!(!writer.links.nodes.contains_key(&hello.node), "another agent is connected as {}", hello.node);
                writer.links.nodes.insert(hello.node.clone(), own_link);
                writer.cluster.node_connected(hello, writer.now);
                Ok(())
            });
            if let Err(refusal) = attached.await {
                return drop(link.send(Err(to_status(refusal))));
            }
            tracing::debug!("{node} is connected");
            while let Some(news) = next(&mut stream).await {
                let node = node.clone();
                writer.tell(move |writer| hear(writer, &node, news));
            }
            tracing::warn!("{node} has gone silent; its jobs stay as they are");
            writer.tell(move |writer| {
                writer.links.nodes.remove(&node);
                writer.cluster.node_disconnected(&node);
            });
        });
        Ok(Response::new(UnboundedReceiverStream::new(orders)))
    }
}
