//! Plans the whole queue off the writer's thread, when someone wants to see the plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_cluster::Plan;
use berth_model::Cycles;
use tokio::sync::{Mutex, watch};

use crate::now;
use crate::writer::Snapshot;

/// Past this, a query makes do with the plan before.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Even if nothing has happened, time has passed.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Planned {
    pub plan: Arc<Plan>,
    pub cycles: Cycles,
    made_from: Option<(u64, Instant)>,
}

#[derive(Clone, Default)]
pub struct Planner {
    latest: watch::Sender<Planned>,
    one_at_a_time: Arc<Mutex<()>>,
}

impl Planner {
    pub async fn plan(&self, snapshot: Arc<Snapshot>) -> Planned {
        let refresh = async {
            let (turn, latest) = (self.one_at_a_time.clone().lock_owned().await, self.latest.clone());
            let Planned { mut cycles, made_from, .. } = *latest.borrow();
            if made_from.is_some_and(|(version, at)| version >= snapshot.version && at.elapsed() < FRESH_FOR) {
                return;
            }
            let make = move || {
                let began = Instant::now();
                let plan = Arc::new(snapshot.cluster.plan(now()));
                cycles.record(began.elapsed());
                latest.send_replace(Planned { plan, cycles, made_from: Some((snapshot.version, Instant::now())) });
                drop(turn);
            };
            let _ = tokio::task::spawn_blocking(make).await;
        };
        let _ = tokio::time::timeout(LONGEST_WAIT, refresh).await;
        self.latest.borrow().clone()
    }
}
