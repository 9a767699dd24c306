use berth_model::{BatchFiles, Change, History, Job, JobId, JobState, Timestamp};
use berth_store::{Store, StoreError, blob_id};

const NOW: Timestamp = Timestamp(1_000_000);

fn job(id: u32, state: JobState, cause_bytes: usize) -> Job {
    Job {
        id: JobId(id),
        state,
        ended: state.has_ended().then_some(NOW),
        cause: "x".repeat(cause_bytes),
        ..Job::default()
    }
}

fn changes(jobs: &[&Job]) -> Vec<Change> {
    jobs.iter().map(|&job| Change::Job(job.clone().into())).collect()
}

#[test]
fn long_records_come_back_whole_and_stay_out_of_the_files_that_sled_does_not_sync() {
    let dir = tempfile::tempdir().unwrap();
    let (mut store, _) = Store::open(dir.path(), NOW).unwrap();
    let long: Vec<Job> = (1..40).map(|id| job(id, JobState::Pending, 100_000)).collect();
    store.commit(&changes(&long.iter().collect::<Vec<_>>()), NOW).unwrap();
    let (shrunk, ended) = (job(1, JobState::Running, 5), job(2, JobState::Failed, 9000));
    store.commit(&changes(&[&shrunk, &ended]), NOW).unwrap();
    assert_eq!(std::fs::read_dir(dir.path().join("blobs")).unwrap().count(), 0);
    drop(store);

    let (store, stored) = reopen(dir.path()).unwrap();
    assert!(stored.jobs.iter().eq([&shrunk].into_iter().chain(&long[2..])));
    assert_eq!(store.reader().ended(&JobId(2).into()).unwrap(), [ended]);
    assert!(store.reader().ended_since(NOW, &[]).unwrap().into_iter().eq([JobId(2)]));
    assert!(store.reader().ended_since(Timestamp(NOW.0 + 1), &[]).unwrap().is_empty());
}

/// sled's threads let go of its lock a moment after it is dropped.
fn reopen(dir: &std::path::Path) -> Result<(Store, berth_model::Stored), StoreError> {
    std::fs::File::open(dir.join("db"))?.lock()?;
    Store::open(dir, NOW)
}

#[test]
fn a_blob_is_swept_only_when_it_is_old_and_no_live_job_has_it() {
    let dir = tempfile::tempdir().unwrap();
    let (mut store, _) = Store::open(dir.path(), NOW).unwrap();
    let [live, recent, old] = [("live", Timestamp(0)), ("recent", NOW), ("old", Timestamp(0))].map(|(text, used)| {
        store.add_blob(blob_id(text.as_bytes()), text.into(), used);
        blob_id(text.as_bytes())
    });
    store.commit(&[], NOW).unwrap();
    store.sweep_blobs([BatchFiles { script: live, context: live }].into_iter(), NOW);
    store.commit(&[], NOW).unwrap();
    assert_eq!([live, recent, old].map(|id| store.reader().blob(id).unwrap().is_some()), [true, true, false]);
}

#[test]
fn a_store_of_a_later_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let database = sled::open(dir.path()).unwrap();
    database.insert("mformat", &[0, 0, 0, 0, 0, 0, 0, 99]).unwrap();
    database.flush().unwrap();
    drop(database);
    assert!(matches!(reopen(dir.path()), Err(StoreError::Format(99))));
}
