//! Each term of a dependency moves on when a job that it names starts or ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::{
    Change, Condition, Dependency, History, Job, JobId, JobRef, JobState, Progress, Refusal, Span, Term, Timestamp,
    require,
};
use berth_sched::Demand;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::Cluster;

fn verdict(met: bool) -> Progress {
    if met { Progress::Met } else { Progress::Failed }
}

fn concerns(term: &Term, other: &Job) -> bool {
    term.progress == Progress::Unfulfilled && term.target.as_ref().is_some_and(|target| other.is_named_by(target))
}

impl Cluster {
    /// The records that the reference names and that have ended for good, stored yet or not.
    pub(crate) fn ended(&self, reference: &JobRef, history: &dyn History) -> Result<Vec<Job>, Refusal> {
        let mut ended: BTreeMap<JobId, Job> = history.ended(reference)?.into_iter().map(|job| (job.id, job)).collect();
        for change in &self.effects.changes {
            match change {
                Change::Job(job) if job.state.has_ended() && job.is_named_by(reference) => {
                    ended.insert(job.id, Job::clone(job))
                }
                _ => None,
            };
        }
        Ok(ended.into_values().filter(|job| self.jobs.get(job.id).is_none()).collect())
    }

    /// For each term, the jobs that it names that have already ended.
    pub(crate) fn ended_targets(
        &self,
        dependency: &Dependency,
        history: &dyn History,
    ) -> Result<Vec<Vec<Job>>, Refusal> {
        let look_up = |term: &Term| {
            let Some(target) = &term.target else { return Ok(Vec::new()) };
            let ended = self.ended(target, history)?;
            let exists = !ended.is_empty() || self.jobs.named(target).next().is_some();
            require!(exists, "Job dependency problem: there is no job {target}");
            Ok(ended)
        };
        dependency.terms.iter().map(look_up).collect()
    }

    pub(crate) fn check_for_cycle(&self, job: &Job, dependency: &Dependency) -> Result<(), Refusal> {
        let (mut seen, mut targets) = (FxHashSet::default(), dependency.targets().collect_vec());
        while let Some(target) = targets.pop() {
            for other in self.jobs.named(target).filter(|other| seen.insert(other.id)) {
                require!(other.id != job.id, "Circular job dependency: job {} would wait for itself", job.label());
                targets.extend(other.dependency.targets());
            }
        }
        Ok(())
    }

    /// Stores a pending job whose dependency or name may be new.
    pub(crate) fn settle_dependency(
        &mut self,
        job: Job,
        ended_targets: &[Vec<Job>],
        demand: Option<Arc<Demand>>,
        now: Timestamp,
    ) {
        let mut records = vec![job];
        for (index, ended) in ended_targets.iter().enumerate() {
            for mut record in std::mem::take(&mut records) {
                for other in ended {
                    records.extend(self.take_note(&mut record, index, other));
                }
                records.push(record);
            }
        }
        for mut record in records {
            for index in 0..record.dependency.terms.len() {
                let ended = ended_targets.get(index).into_iter().flatten();
                self.advance(&mut record, index, ended.filter_map(|other| other.started.or(other.ended)).max(), now);
            }
            self.settle(record, demand.clone(), now);
        }
    }

    /// Stores a job that has started or ended, and tells those that wait for it.
    pub(crate) fn announce(&mut self, job: Job, now: Timestamp) {
        let job = Arc::new(job);
        self.put(job.clone());
        self.news.push_back(job);
        // A long chain of jobs that end one another must not become a deep recursion.
        if self.news.len() > 1 {
            return;
        }
        while let Some(job) = self.news.front().cloned() {
            let (ids, ended) = ([job.id, job.family()], job.state.has_ended().then_some(&*job));
            for dependent in ids.into_iter().dedup().flat_map(|id| self.jobs.dependents(id)).collect_vec() {
                self.notify(dependent, ids, ended, now);
            }
            if let Some(gone) = ended {
                self.notify_namesakes(gone, now);
            }
            self.news.pop_front();
        }
    }

