//! Jobs and steps that have ended, found by id, by array task or by time.

use std::collections::BTreeSet;

use berth_model::{BlobId, History, Job, JobId, JobRef, Refusal, Step, Timestamp, Uid, invalid};
use berth_proto::Message;

use crate::table::{Edits, Table};
use crate::{StoreError, damaged, keys, number};

/// In place of the task, for a record that stands for several or for none.
const NO_SINGLE_TASK: u32 = u32::MAX;

/// Reads while the store is being written.
#[derive(Clone)]
pub struct Reader(pub(crate) Table);

pub fn add(edits: &mut Edits, job: &Job) {
    edits.insert(keys::of(keys::ENDED, &[job.id.0, job.attempt]), Some(job.to_bytes()));
    let user = job.spec.user.uid.0.to_be_bytes();
    edits.insert(keys::by_end(job.ended.unwrap_or_default(), job.id, job.attempt), Some(user.into()));
    if job.array.is_some() || job.heterogeneous.is_some() {
        let task = job.array.as_ref().and_then(|array| array.task()).unwrap_or(NO_SINGLE_TASK);
        edits.insert(keys::of(keys::BY_FAMILY, &[job.family().0, task, job.id.0]), Some(Vec::new()));
    }
}

impl Reader {
    pub fn blob(&self, id: BlobId) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.get(&keys::blob(id))
    }

    /// The ended attempts of one record, from the first.
    pub fn attempts(&self, id: JobId) -> impl DoubleEndedIterator<Item = Result<Job, StoreError>> {
        self.0.records(&keys::of(keys::ENDED, &[id.0]))
    }

    pub fn steps(&self, job: &Job) -> Result<Vec<Step>, StoreError> {
        self.0.records(&keys::of(keys::STEP, &[job.id.0, job.attempt])).collect()
    }

    /// The records that the reference may name.
    pub fn candidates(&self, reference: &JobRef) -> Result<BTreeSet<JobId>, StoreError> {
        const MOST_LOOKUPS: u32 = 1000;
        let family = reference.id.0;
        let prefixes = match reference.tasks.as_ref().filter(|tasks| tasks.len() <= MOST_LOOKUPS) {
            Some(tasks) => {
                tasks.iter().chain([NO_SINGLE_TASK]).map(|task| keys::of(keys::BY_FAMILY, &[family, task])).collect()
            }
            None => vec![keys::of(keys::BY_FAMILY, &[family])],
        };
        let members = prefixes.into_iter().flat_map(|prefix| self.0.0.scan_prefix(prefix).keys());
        members.map(|key| Ok(JobId(keys::numbers(&key?)[2]))).chain([Ok(reference.id)]).collect()
    }

    /// The records with an attempt that ended at or after this time. No users means all.
    pub fn ended_since(&self, since: Timestamp, users: &[Uid]) -> Result<BTreeSet<JobId>, StoreError> {
        let mut ids = BTreeSet::new();
        for entry in self.0.0.range(keys::by_end(since, JobId(0), 0)..vec![keys::BY_END + 1]) {
            let (key, head) = entry?;
            if users.is_empty() || users.contains(&Uid(number(&self.0.join(&key, &head)?)?)) {
                ids.insert(JobId(*keys::numbers(&key).get(2).ok_or_else(|| damaged("its key is too short"))?));
            }
        }
        Ok(ids)
    }
}

impl History for Reader {
    fn ended(&self, reference: &JobRef) -> Result<Vec<Job>, Refusal> {
        let last_attempts = self.candidates(reference)?.into_iter().filter_map(|id| self.attempts(id).next_back());
        Ok(last_attempts
            .filter(|job| job.as_ref().map_or(true, |job| job.is_named_by(reference)))
            .collect::<Result<_, _>>()?)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        invalid!("the controller cannot read its store: {error}")
    }
}
