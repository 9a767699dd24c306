//! The way to each connected node.

use std::collections::HashMap;
use std::sync::Arc;

use berth_model::{
    BatchFiles, Context, Launch, NodeName, Order, Refusal, StepId, StepKey, StepProgram, Usage, invalid,
};
use berth_proto::{Message, Wire, pb};
use berth_store::Reader;
use tokio::sync::{broadcast, mpsc};
use tonic::Status;

pub type Link = mpsc::UnboundedSender<Result<pb::Order, Status>>;

pub struct Links {
    pub nodes: HashMap<NodeName, Link>,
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