    fn notify(&mut self, dependent: JobId, ids: [JobId; 2], ended: Option<&Job>, now: Timestamp) {
        let waits = |job: &&Arc<Job>| job.state == JobState::Pending && job.dependency.progress() != Progress::Met;
        let Some(before) = self.jobs.get(dependent).filter(waits).cloned() else { return };
        let names_it = |term: &Term| {
            term.target.as_ref().is_some_and(|target| ids.contains(&target.id))
                && (ended.is_some() || term.condition == Condition::After)
        };
        let terms = before.dependency.terms.iter().positions(names_it).collect_vec();
        if terms.is_empty() {
            return;
        }
        let mut records = vec![Job::clone(&before)];
        for &index in &terms {
            let parts = records.iter_mut().filter_map(|record| self.take_note(record, index, ended?)).collect_vec();
            records.extend(parts);
        }
        for mut record in records {
            terms.iter().for_each(|&index| self.advance(&mut record, index, Some(now), now));
            if record != *before {
                self.settle(record, None, now);
            }
        }
    }

    /// A job of this user and name is gone, so the next may have become the first.
    pub(crate) fn notify_namesakes(&mut self, gone: &Job, now: Timestamp) {
        let mut firsts = self.jobs.first_namesakes(gone).peekable();
        if firsts.peek().is_none_or(|first| first.family() <= gone.family()) {
            return;
        }
        let waits = |job: &&Arc<Job>| {
            job.state == JobState::Pending && job.dependency.open_terms().any(|term| term.target.is_none())
        };
        for mut job in firsts.filter(waits).map(|job| Job::clone(job)).collect_vec() {
            (0..job.dependency.terms.len()).for_each(|index| self.advance(&mut job, index, None, now));
            self.settle(job, None, now);
        }
    }

    /// Notes in one term how another job ended. For aftercorr, the matching tasks are split off and returned.
    fn take_note(&mut self, job: &mut Job, index: usize, ended: &Job) -> Option<Job> {
        let (term, succeeded) = (&mut job.dependency.terms[index], ended.state == JobState::Completed);
        if !concerns(term, ended) {
            return None;
        }
        let (Condition::AfterCorr, Some(own), Some(theirs)) = (term.condition, &mut job.array, &ended.array) else {
            term.saw_failure |= !succeeded;
            return None;
        };
        let tasks = own.tasks.intersection(&theirs.tasks);
        if tasks.len() == own.tasks.len() {
            term.progress = verdict(succeeded);
        }
        if tasks.is_empty() || term.progress != Progress::Unfulfilled {
            return None;
        }
        let mut part = self.split(job.clone(), tasks);
        part.dependency.terms[index].progress = verdict(succeeded);
        job.array.clone_from(&self.jobs.get(job.id)?.array);
        Some(part)
    }

    /// Decides one term, if the live jobs allow. `last_start` is the latest among its ended targets.
    fn advance(&self, job: &mut Job, index: usize, last_start: Option<Timestamp>, now: Timestamp) {
        let is_first =
            |job: &Job| self.jobs.first_namesakes(job).next().is_none_or(|first| first.family() >= job.family());
        let term = &job.dependency.terms[index];
        let live = || term.target.iter().flat_map(|target| self.jobs.named(target));
        let progress = match term.condition {
            _ if term.progress != Progress::Unfulfilled => return,
            Condition::Singleton if is_first(job) => Progress::Met,
            Condition::After if live().all(|other| other.started.is_some()) => {
                let started = live().filter_map(|other| other.started).chain(last_start).max().unwrap_or(now);
                job.begin = job.begin.max((term.delay > Span::ZERO).then(|| started + term.delay));
                Progress::Met
            }
            Condition::AfterOk | Condition::AfterCorr if term.saw_failure => Progress::Failed,
            Condition::Singleton | Condition::After => return,
            _ if live().next().is_some() => return,
            Condition::AfterNotOk => verdict(term.saw_failure),
            Condition::AfterAny | Condition::AfterOk | Condition::AfterCorr => Progress::Met,
        };
        job.dependency.terms[index].progress = progress;
    }
}
