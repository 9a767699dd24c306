//! Where srun waits for its step's supervisors: a unix socket for this machine's, and TLS for others'.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use berth_model::{Origin, Step, StepProgram};
use berth_trust::{Acceptor, Peer};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::connection;

pub struct Callback {
    local: UnixListener,
    remote: Option<(TcpListener, Acceptor)>,
}

impl Callback {
    /// Each has a new name and key, so that a step whose reply was lost finds no one and starts nothing.
    pub async fn open(program: &mut StepProgram) -> anyhow::Result<Self> {
        program.callback = format!("berth-srun-{:016x}", getrandom::u64()?);
        let local = std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&program.callback)?)?;
        local.set_nonblocking(true)?;
        let (mut callback, dir) =
            (Self { local: UnixListener::from_std(local)?, remote: None }, connection::cluster_dir());
        if berth_trust::is_networked(&dir) {
            let (acceptor, pin) = Acceptor::throwaway(&dir)?;
            let listener = TcpListener::bind(
                &[(Ipv6Addr::UNSPECIFIED, 0).into(), std::net::SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))][..],
            )
            .await?;
            program.origin =
                Some(Origin { port: listener.local_addr()?.port().into(), pin: pin.to_string(), ..Origin::default() });
            callback.remote = Some((listener, acceptor));
        }
        Ok(callback)
    }

    /// A stream from each of the step's nodes. Anyone can call, so others are turned away.
    pub async fn accept(self, step: &Step) -> anyhow::Result<Vec<UnixStream>> {
        let (mut parts, mut handshakes) = (Vec::new(), JoinSet::new());
        let mut awaited: std::collections::HashSet<&str> = step.parts.iter().map(|part| &*part.node).collect();
        while parts.len() < step.parts.len() {
            let remote = async {
                let (listener, acceptor) = self.remote.as_ref()?;
                Some((listener.accept().await, acceptor.clone()))
            };
            tokio::select! {
                accepted = self.local.accept() => {
                    let (stream, _) = accepted?;
                    let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&stream.peer_cred()?.uid());
                    parts.extend(is_trusted.then_some(stream));
                }
                Some((accepted, acceptor)) = remote => {
                    let (stream, _) = accepted?;
                    handshakes.spawn(async move { acceptor.accept(stream).await });
                }
                Some(shaken) = handshakes.join_next() => {
                    if let Some(mut stream) = shaken?.ok().filter(|stream| Peer::at(stream).is_some_and(|peer| awaited.remove(&*peer.name))) {
                        let (near, mut far) = UnixStream::pair()?;
                        tokio::spawn(async move { berth_agent::tunnel::splice(&mut far, &mut stream).await });
                        parts.push(near);
                    }
                }
            }
        }
        Ok(parts)
    }
}
