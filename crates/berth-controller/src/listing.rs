//! Lists jobs from a snapshot and from history.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::Plan;
use berth_model::{Job, JobId, JobQuery, JobView, Order, Refusal, StepKey, StepOrder, Timestamp, Usage};
use berth_store::Reader;

use crate::writer::{Handle, Snapshot};

pub struct Listing {
    pub query: JobQuery,
    pub snapshot: Arc<Snapshot>,
    pub history: Reader,
    pub plan: Option<Arc<Plan>>,
    pub usage: HashMap<StepKey, Usage>,
}

/// What the selected jobs' running steps have used, from the nodes that answer in time.
pub async fn measure(
    writer: &Handle,
    snapshot: &Snapshot,
    query: &JobQuery,
) -> Result<HashMap<StepKey, Usage>, Refusal> {
    const LONGEST_WAIT: Duration = Duration::from_secs(2);
    let mut orders = Vec::new();
    for job in snapshot.cluster.jobs(&query.filter) {
        for step in &job.steps {
            orders.extend(
                step.open_parts().map(|part| (part.node.clone(), Order::Step(job.key(step.id), StepOrder::Measure))),
            );
        }
    }
    let (mut awaited, mut usage) = (orders.len(), HashMap::<StepKey, Usage>::new());
    let mut answers = writer
        .ask(|writer| {
            let answers = writer.links.usage.subscribe();
            writer.links.send(orders, &writer.history);
            Ok(answers)
        })
        .await?;
    let collect = async {
        while awaited > 0
            && let Ok((key, used)) = answers.recv().await
        {
            usage.entry(key).or_default().add(used);
            awaited -= 1;
        }
    };
    let _ = tokio::time::timeout(LONGEST_WAIT, collect).await;
    Ok(usage)
}

impl Listing {
    pub fn views(&self, now: Timestamp) -> Result<impl Iterator<Item = Result<JobView, Refusal>>, Refusal> {
        let (query, cluster) = (&self.query, &self.snapshot.cluster);
        let recently = query.recently_ended.then(|| now - cluster.config().min_job_age);
        let since = query.ended_since.into_iter().chain(recently).min();
        let mut ids = BTreeSet::new();
        match since {
            Some(since) if query.filter.jobs.is_empty() => {
                ids = self.history.ended_since(since, &query.filter.users)?
            }
            Some(_) => query
                .filter
                .jobs
                .iter()
                .try_for_each(|job| self.history.candidates(job).map(|found| ids.extend(found)))?,
            None => {}
        }
        let ended =
            ids.into_iter().filter(|&id| id < self.snapshot.next_job_id).flat_map(move |id| self.attempts(id, since));
        let ended = ended.map(|job| job.map(|job| JobView::from(Arc::new(job))));
        let live = cluster.jobs(&query.filter).map(cluster.viewer(self.plan.as_deref())).map(Ok);
        let in_time = |view: &JobView| query.submitted_by.is_none_or(|by| view.job.submitted <= by);
        Ok(live.chain(ended).filter(move |view| view.as_ref().map_or(true, in_time)).map(|view| self.complete(view?)))
    }

    fn attempts(&self, id: JobId, since: Option<Timestamp>) -> impl Iterator<Item = Result<Job, Refusal>> {
        let (filter, live) = (&self.query.filter, self.snapshot.cluster.job(id).map(|job| job.attempt));
        let wanted = move |job: &Job| {
            let is_named = filter.jobs.is_empty() || filter.jobs.iter().any(|reference| job.is_named_by(reference));
            is_named && filter.admits(job) && job.ended >= since && live.is_none_or(|live| job.attempt < live)
        };
        let count = if self.query.every_attempt { usize::MAX } else { usize::from(live.is_none()) };
        let latest: Vec<_> = self.history.attempts(id).rev().take(count).collect();
        latest.into_iter().rev().filter(move |job| job.as_ref().map_or(true, wanted)).map(|job| Ok(job?))
    }

    fn complete(&self, mut view: JobView) -> Result<JobView, Refusal> {
        if self.query.with_ended_steps && view.job.started.is_some() {
            view.ended_steps = self.history.steps(&view.job)?;
            view.ended_steps.retain(|ended| view.job.steps.iter().all(|running| running.id != ended.id));
        }
        if view.job.steps.iter().any(|step| step.id.script_name().is_some()) {
            Arc::make_mut(&mut view.job).steps.clear();
        }
        if !self.usage.is_empty() {
            let job = Arc::make_mut(&mut view.job);
            for index in 0..job.steps.len() {
                let measured = self.usage.get(&job.key(job.steps[index].id)).copied();
                job.steps[index].usage.add(measured.unwrap_or_default());
            }
        }
        Ok(view)
    }
}
