//! Finding the cluster that a command is for.

use std::path::PathBuf;

use berth_model::Refusal;
use berth_proto::{Client, socket};

const SYSTEM_DIR: &str = "/var/lib/berth";

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where this user's daemons keep their state unless `--dir` says otherwise.
pub fn own_dir() -> PathBuf {
    let state_home = || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let personal = || Some(state_home().filter(|_| !nix::unistd::geteuid().is_root())?.join("berth"));
    variable("BERTH_DIR").or_else(personal).unwrap_or(SYSTEM_DIR.into())
}

/// `BERTH_DIR`, or the user's own `berth up` if one is running, or the system's.
pub fn cluster_dir() -> PathBuf {
    let (own, system) = (own_dir(), PathBuf::from(SYSTEM_DIR));
    let is_socket_in = |dir: &PathBuf| dir.join(socket::FOR_COMMANDS).exists();
    if variable("BERTH_DIR").is_none() && !is_socket_in(&own) && is_socket_in(&system) { system } else { own }
}

pub async fn connect() -> Result<Client, Refusal> {
    Client::connect(&cluster_dir()).await
}
