//! The one TCP port, which nodes use for their own stream and for the commands that they relay.

use anyhow::Context;
use berth_model::Access;
use berth_trust::{Authority, ServerStream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

/// Connections that have finished their handshake. A slow one holds up no other.
pub fn listen(
    authority: &Authority,
    access: &Access,
) -> anyhow::Result<UnboundedReceiverStream<std::io::Result<ServerStream>>> {
    let (address, acceptor, (sender, connections)) = (access.listen, authority.acceptor()?, mpsc::unbounded_channel());
    let bind = || -> std::io::Result<TcpListener> {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let listener = bind().with_context(|| format!("cannot listen on {address}: check `listen` in the config"))?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let (acceptor, sender) = (acceptor.clone(), sender.clone());
            tokio::spawn(async move {
                match acceptor.accept(stream).await {
                    Ok(stream) => drop(sender.send(Ok(stream))),
                    Err(error) => tracing::warn!("refused {}: {error}", from.ip()),
                }
            });
        }
    });
    Ok(UnboundedReceiverStream::new(connections))
}
