//! `scontrol update`.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use berth_model::{
    JobAction, JobFilter, JobUpdate, MemoryRequest, NodeCommand, NodeUpdate, PartitionUpdate, Refusal, Span, hostlist,
    invalid, parse_choice, split_list,
};

use super::Scontrol;
use crate::listing::options::{self, abbreviates, choose};
use crate::{clock, spelling};

type Setter<U> = fn(&mut U, &str) -> Result<(), Refusal>;

/// A table with a line `"Key Alias" => effect;` for each key, where the effect may use `?`.
macro_rules! setters {
    ($update:ident, $text:ident; $($key:literal => $effect:expr;)*) => {
        &[$(($key, |$update, $text| {
            $effect;
            Ok(())
        })),*]
    };
}

const JOB_KEYS: &[(&str, Setter<JobUpdate>)] = setters! { job, text;
    "Account" => job.account = Some(text.into());
    "ArrayTaskThrottle" => job.array_throttle = Some(number(text)?);
    "Comment" => job.comment = Some(text.into());
    "CPUsPerTask" => job.queued.cpus_per_task = Some(spelling::count(text)?);
    "Deadline" => job.queued.deadline = Some(clock::parse_future(text)?);
    "Dependency" => job.queued.dependency = Some(text.parse()?);
    "ExcNodeList" => job.queued.excluded_nodes = Some(hostlist::expand(text)?);
    "Features" => job.queued.constraint = Some(text.into());
    "Gres TresPerNode" => job.queued.gres = Some(text.into());
    "JobName Name" => job.name = Some(text.into());
    "MinCPUsNode" => job.queued.min_cpus_per_node = Some(spelling::count(text)?);
    "MinMemoryCPU" => job.queued.memory = Some(MemoryRequest::PerCpu(text.parse()?));
    "MinMemoryNode" => job.queued.memory = Some(MemoryRequest::PerNode(text.parse()?));
    "Nice" => job.queued.nice = Some(number(text)?);
    "NumNodes" => (job.queued.min_nodes, job.queued.max_nodes) = Some(spelling::node_range(text)?).unzip();
    "NumTasks ReqProcs" => job.queued.tasks = Some(spelling::count(text)?);
    "Partition" => job.queued.partitions = Some(list(text));
    "QOS" => job.qos = Some(text.into());
    "ReqNodeList" => job.queued.required_nodes = Some(hostlist::expand(text)?);
    "Requeue" => job.requeue = Some(spelling::yes_or_no(text)?);
    "StartTime EligibleTime" => job.queued.begin = Some(clock::parse_future(text)?);
    "StdErr" => job.queued.error = Some(text.into());
    "StdOut" => job.queued.output = Some(text.into());
    "TasksPerNode" => job.queued.tasks_per_node = Some(spelling::count(text)?);
    "TimeLimit Time" => match text.split_at_checked(1) {
        Some(("+", more)) => job.extra_time = Some(change(more)?),
        Some(("-", less)) => job.extra_time = Some(Span::ZERO - change(less)?),
        _ => job.time_limit = Some(Span::parse_limit(text)?),
    };
    "TimeMin" => job.queued.time_min = Some(text.parse()?);
};

const NODE_KEYS: &[(&str, Setter<NodeUpdate>)] = setters! { node, text;
    "AvailableFeatures ActiveFeatures Features" => node.features = Some(list(text));
    "Reason" => node.reason = Some(text.trim_matches('"').into());
    "State" => node.state = Some(*choose(text, "node state", NODE_STATES)?);
    "Weight" => node.weight = Some(number(text)?);
};

const NODE_STATES: &[(&str, NodeCommand)] =
    &[("DRAIN", NodeCommand::Drain), ("DOWN", NodeCommand::Down), ("RESUME IDLE UNDRAIN", NodeCommand::Resume)];

const PARTITION_KEYS: &[(&str, Setter<PartitionUpdate>)] = setters! { partition, text;
    "Default" => partition.default = Some(spelling::yes_or_no(text)?);
    "DefaultTime" => partition.default_time = Some(Span::parse_limit(text)?);
    "MaxNodes" => partition.max_nodes = Some(spelling::count(text)?);
    "MaxTime" => partition.max_time = Some(Span::parse_limit(text)?);
    "Nodes" => partition.nodes = Some(hostlist::expand(text)?);
    "State" => partition.state = Some(parse_choice(text)?);
};

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| invalid!("{text:?} is not a whole number in range"))
}

fn list(text: &str) -> Vec<String> {
    split_list(text).map(String::from).collect()
}

fn change(text: &str) -> Result<Span, Refusal> {
    text.parse::<Span>()?.finite().ok_or_else(|| invalid!("a time limit cannot be changed by {text:?}"))
}

/// `KEY=VALUE` words. The first may be `KEY VALUE`, and `TimeLimit+=5` is `TimeLimit=+5`.
fn settings(mut words: &[String]) -> anyhow::Result<Vec<(&str, String)>> {
    let mut settings = Vec::new();
    if let [key, value, rest @ ..] = words
        && !key.contains('=')
    {
        // `update job JobId=7` names the kind of record twice.
        settings.extend((!value.contains('=')).then(|| (key.as_str(), value.clone())));
        words = if value.contains('=') { &words[1..] } else { rest };
    }
    for word in words {
        let (signed, value) = word.split_once('=').with_context(|| format!("{word:?} is not KEY=VALUE"))?;
        let key = signed.trim_end_matches(['+', '-']);
        ensure!(key == signed || abbreviates(key, "TimeLimit"), "berth implements += and -= only for TimeLimit");
        settings.push((key, format!("{}{value}", &signed[key.len()..])));
    }
    Ok(settings)
}

fn apply<U>(mut update: U, keys: &[(&str, Setter<U>)], settings: &[(&str, String)]) -> anyhow::Result<U> {
    ensure!(!settings.is_empty(), "say what to change, as KEY=VALUE");
    for (key, value) in settings {
        choose(key, "setting", keys)?(&mut update, value).map_err(|refusal| invalid!("{key}: {refusal}"))?;
    }
    Ok(update)
}

impl Scontrol {
    pub(super) async fn update(&self, words: &[String]) -> anyhow::Result<ExitCode> {
        let mut settings = settings(words)?;
        let mut take = |name| {
            let position = settings.iter().position(|(key, _)| key.len() >= 3 && abbreviates(key, name))?;
            Some(settings.remove(position).1)
        };
        if let Some(ids) = take("JobId") {
            let filter = JobFilter { jobs: options::job_refs([&ids])?, ..JobFilter::default() };
            let update = apply(JobUpdate::default(), JOB_KEYS, &settings)?;
            return self.act(&filter, &JobAction::Update(Box::new(update))).await;
        } else if let Some(names) = take("NodeName") {
            let update =
                apply(NodeUpdate { nodes: options::hosts([&names])?, ..NodeUpdate::default() }, NODE_KEYS, &settings)?;
            self.target.connect().await?.update_nodes(&update).await?;
        } else if let Some(name) = take("PartitionName") {
            let update = apply(PartitionUpdate { name, ..PartitionUpdate::default() }, PARTITION_KEYS, &settings)?;
            self.target.connect().await?.update_partition(&update).await?;
        } else {
            bail!("say what to update, with JobId=, NodeName= or PartitionName=");
        }
        Ok(ExitCode::SUCCESS)
    }
}
