//! The calls that start jobs and steps, and hold allocations.

use std::sync::Arc;
use std::time::Duration;

use berth_model::{
    BatchFiles, JobId, JobView, Mebibytes, Receipt, Refusal, RefusalKind, StepProgram, StepRequest, SubmitRequest,
    limits, require,
};
use berth_proto::{Message, Wire, pb};
use berth_store::blob_id;

use crate::callers::Visitor;
use crate::now;
use crate::service::{Service, aside};
use crate::watchers::Watcher;
use crate::writer::Handle;

/// A relayed call ends a moment before the stream of a node that is going away.
const DETACH_TIME: Duration = Duration::from_millis(500);

/// Ends the allocation if its holder goes away first.
pub async fn hold(writer: Handle, job: JobId, watcher: Watcher, node: Option<String>) {
    let own_node = node.clone();
    let link = writer.ask(move |writer| {
        writer.leases.hold(job);
        Ok(own_node.and_then(|node| writer.links.nodes.get(&*node).map(|link| link.downgrade())))
    });
    let link = link.await.ok().flatten();
    tokio::select! {
        () = watcher.closed() => {}
        () = writer.wait_until(|cluster| cluster.job(job).is_none()) => {}
    }
    drop(watcher);
    if node.is_some() {
        tokio::time::sleep(DETACH_TIME).await;
    }
    writer.tell(move |writer| match node {
        _ if !writer.leases.let_go(job) || writer.cluster.job(job).is_none() => {}
        Some(node) if !writer.links.nodes.contains_key(&*node) => writer.leases.await_node(job, node),
        Some(_) if link.and_then(|link| link.upgrade()).is_none() => writer.leases.await_holder(job, writer.now),
        _ => writer.cluster.abandon(job, writer.now),
    });
}

impl Service {
    pub async fn queue(&self, Visitor { caller, via }: Visitor, request: SubmitRequest) -> Result<Receipt, Refusal> {
        let SubmitRequest { mut submission, script, context, test_only, key } = request;
        context.check_size()?;
        let most = Mebibytes(limits::SCRIPT_BYTES as u64 >> 20);
        require!(
            script.as_ref().is_none_or(|script| script.len() <= limits::SCRIPT_BYTES),
            "a script has {most} at most"
        );
        let blobs = script.map(|script| [script, context.to_bytes()].map(|bytes| (blob_id(&bytes), bytes)));
        let mut files = blobs.as_ref().map(|[script, context]| BatchFiles { script: script.0, context: context.0 });
        for spec in &mut submission.components {
            (spec.batch, spec.relayed_by) = (files.take(), via.as_ref().map(|(node, _)| node.clone()));
        }

        let (snapshot, history) = (self.writer.snapshot(), self.history.clone());
        let cluster_name = snapshot.cluster.config().cluster_name.clone();
        if test_only {
            let (job, planned) =
                aside(move || snapshot.cluster.test_submission(&caller, submission, &history, now())).await?;
            return Ok(Receipt { job: job.id, cluster_name, trial: Some(JobView { planned, ..job.into() }) });
        }
        let job = self.writer.ask(move |writer| {
            if let Some(job) = writer.store.receipt(caller.user.uid, key)? {
                return Ok(job);
            }
            require!(
                writer.store.has_room(),
                "the controller's disk is nearly full, so it takes no new jobs: ask an admin to free space"
            );
            let job = writer.cluster.submit(&caller, submission, &writer.history, writer.now)?;
            writer.store.add_receipt(caller.user.uid, key, job, writer.now);
            match blobs {
                Some(blobs) => blobs.into_iter().for_each(|(id, bytes)| writer.store.add_blob(id, bytes, writer.now)),
                None => writer.leases.await_holder(job, writer.now),
            }
            Ok(job)
        });
        Ok(Receipt { job: job.await?, cluster_name, trial: None })
    }

    pub async fn run_step(
        &self,
        Visitor { caller, via }: Visitor,
        request: pb::StartStepRequest,
    ) -> Result<pb::Step, Refusal> {
        let (wish, mut program) = (Arc::<StepRequest>::unpack(request.request)?, StepProgram::unpack(request.program)?);
        program.context.check_size()?;
        if let Some(origin) = &mut program.origin {
            (origin.node, origin.host) = via.map(|(node, address)| (node, address.to_string())).unwrap_or_default();
        }
        let program = Arc::new(program);
        loop {
            let record = |cluster: &berth_cluster::Cluster| cluster.job(wish.job).cloned();
            let before = record(&self.writer.snapshot().cluster);
            let (caller, own_wish, program) = (caller.clone(), wish.clone(), program.clone());
            match self
                .writer
                .ask(move |writer| writer.cluster.start_step(&caller, &own_wish, program, writer.now))
                .await
            {
                Err(refusal) if refusal.kind == RefusalKind::Busy => {}
                started => return started.map(|step| step.pack()),
            }
            // A node that comes back does not change the job, so that is tried for now and then.
            let changed = self
                .writer
                .wait_until(|cluster| record(cluster).zip(before.as_ref()).is_none_or(|(a, b)| !Arc::ptr_eq(&a, b)));
            let _ = tokio::time::timeout(Duration::from_secs(1), changed).await;
        }
    }
}
