//! Spreads a step's tasks over its job's nodes.

use berth_model::{
    Constraint, GpuSet, Job, Mebibytes, MemoryRequest, NodeShare, NodeSpec, Refusal, Request, StepPart, StepRequest,
    counted, invalid, limits, require,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// What a step could have of one of the job's nodes.
struct Slot<'a> {
    share: &'a NodeShare,
    gpus: GpuSet,
    /// The most tasks.
    room: u32,
    tasks: u32,
}

/// `None` if other steps are in the way, and a refusal if the job could never hold the step.
pub fn lay_out(job: &Job, wish: &StepRequest) -> Result<Option<Vec<StepPart>>, Refusal> {
    let request = &wish.request;
    let counts = [request.tasks, request.min_nodes, request.max_nodes, request.tasks_per_node, request.cpus_per_task];
    let counts = counts.into_iter().chain([request.gpus_per_task, request.tasks_per_gpu, wish.plane]).flatten();
    require!(
        counts.into_iter().all(|count| (1..=limits::COUNT).contains(&count)),
        "a count must be from 1 to {}",
        limits::COUNT
    );
    for name in &request.required_nodes {
        let held = job.shares().iter().any(|share| *share.node == **name);
        require!(
            held,
            "Requested node configuration is not available: {name} is not among the job's nodes, {}",
            job.node_list()
        );
    }

    let mut held: FxHashMap<&str, (u32, GpuSet)> = FxHashMap::default();
    for step in job.steps.iter().filter(|step| !wish.overlap && Some(step.id) != wish.parent) {
        for part in step.open_parts() {
            let (cpus, gpus) = held.entry(&part.node).or_default();
            *cpus += if step.holds_cpus { part.cpus } else { 0 };
            *gpus = gpus.or(if step.holds_gpus { part.gpus } else { GpuSet::default() });
        }
    }
    match attempt(job, wish, &held) {
        Ok(parts) => Ok(Some(parts)),
        Err(_) => attempt(job, wish, &FxHashMap::default()).map(|_| None),
    }
}

/// A step gets nothing beyond what its job has.
pub fn check_node(job: &Job, request: &Request, part: &StepPart, node: &NodeSpec) -> Result<(), Refusal> {
    let (name, hardware) = (&node.name, &node.hardware);
    let memory = job.shares().iter().find(|share| share.node == *name).map_or(0, |share| share.memory.0);
    let tasks_cpus = part.ranks.len() as u64 * u64::from(request.cpus_per_task.unwrap_or(1));
    let asked = request.memory.map_or(0, |asked| match asked {
        MemoryRequest::PerNode(size) => size.0,
        MemoryRequest::PerCpu(size) => size.0.saturating_mul(tasks_cpus),
        MemoryRequest::PerGpu(size) => size.0.saturating_mul(part.gpus.len().into()),
    });
    require!(asked <= memory, "Memory specification can not be satisfied: the job has {} on {name}", Mebibytes(memory));
    let model = request.gpu_model.as_deref();
    let other_gpus = part.gpus.without(hardware.gpus_matching(model));
    require!(
        model.is_none() || other_gpus.is_empty(),
        "the job's GPUs on {name} are not all of type {}",
        model.unwrap_or_default()
    );
    for wanted in &request.consumables {
        let held =
            job.spec.request.consumables.iter().any(|held| held.name == wanted.name && held.count >= wanted.count);
        require!(held, "the job does not have {wanted}");
    }
    let constraint = request.constraint.as_deref().map(str::parse::<Constraint>).transpose()?;
    require!(
        constraint.is_none_or(|constraint| constraint.admits(&node.features)),
        "{name} lacks the features: choose nodes with --nodelist"
    );
    Ok(())
}

