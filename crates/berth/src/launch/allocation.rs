//! Following a job from a command, through restarts of the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use berth_model::{Exit, Job, JobAction, JobFilter, JobId, JobState, Refusal, RefusalKind, Span};
use berth_proto::Client;
use tokio::sync::watch;

use super::Launcher;
use super::child::Signals;
use super::options::Options;

pub const RETRY: Duration = Duration::from_millis(200);

/// Tells `hear` of the job's records as they change, until all have ended.
pub async fn follow(mut client: Client, id: JobId, holds: bool, mut hear: impl FnMut(Arc<Job>)) -> Result<(), Refusal> {
    loop {
        let listen = async {
            let mut news = client.watch(id, holds).await?;
            while let Some(views) = news.next().await? {
                views.into_iter().for_each(|view| hear(view.job));
            }
            Ok(())
        };
        match listen.await {
            Err(Refusal { kind: RefusalKind::Unreachable, .. }) => tokio::time::sleep(RETRY).await,
            done => return done,
        }
    }
}

/// Resources that last as long as this process.
pub struct Allocation {
    pub id: JobId,
    client: Client,
    components: watch::Receiver<BTreeMap<JobId, Arc<Job>>>,
}

impl Allocation {
    /// Waits until the job runs.
    pub async fn hold(
        launcher: Launcher,
        client: Client,
        id: JobId,
        options: &Options,
        signals: &mut Signals,
    ) -> anyhow::Result<Self> {
        let (sender, components) = watch::channel(BTreeMap::new());
        tokio::spawn(follow(client.clone(), id, true, move |job| {
            sender.send_modify(|known| drop(known.insert(job.id, job)))
        }));
        let mut allocation = Self { id, client, components };
        let granted = tokio::select! {
            granted = allocation.wait_for_start(launcher, options.quiet) => granted,
            () = tokio::time::sleep(options.immediate.unwrap_or(Span::from_hours(1 << 20)).duration()) => {
                Err(anyhow::anyhow!("Unable to allocate resources: Requested nodes are busy"))
            }
            _ = signals.next() => Err(anyhow::anyhow!("Job allocation {id} has been revoked")),
        };
        if granted.is_err() {
            let _ = allocation.client.act(&JobFilter::of(id), &JobAction::Cancel).await;
        }
        granted.map(|()| allocation)
    }

    async fn wait_for_start(&mut self, launcher: Launcher, quiet: bool) -> anyhow::Result<()> {
        let id = self.id;
        let waits = self.wait_for(|_| true).await?.state == JobState::Pending && !quiet;
        if waits {
            launcher.say(format!("job {id} queued and waiting for resources"));
        }
        // A failed prolog sends the job back to the queue.
        let is_settled = |job: &Job| {
            !job.is_in_prolog() && !matches!(job.outcome.unwrap_or(job.state), JobState::Pending | JobState::Requeued)
        };
        if self.wait_for(is_settled).await?.started.is_none() {
            bail!("Job allocation {id} has been revoked: see berth why {id}");
        }
        if waits {
            launcher.say(format!("job {id} has been allocated resources"));
        }
        Ok(())
    }

    /// The leader's record, once it meets the condition.
    pub async fn wait_for(&mut self, condition: impl Fn(&Job) -> bool) -> anyhow::Result<Arc<Job>> {
        let id = self.id;
        let known = self.components.wait_for(|known| known.get(&id).is_some_and(|job| condition(job))).await;
        Ok(known.ok().with_context(|| format!("job {id} has gone"))?[&id].clone())
    }

    pub fn components(&self) -> Vec<Arc<Job>> {
        self.components.borrow().values().cloned().collect()
    }

    /// If the controller is away, it waits for as long as the controller would wait for it.
    pub async fn release(mut self, exit: Exit) {
        for _ in 0..300 {
            match self.client.act(&JobFilter::of(self.id), &JobAction::Finish(exit)).await {
                Err(Refusal { kind: RefusalKind::Unreachable, .. }) => tokio::time::sleep(RETRY).await,
                _ => return,
            }
        }
    }
}
