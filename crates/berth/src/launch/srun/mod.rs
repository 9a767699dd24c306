//! srun. The controller only places the step; its supervisors connect here for everything else.

mod callback;
mod input;
mod output;
mod session;

use anyhow::{Context, bail, ensure};
use berth_model::{
    Exit, JobFilter, JobId, JobQuery, JobState, Refusal, RefusalKind, Request, Sharing, Span, Step, StepProgram,
    StepRequest, Streams, file_pattern, variables,
};
use berth_proto::Client;
use callback::Callback;
use input::Input;
use nix::sys::signal::Signal;
use output::Output;

use super::Launcher::Srun;
use super::allocation::{Allocation, RETRY};
use super::child::Signals;
use super::options::{CommandLine, Options};
use super::{context, submission};
use crate::connection;

const FORWARDED: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGWINCH];

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn own_job() -> Option<JobId> {
    variable("SLURM_JOB_ID").or(variable("SLURM_JOBID")).map(JobId)
}

/// The job's variables shape a step only as far as the command line leaves that open.
fn applies(line: &CommandLine, name: &str) -> bool {
    let is_given = |option: &str, variable| {
        line.value(option).is_some_and(|value| Some(value) != std::env::var_os(variable).as_deref())
    };
    let elsewhere = is_given("jobid", "SLURM_JOB_ID") || line.value("het-group").is_some_and(|group| group != "0");
    match name {
        _ if !variables::describes_a_job(name.as_ref()) || own_job().is_none() => true,
        "SLURM_JOB_ID" | "SLURM_JOBID" => true,
        _ if elsewhere => false,
        "SLURM_NTASKS" => {
            !is_given("nodes", "SLURM_NNODES")
                && !["nodelist", "ntasks-per-node", "relative"].iter().any(|option| line.has(option))
        }
        "SLURM_NTASKS_PER_NODE" => !line.has("ntasks"),
        "SLURM_GPUS_PER_TASK" | "SLURM_NTASKS_PER_GPU" => {
            !["gres", "gpus", "gpus-per-node"].iter().any(|option| line.has(option))
        }
        _ => name == "SLURM_CPUS_PER_TASK",
    }
}

pub async fn run(line: CommandLine) -> anyhow::Result<u8> {
    let several = line.components.len() > 1 || line.operands.iter().any(|word| word == ":") && line.has("het-group");
    ensure!(!several, "berth does not implement one step over several components: run an srun --het-group=N for each");
    let mut options = line.options(Srun, &[], |name| applies(&line, name))?.remove(0);
    let name = line
        .operands
        .first()
        .map(submission::base_name)
        .or(options.test_only.then(String::new))
        .context("no command to run")?;
    if options.step.terminal && !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        Srun.say("warning: standard input is not a terminal, so --pty is ignored");
        options.step.terminal = false;
    }
    let mut signals = Signals::new(&Signals::ENDING)?;
    let name = if options.spec.name.is_empty() { name } else { options.spec.name.clone() };

    if let Some(job) = options.step.job.filter(|_| !options.test_only) {
        let step = &mut options.step;
        step.exact |=
            options.spec.request.cpus_per_task.is_some() || options.spec.request.sharing == Sharing::Exclusive;
        let job = component(job, step.component).await?;
        let names_gpus = line.value("gres").is_some_and(|list| list.to_string_lossy().contains("gpu"));
        if (names_gpus || ["gpus", "gpus-per-node", "gpus-per-task"].iter().any(|option| line.has(option)))
            && !options.spec.request.wants_gpus()
        {
            options.spec.request.gpus_per_node = Some(0);
        }
        return Ok(run_step(None, job, name, &line, &options, &mut signals).await?.status());
    }
    let mut client = connection::connect().await?;
    let request = submission::request(std::slice::from_ref(&options), &name, &line.operands)?;
    let Some(receipt) =
        submission::submit(Srun, &mut client, &options, &request).await.context("Unable to allocate resources")?
    else {
        return Ok(0);
    };
    let allocation = Allocation::hold(Srun, client.clone(), receipt.job, &options, &mut signals).await?;
    // The step is the whole job.
    let (totals, asked) = (allocation.components()[0].totals(), options.spec.request);
    options.spec.request = Request {
        tasks: Some(totals.tasks),
        min_nodes: Some(totals.nodes),
        cpus_per_task: asked.cpus_per_task,
        gpus_per_task: asked.gpus_per_task,
        tasks_per_gpu: asked.tasks_per_gpu,
        gpu_model: asked.gpu_model,
        overcommit: asked.overcommit,
        ..Request::default()
    };
    let exit = run_step(Some(client), receipt.job, name, &line, &options, &mut signals).await;
    allocation.release(*exit.as_ref().unwrap_or(&Exit { code: 1, signal: 0 })).await;
    Ok(exit?.status())
}

async fn component(job: JobId, index: u32) -> anyhow::Result<JobId> {
    if index == 0 {
        return Ok(job);
    }
    let filter = JobFilter::of(berth_model::JobRef { component: Some(index), ..job.into() });
    let found = connection::connect().await?.jobs(&JobQuery { filter, ..JobQuery::default() }).await?;
    Ok(found.first().with_context(|| format!("job {job} has no component {index}: check --het-group"))?.job.id)
}

