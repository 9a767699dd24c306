//! The calls that nodes make.

use std::sync::Arc;

use berth_model::{Hello, News, NodeName, Refusal, require};
use berth_proto::pb::agents_server::Agents;
use berth_proto::{Wire, pb, to_status};
use berth_trust::Member;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::callers::{self, Callers};
use crate::links::Link;
use crate::writer::{Handle, Writer};

pub struct Service {
    pub writer: Handle,
    pub callers: Arc<Callers>,
}

fn hear(writer: &mut Writer, node: &NodeName, news: News) {
    match news {
        News::Ended(report) => writer.cluster.step_ended(node, report, writer.now),
        News::Stuck(report) => writer.cluster.step_is_stuck(node, report, writer.now),
        News::Usage(key, usage) => drop(writer.links.usage.send((key, usage))),
        News::Load(load) => writer.cluster.node_load(node, load),
        News::Hello(_) => tracing::warn!("{node} said hello twice"),
    }
}

async fn next(stream: &mut Streaming<pb::News>) -> Option<News> {
    News::unpack(stream.message().await.ok()??).inspect_err(|error| tracing::error!("{error}")).ok()
}

fn attach(writer: &mut Writer, hello: Hello, link: Link, member: Option<Member>) -> Result<(), Refusal> {
    let (is_remote, is_login) = (member.is_some(), member.is_some_and(|member| member.is_login));
    let node = hello.node.clone();
    require!(!writer.links.nodes.contains_key(&node), "another agent is connected as {node}");
    writer.links.nodes.insert(node.clone(), link);
    writer.leases.node_is_back(&node, writer.now);
    let declared = writer
        .cluster
        .config()
        .nodes
        .iter()
        .find(|declared| declared.name == node)
        .and_then(|declared| declared.memory);
    if let Some(declared) = declared.filter(|&declared| declared > hello.hardware.memory && is_remote) {
        tracing::warn!("{node} has {} for jobs, and the config gives it {declared}", hello.hardware.memory);
    }
    if !is_login {
        writer.cluster.node_connected(hello, writer.now);
    }
    Ok(())
}

/// Runs as a task of its own, so that the node is always detached again.
async fn attend(writer: Handle, hello: Hello, mut stream: Streaming<pb::News>, link: Link, member: Option<Member>) {
    let is_login = member.as_ref().is_some_and(|member| member.is_login);
    let (node, own_link) = (hello.node.clone(), link.clone());
    if let Err(refusal) = writer.ask(move |writer| attach(writer, hello, own_link, member)).await {
        return drop(link.send(Err(to_status(refusal))));
    }
    tracing::debug!("{node} is connected");
    loop {
        let news = tokio::select! {
            biased;
            () = link.closed() => None,
            news = next(&mut stream) => news,
        };
        let (Some(news), node) = (news, node.clone()) else { break };
        if !is_login {
            writer.tell(move |writer| hear(writer, &node, news));
        }
    }
    tracing::warn!("{node} has gone silent; its jobs stay as they are");
    writer.tell(move |writer| {
        writer.links.nodes.remove(&node);
        if !is_login {
            writer.cluster.node_disconnected(&node);
        }
    });
}

impl Service {
    fn welcome(
        &self,
        member: &Member,
        certificate: Result<String, anyhow::Error>,
    ) -> Result<Response<pb::Welcome>, Status> {
        let certificate = certificate.inspect_err(|error| tracing::warn!("refused {:?}: {error:#}", member.name));
        Ok(Response::new(pb::Welcome {
            certificate: certificate.map_err(|error| to_status(Refusal::denied(format!("{error:#}"))))?,
            authority: self.callers.authority().map_err(to_status)?.certificate().into(),
            login: member.is_login,
            detect_gpus: self.writer.snapshot().cluster.config().detect_gpus,
        }))
    }
}

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = UnboundedReceiverStream<Result<pb::Order, Status>>;

    async fn attach(&self, request: Request<Streaming<pb::News>>) -> Result<Response<Self::AttachStream>, Status> {
        let member = self.callers.node(&request).map_err(to_status)?.map(|(member, _)| member);
        let mut stream = request.into_inner();
        let Some(News::Hello(hello)) = next(&mut stream).await else {
            return Err(Status::invalid_argument("no hello"));
        };
        if let Some(member) = member.as_ref().filter(|member| member.name != *hello.node) {
            return Err(to_status(Refusal::denied(format!("{} can report only for itself", member.name))));
        }
        let (link, orders) = mpsc::unbounded_channel();
        tokio::spawn(attend(self.writer.clone(), hello, stream, link, member));
        Ok(Response::new(UnboundedReceiverStream::new(orders)))
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Result<Response<pb::Welcome>, Status> {
        let pb::JoinRequest { token, name, login, public_key } = request.into_inner();
        let is_admin_host = self.writer.snapshot().cluster.config().access.admin_hosts.contains(&name);
        let member = Member { name, is_login: login };
        let welcome = self.welcome(
            &member,
            self.callers.authority().map_err(to_status)?.enrol(&token, &member, &public_key, is_admin_host),
        )?;
        tracing::info!("{} has joined", member.name);
        Ok(welcome)
    }

    async fn renew(&self, request: Request<pb::Nothing>) -> Result<Response<pb::Welcome>, Status> {
        let known = self.callers.node(&request).map_err(to_status)?.zip(callers::peer(&request));
        let ((member, _), (peer, _)) =
            known.ok_or_else(|| Status::invalid_argument("there is no certificate to renew"))?;
        self.welcome(&member, self.callers.authority().map_err(to_status)?.renew(&peer))
    }
}
