//! The controller's service, in the model's terms.

use std::path::Path;

use berth_model::{
    ClusterView, Explanation, JobAction, JobFilter, JobId, JobQuery, JobRef, JobView, NodeUpdate, PartitionUpdate,
    Receipt, Refusal, Slot, Statistics, Step, StepProgram, StepRequest, SubmitRequest, Timestamp,
};
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use crate::pb::controller_client::ControllerClient;
use crate::{LARGEST_MESSAGE, Wire, from_status, pb, socket};

#[derive(Clone)]
pub struct Client(ControllerClient<Channel>);

/// Jobs, some at a time.
pub struct Batches {
    stream: Streaming<pb::JobViews>,
    /// Known once a watch has given its first batch.
    pub cluster_name: String,
}

fn reply<P>(result: Result<Response<P>, Status>) -> Result<P, Refusal> {
    result.map(Response::into_inner).map_err(from_status)
}

impl Batches {
    pub async fn next(&mut self) -> Result<Option<Vec<JobView>>, Refusal> {
        let Some(batch) = self.stream.message().await.map_err(from_status)? else { return Ok(None) };
        self.cluster_name = batch.cluster_name;
        Wire::unpack(batch.items).map(Some)
    }
}

impl Client {
    pub async fn connect(dir: &Path) -> Result<Self, Refusal> {
        let channel = socket::connect(dir, socket::FOR_COMMANDS).await?;
        Ok(Self(ControllerClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)))
    }

    pub async fn submit(&mut self, request: &SubmitRequest) -> Result<Receipt, Refusal> {
        Wire::unpack(reply(self.0.submit(Wire::<pb::SubmitRequest>::pack(request)).await)?)
    }

    /// With `holds`, the allocation is cancelled if the caller goes away.
    pub async fn watch(&mut self, job: JobId, holds: bool) -> Result<Batches, Refusal> {
        Ok(Batches {
            stream: reply(self.0.watch(pb::WatchRequest { job: job.0, holds }).await)?,
            cluster_name: String::new(),
        })
    }

    /// Waits until the job has room.
    pub async fn start_step(&mut self, request: &StepRequest, program: &StepProgram) -> Result<Step, Refusal> {
        Wire::unpack(reply(
            self.0.start_step(pb::StartStepRequest { request: request.pack(), program: program.pack() }).await,
        )?)
    }

    /// Gives the refusals for single jobs. The action was done to the others.
    pub async fn act(&mut self, filter: &JobFilter, action: &JobAction) -> Result<Vec<Refusal>, Refusal> {
        Wire::unpack(reply(self.0.act(pb::ActRequest { filter: filter.pack(), action: action.pack() }).await)?.items)
    }

    /// Live jobs by id, then ended ones.
    pub async fn job_batches(&mut self, query: &JobQuery) -> Result<Batches, Refusal> {
        Ok(Batches {
            stream: reply(self.0.list_jobs(Wire::<pb::JobQuery>::pack(query)).await)?,
            cluster_name: String::new(),
        })
    }

    pub async fn jobs(&mut self, query: &JobQuery) -> Result<Vec<JobView>, Refusal> {
        let (mut batches, mut jobs) = (self.job_batches(query).await?, Vec::new());
        while let Some(batch) = batches.next().await? {
            jobs.extend(batch);
        }
        Ok(jobs)
    }

    pub async fn script(&mut self, job: &JobRef) -> Result<Vec<u8>, Refusal> {
        Ok(reply(self.0.read_script(Wire::<pb::JobRef>::pack(job)).await)?.text)
    }

    pub async fn explain(&mut self, job: &JobRef) -> Result<Vec<Explanation>, Refusal> {
        Wire::unpack(reply(self.0.explain(Wire::<pb::JobRef>::pack(job)).await)?.items)
    }

    pub async fn slots(&mut self, until: Timestamp) -> Result<Vec<Slot>, Refusal> {
        let (mut stream, mut slots) = (reply(self.0.list_slots(pb::SlotQuery { until: until.0 }).await)?, Vec::new());
        while let Some(batch) = stream.message().await.map_err(from_status)? {
            slots.extend(Vec::<Slot>::unpack(batch.items)?);
        }
        Ok(slots)
    }

    pub async fn cluster(&mut self) -> Result<ClusterView, Refusal> {
        Wire::unpack(reply(self.0.show_cluster(pb::Nothing {}).await)?)
    }

    pub async fn statistics(&mut self) -> Result<Statistics, Refusal> {
        Wire::unpack(reply(self.0.show_statistics(pb::Nothing {}).await)?)
    }

    pub async fn update_nodes(&mut self, update: &NodeUpdate) -> Result<(), Refusal> {
        reply(self.0.update_nodes(Wire::<pb::NodeUpdate>::pack(update)).await).map(drop)
    }

    pub async fn update_partition(&mut self, update: &PartitionUpdate) -> Result<(), Refusal> {
        reply(self.0.update_partition(Wire::<pb::PartitionUpdate>::pack(update)).await).map(drop)
    }

    pub async fn revoke(&mut self, name: String) -> Result<(), Refusal> {
        reply(self.0.revoke(pb::NodeName { name }).await).map(drop)
    }

    pub async fn backup(&mut self, mut write: impl FnMut(&[u8]) -> Result<(), Refusal>) -> Result<(), Refusal> {
        let mut chunks = reply(self.0.backup(pb::Nothing {}).await)?;
        while let Some(chunk) = chunks.message().await.map_err(from_status)? {
            write(&chunk.data)?;
        }
        Ok(())
    }

    pub async fn reconfigure(&mut self) -> Result<(), Refusal> {
        reply(self.0.reconfigure(pb::Nothing {}).await).map(drop)
    }
}
