//! The controller's state on disk. A batch is applied whole or not at all, and is synced before `commit` returns.

mod backup;
mod history;
mod keys;
mod reserve;
mod table;
mod upkeep;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use berth_model::{BatchFiles, BlobId, Change, Job, JobId, JobState, Stored, Timestamp};
use berth_proto::{Message, Wire, pb};
pub use history::Reader;
use prost::Message as _;
use table::{Edits, Table};

/// Raise it with any change that an older release would misread, and migrate in `Store::open`.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Database(#[from] sled::Error),
    #[error("a record is damaged: {0}")]
    Damaged(String),
    #[error("it has format {0}, and this berth reads format {FORMAT}: use the newer berth that wrote it")]
    Format(u32),
}

pub struct Store {
    table: Table,
    /// sled's flush leaves its data in the disk's cache, so berth syncs this file itself.
    data_file: File,
    /// Every stored blob, and when a job last referred to it.
    blobs: HashMap<BlobId, Timestamp>,
    staged: Edits,
    reserve: reserve::Reserve,
}

pub fn blob_id(bytes: &[u8]) -> BlobId {
    BlobId(blake3::hash(bytes).into())
}

fn number(bytes: &[u8]) -> Result<u32, StoreError> {
    bytes.try_into().map(u32::from_be_bytes).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(cause.to_string())
}

impl Store {
    pub fn open(dir: &Path, now: Timestamp) -> Result<(Self, Stored), StoreError> {
        const CACHE_BYTES: u64 = 16 << 20;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let reserve = reserve::Reserve::new(dir);
        let table = Table(sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?);
        let mut store = Self {
            table,
            data_file: File::open(dir.join("db"))?,
            blobs: HashMap::new(),
            staged: Edits::new(),
            reserve,
        };
        match store.table.get(keys::FORMAT)?.as_deref().map(number).transpose()? {
            Some(FORMAT) => {}
            Some(other) => return Err(StoreError::Format(other)),
            None => {
                store.staged.insert(keys::FORMAT.into(), Some(FORMAT.to_be_bytes().into()));
                store.commit(&[], now)?;
                [&dir.join("conf"), dir, &dir.join("..")]
                    .into_iter()
                    .try_for_each(|path| File::open(path)?.sync_all())?;
            }
        }
        let stored = store.load(now)?;
        Ok((store, stored))
    }

    fn load(&mut self, now: Timestamp) -> Result<Stored, StoreError> {
        for key in self.table.0.scan_prefix([keys::BLOB]).keys() {
            self.blobs.insert(BlobId(key?[1..].try_into().map_err(damaged)?), now);
        }
        let updates = self.table.get(keys::PARTITION_UPDATES)?.unwrap_or_default();
        Ok(Stored {
            jobs: self.table.records(&[keys::LIVE]).collect::<Result<_, _>>()?,
            nodes: self.table.records(&[keys::NODE]).collect::<Result<_, _>>()?,
            partition_updates: Wire::unpack(pb::PartitionUpdates::decode(&*updates).map_err(damaged)?.items)
                .map_err(damaged)?,
            next_job_id: self.table.get(keys::NEXT_JOB_ID)?.as_deref().map(number).transpose()?.map(JobId),
        })
    }

    pub fn reader(&self) -> Reader {
        Reader(self.table.clone())
    }

    /// Keeps a script or an environment, from the next commit.
    pub fn add_blob(&mut self, id: BlobId, bytes: Vec<u8>, now: Timestamp) {
        if self.blobs.insert(id, now).is_none() {
            self.staged.insert(keys::blob(id), Some(bytes));
        }
    }

    /// Drops the blobs that no live job has and that no job has had since `before`, from the next commit.
    pub fn sweep_blobs(&mut self, live: impl Iterator<Item = BatchFiles>, before: Timestamp) {
        let live: HashSet<BlobId> = live.flat_map(|files| [files.script, files.context]).collect();
        let unused = self.blobs.extract_if(|id, used| *used < before && !live.contains(id));
        self.staged.extend(unused.map(|(id, _)| (keys::blob(id), None)));
    }

    /// Whether the disk has room for new jobs. When it has not, space is freed for the jobs that there are.
    pub fn has_room(&mut self) -> bool {
        self.reserve.check()
    }

    /// Says whether there was anything to write.
    pub fn commit(&mut self, changes: &[Change], now: Timestamp) -> Result<bool, StoreError> {
        let mut edits = std::mem::take(&mut self.staged);
        let mut latest: BTreeMap<JobId, &Job> = BTreeMap::new();
        for change in changes {
            let (key, value) = match change {
                Change::Job(job) => {
                    if job.state.has_ended() {
                        history::add(&mut edits, job);
                    }
                    latest.extend((job.state != JobState::Requeued).then_some((job.id, &**job)));
                    continue;
                }
                Change::EndedStep(key, step) => (keys::step(*key), Some(step.to_bytes())),
                Change::Node(node) => (keys::node(&node.name), Some(node.to_bytes())),
                Change::NodeRemoved(name) => (keys::node(name), None),
                Change::PartitionUpdates(updates) => (
                    keys::PARTITION_UPDATES.into(),
                    Some(pb::PartitionUpdates { items: updates.pack() }.encode_to_vec()),
                ),
                Change::NextJobId(id) => (keys::NEXT_JOB_ID.into(), Some(id.0.to_be_bytes().into())),
            };
            edits.insert(key, value);
        }
        for (id, job) in latest {
            edits.insert(keys::live(id), (!job.state.has_ended()).then(|| job.to_bytes()));
            for blob in job.spec.batch.iter().flat_map(|files| [files.script, files.context]) {
                self.blobs.entry(blob).and_modify(|used| *used = now);
            }
        }
        if edits.is_empty() {
            return Ok(false);
        }
        self.reserve.check();
        self.table.apply(edits)?;
        self.data_file.sync_data()?;
        Ok(true)
    }
}
