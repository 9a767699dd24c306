//! Who is calling and what they may do. Every call is checked here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_model::{Access, Caller, Refusal, Uid, User, invalid};
use berth_proto::socket::CALLER_HEADER;
use berth_trust::{Authority, Member, Peer};
use tonic::Request;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo, UdsConnectInfo};

/// Lower ids belong to the system, and owning its files is as good as being root.
const FIRST_ORDINARY_UID: u32 = 500;
const FIRST_ORDINARY_GID: u32 = 100;
/// A call that would have to wait longer for its turn is refused.
const LONGEST_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// May see what everyone may see.
    Reader,
    User,
    /// May change anyone's jobs.
    Operator,
    /// May also change the cluster.
    Admin,
}

pub struct Callers {
    owner: Uid,
    pub authority: Option<Arc<Authority>>,
    accounts: Mutex<HashMap<Uid, Account>>,
}

struct Account {
    name: Option<String>,
    /// When the calls so far will have been paid for, at the allowed rate.
    paid_up: Instant,
}

pub struct Visitor {
    pub caller: Caller,
    /// The node that relayed the call, and its address.
    pub via: Option<(String, IpAddr)>,
}

/// The certificate at the other end, if this is TLS and there is one.
pub fn peer<T>(request: &Request<T>) -> Option<(Peer, IpAddr)> {
    let info = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>()?;
    Some((Peer::of(info.peer_certs()?.first()?)?, info.get_ref().remote_addr?.ip().to_canonical()))
}

fn local<T>(request: &Request<T>) -> Option<(Uid, u32)> {
    request.extensions().get::<UdsConnectInfo>()?.peer_cred.map(|peer| (Uid(peer.uid()), peer.gid()))
}

fn relayed<T>(request: &Request<T>) -> Option<(Uid, u32)> {
    let (uid, gid) = request.metadata().get(CALLER_HEADER)?.to_str().ok()?.split_once(':')?;
    Some((Uid(uid.parse().ok()?), gid.parse().ok()?))
}

impl Callers {
    pub fn new(authority: Option<Authority>) -> Self {
        Self {
            owner: Uid(nix::unistd::geteuid().as_raw()),
            authority: authority.map(Arc::new),
            accounts: Mutex::default(),
        }
    }

    /// Otherwise its agent is its owner too, and cannot run jobs as anyone else.
    pub fn serves_everyone(&self) -> bool {
        self.owner == Uid::ROOT || self.authority.is_some()
    }

    pub fn authority(&self) -> Result<&Authority, Refusal> {
        self.authority
            .as_deref()
            .ok_or_else(|| invalid!("this cluster is on one machine: `berth init` lets others join"))
    }

    /// The node that is calling, or none for an agent on this machine's socket.
    pub fn node<T>(&self, request: &Request<T>) -> Result<Option<(Member, IpAddr)>, Refusal> {
        if local(request).is_some_and(|(uid, _)| uid == self.owner) {
            return Ok(None);
        }
        let (peer, address) =
            peer(request).ok_or_else(|| Refusal::denied("only a node that has joined may do that"))?;
        let member =
            self.authority()?.recognise(&peer).inspect_err(|error| tracing::warn!("refused {address}: {error}"));
        Ok(Some((member.map_err(Refusal::denied)?, address)))
    }

    /// Also holds the caller back to their share of calls.
    pub fn admit<T>(&self, request: &Request<T>, needs: Role, access: &Access) -> Result<(Visitor, Duration), Refusal> {
        let via = if local(request).is_some() {
            None
        } else {
            self.node(request)?.map(|(node, address)| (node.name, address))
        };
        let ids = if via.is_some() { relayed(request) } else { local(request) };
        let (uid, gid) = ids.ok_or_else(|| Refusal::denied("the call does not say whose it is"))?;
        if uid != self.owner && !self.serves_everyone() {
            return Err(Refusal::denied(format!("this berth serves only uid {}, who started it", self.owner)));
        }

        let mut accounts = self.accounts.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let account = accounts.entry(uid).or_insert(Account { name: None, paid_up: Instant::now() });
        account.name = account.name.take().or_else(|| Some(nix::unistd::User::from_uid(uid.0.into()).ok()??.name));
        let name = account.name.clone().unwrap_or_else(|| uid.to_string());
        let is_admin_host =
            |node: &String| access.admin_hosts.iter().any(|host| host == node || host == Access::EVERY_HOST);
        let role = match via.as_ref().map(|via| &via.0) {
            Some(node) if !is_admin_host(node) && uid.0 >= FIRST_ORDINARY_UID && gid >= FIRST_ORDINARY_GID => {
                Role::User
            }
            Some(node) if !is_admin_host(node) && needs > Role::Reader => {
                return Err(Refusal::denied(format!(
                    "{node} is not in admin_hosts, so it cannot speak for {name} ({uid}:{gid})"
                )));
            }
            Some(node) if !is_admin_host(node) => Role::Reader,
            _ if uid == Uid::ROOT || uid == self.owner && via.is_none() || access.admins.contains(&name) => Role::Admin,
            _ if access.operators.contains(&name) => Role::Operator,
            _ => Role::User,
        };
        if role < needs {
            return Err(Refusal::denied(
                "only an admin can do that, from the controller's machine or one of admin_hosts",
            ));
        }
        let delay = if role == Role::Admin { Duration::ZERO } else { account.charge(access)? };
        Ok((Visitor { caller: Caller { user: User { uid, gid, name }, is_admin: role >= Role::Operator }, via }, delay))
    }
}

impl Account {
    fn charge(&mut self, access: &Access) -> Result<Duration, Refusal> {
        let (now, price) = (Instant::now(), Duration::from_secs(1) / access.rate);
        let paid_up = self.paid_up.max(now) + price;
        let delay = (paid_up - now).saturating_sub(price * access.burst);
        berth_model::require!(
            delay <= LONGEST_DELAY,
            "too many calls: a user may make {} a second (rl_refill_rate)",
            access.rate
        );
        self.paid_up = paid_up;
        Ok(delay)
    }
}
