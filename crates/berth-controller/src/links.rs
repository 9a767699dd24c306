//! The way to each connected node.

use std::collections::HashMap;
use std::sync::Arc;

use berth_model::{
    BatchFiles, Context, Ending, Launch, NodeName, Order, Refusal, StepId, StepKey, StepProgram, StepReport, Usage,
    invalid,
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
    /// It gives a report for each step whose files cannot be read.
    pub fn send(&mut self, orders: Vec<(NodeName, Order)>, store: &Reader) -> Vec<(NodeName, StepReport)> {
        let mut failures = Vec::new();
        for (node, mut order) in orders {
            if let Order::Launch(launch) = &mut order
                && let Err(cause) = self.add_files(launch, store)
            {
                failures.push((
                    node,
                    StepReport::without_exit(launch.job.key(launch.step.id), Ending::LaunchFailed, cause.message),
                ));
            } else if let Some(link) = self.nodes.get(&node) {
                let _ = link.send(Ok(order.pack()));
            }
        }
        failures
    }

    fn add_files(&mut self, launch: &mut Launch, store: &Reader) -> Result<(), Refusal> {
        let Some(files) = launch.job.spec.batch.filter(|_| launch.step.id == StepId::BATCH) else { return Ok(()) };
        let read = |id| store.blob(id)?.ok_or_else(|| invalid!("its script is no longer kept"));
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