fn attempt(job: &Job, wish: &StepRequest, held: &FxHashMap<&str, (u32, GpuSet)>) -> Result<Vec<StepPart>, Refusal> {
    let request = &wish.request;
    let listed = |list: &[String], share: &NodeShare| list.iter().any(|name| **name == *share.node);
    let mut shares = job
        .shares()
        .iter()
        .skip(wish.relative as usize)
        .filter(|share| !listed(&request.excluded_nodes, share))
        .collect_vec();
    let named = request.required_nodes.len() as u32;
    if named > 0 && request.min_nodes.is_none_or(|nodes| nodes <= named) {
        shares.retain(|share| listed(&request.required_nodes, share));
    }
    shares.sort_by_key(|share| !listed(&request.required_nodes, share));

    let all = shares.len() as u32;
    let by_gpus = request.tasks_per_gpu.map(|each| each.saturating_mul(request.gpus.unwrap_or(job.totals().gpus)));
    let on_every_node = request.max_nodes.unwrap_or(all).min(all).max(request.min_nodes.unwrap_or(1));
    let tasks = request.tasks.or(by_gpus).unwrap_or(on_every_node.saturating_mul(request.tasks_per_node.unwrap_or(1)));
    require!((1..=limits::COUNT).contains(&tasks), "a step has 1 to {} tasks", limits::COUNT);
    let filled = request.tasks_per_node.filter(|_| request.min_nodes.is_none()).map(|each| tasks.div_ceil(each));
    let most = filled.unwrap_or(on_every_node).min(tasks).min(request.gpus.unwrap_or(u32::MAX));
    let fewest = request.min_nodes.unwrap_or(named).clamp(1, most.max(1));
    require!(fewest <= all, "the step needs {}, and job {} has {all} for it", counted(fewest, "node"), job.id);

    let slots = shares.into_iter().map(|share| slot(share, wish, held.get(&*share.node).copied().unwrap_or_default()));
    let mut slots = slots.filter(|slot| slot.room > 0).collect_vec();
    if slots.iter().take(most as usize).map(|slot| u64::from(slot.room)).sum::<u64>() < tasks.into() {
        slots.sort_by_key(|slot| (!listed(&request.required_nodes, slot.share), std::cmp::Reverse(slot.room)));
    }
    slots.truncate(most as usize);
    let too_large = || {
        let (totals, cpus) = (job.totals(), counted(request.cpus_per_task.unwrap_or(1), "CPU"));
        let gpus = if request.wants_gpus() { " and the GPUs that they ask for" } else { "" };
        let has = format!(
            "{} and {} on {}",
            counted(totals.cpus, "CPU"),
            counted(totals.gpus, "GPU"),
            counted(totals.nodes, "node")
        );
        invalid!(
            "More processors requested than permitted: {} of {cpus}{gpus} do not fit in job {}, which has {has}",
            counted(tasks, "task"),
            job.id
        )
    };
    if slots.len() < fewest as usize || !deal_tasks(job, &mut slots, tasks) {
        return Err(too_large());
    }
    let mut parts = slots.iter().map(|slot| part(slot, wish)).collect_vec();
    if let Some(gpus) = request.gpus.filter(|_| request.gpus_per_node.or(request.gpus_per_task).is_none()) {
        let mut spare = gpus.saturating_sub(parts.len() as u32);
        for (part, slot) in parts.iter_mut().zip(&slots) {
            part.gpus = slot.gpus.lowest(1 + spare);
            spare -= part.gpus.len() - 1;
        }
        if spare > 0 {
            return Err(too_large());
        }
    }
    number_ranks(&mut parts, &slots, wish.plane.unwrap_or(u32::MAX));
    Ok(parts)
}

fn slot<'a>(share: &'a NodeShare, wish: &StepRequest, (held_cpus, held_gpus): (u32, GpuSet)) -> Slot<'a> {
    let request = &wish.request;
    let gpus = share.gpus.without(held_gpus);
    let cpus = if wish.exact || held_cpus == 0 { share.cpus.saturating_sub(held_cpus) } else { 0 };
    let by_cpus = cpus / request.cpus_per_task.unwrap_or(1);
    let by_gpus = match request.gpus_per_node.or(request.gpus.map(|_| 1)) {
        Some(least) if gpus.len() < least => 0,
        _ => request.gpus_per_task.map_or(u32::MAX, |each| request.gpus_per_node.unwrap_or(gpus.len()) / each),
    };
    let by_cpus = if request.overcommit && by_cpus > 0 { u32::MAX } else { by_cpus };
    Slot { share, gpus, room: by_cpus.min(by_gpus).min(request.tasks_per_node.unwrap_or(u32::MAX)), tasks: 0 }
}

/// As the job's own tasks lie, if the step is the whole job. Otherwise as evenly as there is room.
fn deal_tasks(job: &Job, slots: &mut [Slot], mut tasks: u32) -> bool {
    if slots.len() == job.shares().len()
        && tasks == job.totals().tasks
        && slots.iter().all(|slot| slot.share.tasks <= slot.room)
    {
        slots.iter_mut().for_each(|slot| slot.tasks = slot.share.tasks);
        return true;
    }
    while tasks > 0 {
        let open = slots.iter().filter(|slot| slot.tasks < slot.room).count() as u32;
        let Some(round) = tasks.checked_div(open) else { return false };
        for slot in slots.iter_mut() {
            let more = round.max(1).min(slot.room - slot.tasks).min(tasks);
            (slot.tasks, tasks) = (slot.tasks + more, tasks - more);
        }
    }
    true
}

fn part(slot: &Slot, wish: &StepRequest) -> StepPart {
    let (request, share) = (&wish.request, slot.share);
    let gpus = request.gpus_per_node.or(request.gpus_per_task.map(|each| each * slot.tasks));
    let cpus = if request.overcommit { 1 } else { slot.tasks }.saturating_mul(request.cpus_per_task.unwrap_or(1));
    StepPart {
        node: share.node.clone(),
        cpus: if wish.exact { cpus } else { share.cpus },
        gpus: gpus.map_or(share.gpus, |count| slot.gpus.lowest(count)),
        ..StepPart::default()
    }
}

fn number_ranks(parts: &mut [StepPart], slots: &[Slot], plane: u32) {
    let (mut next, all) = (0, slots.iter().map(|slot| slot.tasks).sum());
    while next < all {
        for (part, slot) in parts.iter_mut().zip(slots) {
            let count = plane.min(slot.tasks - part.ranks.len() as u32);
            part.ranks.extend(next..next + count);
            next += count;
        }
    }
}
