//! An agent that has joined a controller on another machine.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use berth_model::{Hardware, Refusal};
use berth_proto::pb::agents_client::AgentsClient;
use berth_proto::{from_status, pb, socket, to_status};
use berth_trust::{Identity, Token};
use hyper_util::rt::TokioIo;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::server::UdsConnectInfo;
use tonic::transport::{Channel, Endpoint, Server};
use tower::ServiceExt;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(86_400);
const PING_INTERVAL: Duration = Duration::from_secs(10);

fn endpoint() -> Endpoint {
    let endpoint = Endpoint::from_static("http://berth").initial_connection_window_size(socket::CONNECTION_WINDOW);
    endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(2 * PING_INTERVAL)
}

/// Gets this node its certificate.
pub async fn join(dir: &Path, address: &str, token: &str, name: String, login: bool) -> anyhow::Result<()> {
    let (pin, own_address) = (token.parse::<Token>()?.authority, address.to_owned());
    let dial = tower::service_fn(move |_| {
        let address = own_address.clone();
        async move { berth_trust::dial(&address, pin, None).await.map(TokioIo::new) }
    });
    let channel =
        endpoint().connect_with_connector(dial).await.map_err(|error| anyhow::anyhow!(socket::root_cause(&error)));
    let mut client = AgentsClient::new(channel.with_context(|| format!("cannot reach the controller at {address}"))?);
    let request = pb::JoinRequest { token: token.into(), name, login, public_key: Identity::public_key(dir)? };
    let welcome = client.join(request).await.map_err(from_status)?.into_inner();
    Identity::save_cluster(dir, address, &welcome.authority)?;
    Identity::save_certificate(dir, &welcome.certificate)
}

/// Serves the node and the commands of its users. It ends only if the agent fails.
pub async fn run_joined(dir: &Path) -> anyhow::Result<()> {
    let (identity, own_dir) = (Identity::load(dir)?, dir.to_owned());
    // Read each time, so that a renewed certificate is used.
    let dial = tower::service_fn(move |_| {
        let identity = Identity::load(&own_dir);
        async move {
            let identity = identity?;
            anyhow::Ok(TokioIo::new(
                berth_trust::dial(&identity.controller, identity.authority, Some(&identity)).await?,
            ))
        }
    });
    let channel = endpoint().connect_with_connector_lazy(dial);
    let host = crate::Host::claim(dir).await?;
    let commands =
        socket::listen(dir, socket::FOR_COMMANDS, if nix::unistd::geteuid().is_root() { 0o666 } else { 0o600 })?;
    let relayed = channel.clone();
    let serve = async {
        let welcome = renew(dir, &channel).await;
        let hardware = if welcome.login { Hardware::default() } else { crate::detect(welcome.detect_gpus)? };
        tracing::info!("{} is in touch with the controller at {}", identity.name, identity.controller);
        let renewals = async {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                renew(dir, &channel).await;
            }
        };
        let nodes = vec![(identity.name.as_str().into(), hardware)];
        tokio::select! {
            ended = host.serve(channel.clone(), nodes, !welcome.login, Some(identity.controller.clone())) => ended,
            never = renewals => never,
        }
    };
    tokio::select! {
        ended = serve => ended,
        ended = Server::builder().serve_with_incoming(tower::service_fn(move |call| relay(relayed.clone(), call)), commands) => Ok(ended?),
    }
}

/// Tries until it succeeds.
async fn renew(dir: &Path, channel: &Channel) -> pb::Welcome {
    let mut outage = crate::Outage::default();
    loop {
        match AgentsClient::new(channel.clone()).renew(pb::Nothing {}).await.map(tonic::Response::into_inner) {
            Ok(welcome) => {
                if let Err(error) = Identity::save_certificate(dir, &welcome.certificate) {
                    tracing::warn!("keeping the old certificate: {error:#}");
                }
                return welcome;
            }
            Err(status) => outage.wait(from_status(status)).await,
        }
    }
}

/// Passes a command's call on, with the kernel's word for whose it is.
async fn relay(channel: Channel, mut call: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
    let peer = call.extensions().get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    let caller = peer.and_then(|peer| format!("{}:{}", peer.uid(), peer.gid()).try_into().ok());
    // Users may not speak as the node itself.
    let Some(caller) = caller.filter(|_| call.uri().path().starts_with("/berth.Controller/")) else {
        return Ok(to_status(Refusal::denied("this socket is for commands")).into_http());
    };
    call.headers_mut().insert(socket::CALLER_HEADER, caller);
    Ok(channel
        .oneshot(call)
        .await
        .unwrap_or_else(|error| tonic::Status::unavailable(socket::root_cause(&error)).into_http()))
}
