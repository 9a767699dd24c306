//! Records that expire: the receipts of submissions, and history.

use berth_model::{Job, JobId, Timestamp, Uid};
use berth_proto::Message;

use crate::{Store, StoreError, damaged, history, keys};

/// The numbers in a receipt: the job id, and the minutes since the epoch.
fn receipt(value: &[u8]) -> Result<(JobId, Timestamp), StoreError> {
    match keys::numbers(value)[..] {
        [job, minutes] => Ok((JobId(job), Timestamp::from_seconds(i64::from(minutes) * 60))),
        _ => Err(damaged("a receipt has the wrong length")),
    }
}

impl Store {
    /// The job that an earlier submission with this key became.
    pub fn receipt(&self, user: Uid, key: u64) -> Result<Option<JobId>, StoreError> {
        let key = keys::receipt(user, key);
        let value = self.staged.get(&key).map_or_else(|| self.table.get(&key), |staged| Ok(staged.clone()))?;
        value.map(|value| Ok(receipt(&value)?.0)).transpose()
    }

    pub fn add_receipt(&mut self, user: Uid, key: u64, job: JobId, now: Timestamp) {
        self.staged
            .insert(keys::receipt(user, key), Some(keys::of(keys::RECEIPT, &[job.0, (now.seconds() / 60) as u32])));
    }

    pub fn sweep_receipts(&mut self, before: Timestamp) -> Result<(), StoreError> {
        for entry in self.table.0.scan_prefix([keys::RECEIPT]) {
            let (key, head) = entry?;
            if receipt(&self.table.join(&key, &head)?)?.1 < before {
                self.staged.insert(key.to_vec(), None);
            }
        }
        Ok(())
    }

    /// Drops some of the jobs that ended before this time, from the next commit, and says whether more are left.
    pub fn purge_history(&mut self, before: Timestamp) -> Result<bool, StoreError> {
        const AT_ONCE: usize = 2000;
        let mut expired = self.table.0.range(vec![keys::BY_END]..keys::by_end(before, JobId(0), 0)).keys();
        for key in expired.by_ref().take(AT_ONCE) {
            let key = key?;
            let attempt = &keys::numbers(&key)[2..];
            let mut entries = crate::table::Edits::new();
            if let Some(record) = self.table.get(&keys::of(keys::ENDED, attempt))? {
                let job = Job::from_bytes(&record).map_err(damaged)?;
                history::add(&mut entries, &job);
                // A later attempt is found through the same entry.
                let is_last = self.table.get(&keys::of(keys::ENDED, &[job.id.0, job.attempt + 1]))?.is_none();
                entries.retain(|key, _| is_last || key[0] != keys::BY_FAMILY);
            }
            self.staged.extend(entries.into_keys().chain([key.to_vec()]).map(|key| (key, None)));
            for step in self.table.0.scan_prefix(keys::of(keys::STEP, attempt)).keys() {
                self.staged.insert(step?.to_vec(), None);
            }
        }
        Ok(expired.next().is_some())
    }
}
