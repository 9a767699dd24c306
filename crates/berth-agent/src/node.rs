//! One node: its stream to the controller, and its supervisors.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use berth_model::{Ending, Hardware, Hello, News, NodeName, Refusal, StepId, StepKey, StepOrder, StepReport};
use berth_proto::frames::{Inbox, frame};
use berth_proto::pb::agents_client::AgentsClient;
use berth_proto::{LARGEST_MESSAGE, Wire, from_status, pb};
use procfs::Current;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

use crate::isolation::{Cells, Isolation};
use crate::launcher::Launcher;
use crate::spool::Spool;

const LOAD_INTERVAL: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Machine {
    pub spool: Spool,
    pub launcher: Launcher,
    pub isolation: Arc<Isolation>,
    pub groups: crate::groups::Groups,
    pub boot_id: String,
    pub reports_load: bool,
    pub dir: std::path::PathBuf,
    /// Its address, if it is reached over the network.
    pub controller: Option<String>,
}

pub struct Node {
    name: NodeName,
    hardware: Hardware,
    machine: Arc<Machine>,
    steps: HashMap<StepKey, Step>,
    cells: Cells,
    news: (UnboundedSender<News>, UnboundedReceiver<News>),
}

struct Step {
    /// Framed orders for its supervisor.
    orders: UnboundedSender<Vec<u8>>,
    report: Option<StepReport>,
}

/// Passes orders and news until the supervisor goes, and says whether it reported an end.
async fn relay(
    socket: std::os::unix::net::UnixStream,
    mut orders: UnboundedReceiver<Vec<u8>>,
    news: &UnboundedSender<News>,
) -> io::Result<bool> {
    socket.set_nonblocking(true)?;
    let (mut socket, mut inbox, mut reported) = (tokio::net::UnixStream::from_std(socket)?, Inbox::default(), false);
    loop {
        tokio::select! {
            biased;
            order = orders.recv() => match order {
                Some(order) => drop(socket.write_all(&order).await),
                None => return Ok(true),
            },
            received = inbox.receive::<pb::News>(&mut socket) => {
                let Some(Ok(received)) = received.map(News::unpack) else { return Ok(reported) };
                reported |= matches!(received, News::Ended(_));
                let _ = news.send(received);
            }
        }
    }
}

impl Node {
    pub fn new(name: NodeName, hardware: Hardware, machine: Arc<Machine>, adopted: Vec<StepKey>) -> Self {
        let cells = Cells::adopt(machine.isolation.clone(), name.clone(), &hardware, &adopted);
        let mut node = Self { name, hardware, machine, steps: HashMap::new(), cells, news: mpsc::unbounded_channel() };
        for key in adopted.into_iter().filter(|key| key.step != StepId::JOB) {
            let socket = node.machine.spool.slot(&node.name, key).connect();
            node.attend(key, socket);
        }
        node
    }