async fn run_step(
    client: Option<Client>,
    job: JobId,
    name: String,
    line: &CommandLine,
    options: &Options,
    signals: &mut Signals,
) -> anyhow::Result<Exit> {
    let (request, wishes) = (options.spec.request.clone(), &options.step);
    let (input, input_file) = Input::open(&options.spec.streams, wishes.terminal);
    let Streams { output, error, append, .. } = options.spec.streams.clone();
    let [output, error] = [output.clone(), error.or(output)].map(|file| file.filter(|file| file.as_os_str() != "all"));
    // A file that all tasks share is written here, and so is any that needs labels.
    let on_nodes = |file: &Option<std::path::PathBuf>| {
        file.clone().filter(|file| file_pattern::varies_by_task(file) && !wishes.label)
    };
    let mut program = StepProgram {
        context: context::capture(options, line.operands.clone()),
        work_dir: submission::work_dir(options)?,
        streams: Streams { input: input_file, output: on_nodes(&output), error: on_nodes(&error), append },
        callback: String::new(),
        origin: None,
        terminal: wishes.terminal,
        gpus_per_task: request.gpus_per_task.filter(|_| !wishes.unbound_gpus),
        request: Request {
            gpus_per_node: None,
            tasks_per_gpu: request.tasks_per_gpu.filter(|_| !wishes.unbound_gpus),
            ..request.clone()
        },
    };
    // As in Slurm, the tasks see the step's own name, or the one that the script has put in its place.
    let inherited = std::env::var("SLURM_JOB_NAME").ok().filter(|_| own_job() == Some(job));
    let shown_name = line.has("job-name").then(|| name.clone()).or(inherited);
    program.context.environment.extend(shown_name.map(|name| format!("SLURM_JOB_NAME={name}").into()));
    let parent = variable("SLURM_STEP_ID").filter(|_| own_job() == Some(job));
    let wish = StepRequest {
        job,
        name,
        request,
        exact: wishes.exact,
        overlap: wishes.overlap,
        parent,
        plane: wishes.plane,
        relative: wishes.relative,
    };

    let prepare = async {
        let (mut client, step, callback) = create(client, &wish, &mut program, options).await?;
        let here = |file: Option<_>, there: &Option<_>| file.filter(|_| there.is_none());
        let files = [here(output, &program.streams.output), here(error, &program.streams.error)];
        let record = match files.iter().any(Option::is_some) {
            true => Some(
                client
                    .jobs(&JobQuery { filter: JobFilter::of(job), ..JobQuery::default() })
                    .await?
                    .into_iter()
                    .find(|view| view.job.id == job),
            ),
            false => None,
        };
        let record = record.map(|view| view.map(|view| view.job).ok_or(Refusal::unknown_job(job))).transpose()?;
        let output = Output::open(files, record.as_deref(), &step, options)?;
        let parts = tokio::select! {
            parts = callback.accept(&step) => parts?,
            () = until_ended(&mut client, job, &step) => bail!("step {job}.{} ended before its tasks could start: see berth why {job}", step.id),
        };
        Ok((step, parts, output))
    };
    let (step, parts, output) = tokio::select! {
        prepared = prepare => prepared?,
        signal = signals.next() => return Ok(Exit { code: 0, signal: signal as u32 }),
    };
    if options.verbose {
        Srun.say(format!("launching step {job}.{} with {} tasks on {}", step.id, step.tasks(), step.node_list()));
    }
    session::run(&step, parts, input, output, wishes, [signals, &mut Signals::new(&FORWARDED)?]).await
}

/// Waits for the job to have room, and for the controller if it is away.
async fn create(
    mut client: Option<Client>,
    wish: &StepRequest,
    program: &mut StepProgram,
    options: &Options,
) -> anyhow::Result<(Client, Step, Callback)> {
    // Outside a job, a controller that is not there is a mistake rather than an outage.
    let (outlasts, mut warned) = (client.is_some() || own_job().is_some(), false);
    loop {
        let callback = Callback::open(program).await?;
        let attempt = async {
            let client = match &mut client {
                Some(client) => client,
                none => none.insert(connection::connect().await?),
            };
            Ok::<_, Refusal>((client.start_step(wish, program).await?, client.clone()))
        };
        let lose_patience = async {
            tokio::time::sleep(options.immediate.unwrap_or(Span::from_seconds(1)).duration().max(RETRY)).await;
            if options.immediate.is_none() {
                if !options.quiet {
                    Srun.say(format!(
                        "Job {} step creation temporarily disabled, retrying (Requested nodes are busy)",
                        wish.job
                    ));
                }
                std::future::pending().await
            }
        };
        let attempt = tokio::select! {
            attempt = attempt => attempt,
            () = lose_patience => Err(berth_model::invalid!("Requested nodes are busy")),
        };
        match attempt {
            Ok((step, client)) => return Ok((client, step, callback)),
            Err(refusal) if refusal.kind == RefusalKind::Unreachable && outlasts => {
                if !std::mem::replace(&mut warned, true) {
                    Srun.say("waiting for the controller to come back");
                }
                tokio::time::sleep(RETRY).await;
            }
            Err(refusal) => return Err(refusal).context(format!("Unable to create step for job {}", wish.job)),
        }
    }
}

/// For a step whose supervisor never calls.
async fn until_ended(client: &mut Client, job: JobId, step: &Step) {
    let query = JobQuery { filter: JobFilter::of(job), ..JobQuery::default() };
    let is_whole = |running: &Step| running.id == step.id && running.state == JobState::Running;
    loop {
        tokio::time::sleep(5 * RETRY).await;
        if client.jobs(&query).await.is_ok_and(|views| !views.iter().any(|view| view.job.steps.iter().any(is_whole))) {
            return;
        }
    }
}
