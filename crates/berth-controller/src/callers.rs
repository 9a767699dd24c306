//! Who is at the other end of a socket, as the kernel tells it.

use std::collections::HashMap;
use std::sync::Mutex;

use berth_model::{Caller, Refusal, Uid, User};
use tonic::transport::server::UdsConnectInfo;

pub struct Callers {
    owner: Uid,
    names: Mutex<HashMap<u32, String>>,
}

pub fn credentials<T>(request: &tonic::Request<T>) -> Result<(Uid, u32), Refusal> {
    let peer = request.extensions().get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    peer.map(|peer| (Uid(peer.uid()), peer.gid())).ok_or_else(|| Refusal::denied("the socket does not say who you are"))
}

pub fn owner() -> Uid {
    Uid(nix::unistd::geteuid().as_raw())
}

impl Callers {
    pub fn new() -> Self {
        Self { owner: owner(), names: Mutex::default() }
    }

    /// Only root can run jobs as other users.
    pub fn serves_everyone(&self) -> bool {
        self.owner == Uid::ROOT
    }

    pub fn of<T>(&self, request: &tonic::Request<T>) -> Result<Caller, Refusal> {
        let (uid, gid) = credentials(request)?;
        if uid != self.owner && !self.serves_everyone() {
            return Err(Refusal::denied(format!("this berth serves only {}, who started it", self.name(self.owner))));
        }
        Ok(Caller { user: User { uid, gid, name: self.name(uid) }, is_admin: uid == self.owner })
    }

    fn name(&self, Uid(uid): Uid) -> String {
        let mut names = self.names.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !names.contains_key(&uid) {
            names.extend(nix::unistd::User::from_uid(uid.into()).ok().flatten().map(|user| (uid, user.name)));
        }
        names.get(&uid).cloned().unwrap_or_else(|| uid.to_string())
    }
}
