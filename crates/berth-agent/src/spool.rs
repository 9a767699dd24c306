//! The trace that each step leaves on its node, until the controller has stored how it ended.
//!
//! `KEY@NODE.sock` is the supervisor's claim, and the way to reach it. `.exit` is its report, if no
//! controller took it at once. `.script` is a batch job's, and `.log` is what an admin's script printed.
//! `.cell` is what a whole job has on the node.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use berth_model::{NodeName, StepKey, StepReport};
use berth_proto::{Message, socket};

use crate::isolation::Cell;

pub struct Spool(PathBuf);

pub struct Slot<'a> {
    dir: &'a Path,
    name: String,
}

impl Spool {
    pub fn of(cluster_dir: &Path) -> Self {
        Self(cluster_dir.join("spool"))
    }

    /// The lock passes to the launcher, and to each supervisor until it has made its claim. So
    /// whoever holds it sees every step that an earlier agent started.
    pub async fn open(cluster_dir: &Path) -> anyhow::Result<(Self, File)> {
        let spool = Self::of(cluster_dir);
        let create = || {
            fs::create_dir_all(&spool.0)?;
            fs::set_permissions(&spool.0, fs::Permissions::from_mode(0o711))?;
            File::options().create(true).append(true).mode(0o600).open(spool.0.join("lock"))
        };
        let lock = create().with_context(|| format!("cannot write in {}", spool.0.display()))?;
        for _ in 0..500 {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
                locked => return Ok(locked.map(|()| (spool, lock))?),
            }
        }
        anyhow::bail!("another agent is running in {}: stop it first", cluster_dir.display())
    }

    /// The keys of steps, and of cells.
    pub fn claims(&self) -> io::Result<HashMap<NodeName, Vec<StepKey>>> {
        let mut claims: HashMap<NodeName, Vec<StepKey>> = HashMap::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            let claim = name
                .to_str()
                .and_then(|name| name.strip_suffix(".sock").or(name.strip_suffix(".cell"))?.split_once('@'));
            if let Some((Some(key), node)) = claim.map(|(key, node)| (StepKey::parse(key), node)) {
                claims.entry(node.into()).or_default().push(key);
            }
        }
        Ok(claims)
    }

    pub fn cells(&self) -> Vec<(NodeName, StepKey, Cell)> {
        let claims = self.claims().unwrap_or_default().into_iter();
        let keys = claims.flat_map(|(node, keys)| keys.into_iter().map(move |key| (node.clone(), key)));
        keys.filter_map(|(node, key)| self.slot(&node, key).cell().ok().map(|cell| (node, key, cell))).collect()
    }

    pub fn slot(&self, node: &str, key: StepKey) -> Slot<'_> {
        Slot { dir: &self.0, name: format!("{key}@{node}") }
    }
}

impl Slot<'_> {
    fn path(&self, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", self.name))
    }

    pub fn script(&self) -> PathBuf {
        self.path("script")
    }

    pub fn log(&self) -> PathBuf {
        self.path("log")
    }

    /// It need not survive a loss of power, because the job does not.
    pub fn save_cell(&self, cell: &Cell) -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path("cell"))?;
        file.write_all(&prost::Message::encode_to_vec(cell))
    }

    pub fn cell(&self) -> io::Result<Cell> {
        let record = fs::read(self.path("cell"))?;
        // An agent was killed before it could write it. As a cell, it would hold a job to nothing.
        if record.is_empty() {
            self.remove_cell();
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(prost::Message::decode(&*record)?)
    }

    pub fn remove_cell(&self) {
        let _ = fs::remove_file(self.path("cell"));
    }

    /// Fails if the step has been claimed before, which is what keeps it from running twice.
    pub fn claim(&self) -> io::Result<UnixListener> {
        socket::at(self.dir, &format!("{}.sock", self.name), UnixListener::bind)
    }

    pub fn is_claimed(&self) -> bool {
        self.path("sock").exists()
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        socket::at(self.dir, &format!("{}.sock", self.name), UnixStream::connect)
    }

    /// A claim that has gone means that no one wants the report any more.
    pub fn save_report(&self, report: &StepReport) -> io::Result<()> {
        let saved = self.write_report(report);
        if self.is_claimed() {
            return saved;
        }
        let _ = fs::remove_file(self.path("exit"));
        Ok(())
    }

    fn write_report(&self, report: &StepReport) -> io::Result<()> {
        let mut file = File::create(self.path("new"))?;
        file.write_all(&report.to_bytes())?;
        file.sync_data()?;
        fs::rename(self.path("new"), self.path("exit"))?;
        File::open(self.dir)?.sync_all()
    }

    pub fn saved_report(&self) -> Option<StepReport> {
        StepReport::from_bytes(&fs::read(self.path("exit")).ok()?).ok()
    }

    pub fn clear(&self) {
        // The supervisor may be saving its report at this moment.
        for extension in ["script", "log", "exit", "sock", "exit"] {
            let _ = fs::remove_file(self.path(extension));
        }
    }
}
