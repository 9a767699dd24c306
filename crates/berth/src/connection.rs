//! Finding the cluster that a command is for.

use std::path::PathBuf;

use berth_model::Refusal;
use berth_proto::{Client, socket};

pub const SYSTEM_DIR: &str = "/var/lib/berth";
/// Of a controller that `berth init` has set up.
pub const CONTROLLER_DIR: &str = "/var/lib/berth-controller";

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where this user's daemons keep their state unless `--dir` says otherwise.
pub fn own_dir() -> PathBuf {
    let state_home = || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let personal = || Some(state_home().filter(|_| !nix::unistd::geteuid().is_root())?.join("berth"));
    variable("BERTH_DIR").or_else(personal).unwrap_or(SYSTEM_DIR.into())
}

/// `BERTH_DIR`, or the user's own `berth up` if one is running, or the system's. On the head, the
/// controller's own socket goes before an agent's, because root is believed there.
pub fn cluster_dir() -> PathBuf {
    let own = own_dir();
    let personal = Some(own.clone()).filter(|own| own.as_os_str() != SYSTEM_DIR);
    let mut candidates = personal.into_iter().chain([CONTROLLER_DIR.into(), SYSTEM_DIR.into()]);
    variable("BERTH_DIR").or_else(|| candidates.find(|dir| dir.join(socket::FOR_COMMANDS).exists())).unwrap_or(own)
}

pub async fn connect() -> Result<Client, Refusal> {
    Client::connect(&cluster_dir()).await
}
