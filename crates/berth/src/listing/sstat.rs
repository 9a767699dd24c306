use std::process::ExitCode;

use berth_model::{JobFilter, JobQuery, StepId};

use super::job_fields::Kind;
use super::jobs::{JobRow, Listing};
use super::options::{self, Output, Run};
use super::report::{self, Report, ReportOptions};
use crate::connection;

/// Show what running steps have used so far
#[derive(clap::Parser)]
#[command(after_help = "A job's id stands for its first running step, or for its batch script if it has no other.")]
pub struct Sstat {
    /// The jobs or steps, such as 42,43.batch,44.0
    #[arg(short, long, value_name = "IDS", required_unless_present_any = ["helpformat", "ids"])]
    jobs: Vec<String>,
    /// The same as --jobs
    ids: Vec<String>,
    /// Show every running step of each job
    #[arg(short, long)]
    allsteps: bool,
    #[command(flatten)]
    report: ReportOptions,
}

impl Run for Sstat {
    const LACKING: &str = "-i/--pidformat -v/--verbose";

    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.report.helpformat {
            report::print_choices(out)?;
            return Ok(ExitCode::SUCCESS);
        }
        let report = Report::new("sstat", &self.report, None, "JobID,MaxRSS,AveCPU,TotalCPU,NTasks,Elapsed")?;
        let filter = JobFilter { jobs: options::job_refs(self.jobs.iter().chain(&self.ids))?, ..JobFilter::default() };
        let query = JobQuery { filter, with_usage: true, ..JobQuery::default() };
        let with_name = report.fields().any(|field| field.kind == Kind::Cluster);
        let (_, jobs) = Listing::load(&mut connection::connect().await?, &query, with_name).await?;
        let rows: Vec<JobRow> = jobs.iter().flat_map(|job| self.steps(job)).collect();

        let mut status = ExitCode::SUCCESS;
        for reference in &query.filter.jobs {
            let step_fits = |row: &JobRow| reference.step.is_none_or(|id| row.step().is_some_and(|step| step.id == id));
            if !rows.iter().any(|row| row.job().is_named_by(reference) && step_fits(row)) {
                eprintln!("sstat: error: no steps running for job {reference}: sacct shows those that have ended");
                status = ExitCode::FAILURE;
            }
        }
        report.print(out, rows)?;
        Ok(status)
    }
}

impl Sstat {
    fn steps(&self, job: &JobRow) -> Vec<JobRow> {
        let steps = job.steps();
        if self.allsteps || job.has_named_step() {
            return steps;
        }
        // The batch script's id is above every other.
        steps.into_iter().min_by_key(|row| row.step().map_or(StepId::BATCH, |step| step.id)).into_iter().collect()
    }
}