    pub async fn serve(mut self, channel: Channel) {
        let (client, mut outage) =
            (AgentsClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE), crate::Outage::default());
        loop {
            let began = std::time::Instant::now();
            let Err(cause) = self.converse(client.clone()).await;
            if began.elapsed() > LOAD_INTERVAL {
                outage = crate::Outage::default();
            }
            outage.wait(cause).await;
        }
    }

    async fn converse(&mut self, mut client: AgentsClient<Channel>) -> Result<std::convert::Infallible, Refusal> {
        while let Ok(news) = self.news.1.try_recv() {
            self.remember(&news);
        }
        let running = self.steps.iter().filter(|(_, step)| step.report.is_none()).map(|(&key, _)| key);
        let hello = Hello {
            node: self.name.clone(),
            hardware: self.hardware.clone(),
            boot_id: self.machine.boot_id.clone(),
            running: running.chain(self.cells.keys()).collect(),
            ended: self.steps.values().filter_map(|step| step.report.clone()).collect(),
        };
        let (controller, outgoing) = mpsc::unbounded_channel::<pb::News>();
        let _ = controller.send(News::Hello(hello).pack());
        let mut orders = client.attach(UnboundedReceiverStream::new(outgoing)).await.map_err(from_status)?.into_inner();
        let mut load_timer = tokio::time::interval(LOAD_INTERVAL);
        loop {
            let news = tokio::select! {
                order = orders.message() => {
                    self.obey(order.map_err(from_status)?.ok_or_else(|| berth_proto::socket::unreachable("it hung up"))?)?;
                    continue;
                }
                Some(news) = self.news.1.recv() => news,
                _ = load_timer.tick(), if self.machine.reports_load => News::Load(procfs::LoadAverage::current().map_or(0.0, |load| load.one)),
            };
            if self.remember(&news) {
                let _ = controller.send(news.pack());
            }
        }
    }

    /// Says whether the controller may hear the news yet. If not, it comes round again.
    fn remember(&mut self, news: &News) -> bool {
        if let News::Ended(report) = news
            && let Some(step) = self.steps.get_mut(&report.key)
        {
            if !self.cells.release(report.key) {
                let (again, news) = (self.news.0.clone(), news.clone());
                tokio::spawn(async move {
                    tokio::time::sleep(KILL_INTERVAL).await;
                    again.send(news)
                });
                return false;
            }
            step.report = Some(report.clone());
        }
        true
    }

    /// Only the key is unpacked. The rest is for the supervisor.
    fn obey(&mut self, mut order: pb::Order) -> Result<(), Refusal> {
        match &mut order.kind {
            Some(pb::order::Kind::Launch(pb::Launch {
                job: Some(job),
                step: Some(step),
                program: Some(program),
                tmp_fs,
                groups,
                ..
            })) => {
                let key = StepKey::unpack(pb::StepKey { job: job.id, attempt: job.attempt, step: step.id })?;
                if self.steps.contains_key(&key) {
                    return Ok(());
                }
                if let Err(error) = self.cells.admit(key, job, tmp_fs) {
                    self.steps.insert(key, Step { orders: mpsc::unbounded_channel().0, report: None });
                    let report = StepReport::without_exit(key, Ending::SetupFailed, format!("{error:#}"));
                    let _ = self.news.0.send(News::Ended(report));
                } else {
                    *groups = job
                        .spec
                        .iter()
                        .flat_map(|spec| &spec.user)
                        .flat_map(|user| self.machine.groups.of(user))
                        .collect();
                    let Machine { dir, controller, launcher, .. } = &*self.machine;
                    let socket = crate::tunnel::route(program, dir, &self.name, controller.as_deref())
                        .and_then(|()| launcher.fork());
                    let _ = self.attend(key, socket).orders.send(frame(&order));
                }
            }
            Some(pb::order::Kind::Step(pb::order::ForStep { key, value })) => {
                let (key, value) = (StepKey::unpack(*key)?, *value);
                if let Some(step) = self.steps.get(&key) {
                    let _ = step.orders.send(frame(&order));
                }
                StepOrder::unpack(value).into_iter().for_each(|order| self.cells.follow(key, order));
                if matches!(value.and_then(|order| order.kind), Some(pb::step_order::Kind::Forget(_)))
                    && self.steps.remove(&key).is_some()
                {
                    self.machine.spool.slot(&self.name, key).clear();
                }
            }
            _ => tracing::warn!("ignoring an order that this version of berth does not know"),
        }
        Ok(())
    }

    fn attend(&mut self, key: StepKey, socket: io::Result<std::os::unix::net::UnixStream>) -> &Step {
        let (machine, name, news) = (self.machine.clone(), self.name.clone(), self.news.0.clone());
        let report_absence = move |news: &UnboundedSender<News>, cause: String| {
            let (ending, cause) = match machine.spool.slot(&name, key).is_claimed() {
                true => (Ending::Lost, format!("its supervisor on {name} {cause}")),
                false => (
                    Ending::SetupFailed,
                    "no supervisor could be started: check the disk, memory and process limits".into(),
                ),
            };
            let lost = || StepReport::without_exit(key, ending, cause);
            let _ = news.send(News::Ended(machine.spool.slot(&name, key).saved_report().unwrap_or_else(lost)));
        };
        let (orders, queued) = mpsc::unbounded_channel();
        match socket {
            Ok(socket) => drop(tokio::spawn(async move {
                if !relay(socket, queued, &news).await.unwrap_or(false) {
                    report_absence(&news, "was killed".into());
                }
            })),
            Err(error) => report_absence(&news, format!("cannot be reached: {error}")),
        }
        self.steps.entry(key).or_insert(Step { orders, report: None })
    }
}
