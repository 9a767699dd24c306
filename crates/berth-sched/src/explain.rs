//! Puts the scheduler's own tests of each node into words.

use std::collections::BTreeMap;

use berth_model::{
    Constraint, Finding, JobId, Mebibytes, NodeName, Refusal, Request, Span, counted, hostlist, invalid, spell_count,
    suggestion,
};
use itertools::Itertools;

use crate::capacity::{Booking, Capacity};
use crate::demand::{Conditions, Demand, Mismatch};
use crate::pass::Pass;
use crate::place::Placer;
use crate::room::{Need, Resource, Room};
use crate::shape::Shape;
use crate::site::{Counter, Node, Site};
use crate::timeline::Moment;

#[derive(Default)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Jobs ahead whose reservations keep this one off nodes that are free now.
    pub reserved_for: Vec<JobId>,
    /// Nodes that could take the job, or more of it, if it were not for the jobs on them.
    pub busy_nodes: Vec<NodeName>,
}

/// Why a node is of no use to a job now, from the most lasting cause to the least.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Mismatch(Mismatch),
    Unreported,
    TooSmall(Shortage),
    OutOfService,
    Overloaded,
    Busy(Shortage),
    OtherUser,
    Reserved,
    Fits,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shortage {
    Gpus,
    Cpus,
    Memory,
    Consumable(String),
    CpuCap,
}

/// The nodes with one verdict, and the figures of the one that comes nearest.
#[derive(Default)]
struct Group {
    nodes: Vec<usize>,
    nearest: Option<Figures>,
}

#[derive(Clone, Copy, Default)]
struct Figures {
    asked: i64,
    has: i64,
    total: i64,
}

fn shortage(node: &Node, room: &Room, need: &Need) -> Option<(Shortage, Figures)> {
    let resource = room.lacks(need)?;
    let amount = |room: &Room| match resource {
        Resource::Gpus => room.gpus.and(need.room.gpus).len().into(),
        Resource::Cpus => room.cpus.into(),
        Resource::Memory => room.memory.into(),
        Resource::Count(slot) => room.counts[slot],
    };
    let asked = if resource == Resource::Gpus { need.gpus.into() } else { amount(&need.room) };
    let shortage = match resource {
        Resource::Gpus => Shortage::Gpus,
        Resource::Cpus => Shortage::Cpus,
        Resource::Memory => Shortage::Memory,
        Resource::Count(slot) => match &node.counters[slot] {
            Counter::Consumable(name) => Shortage::Consumable(name.clone()),
            Counter::CpuCap(_) => Shortage::CpuCap,
        },
    };
    Some((shortage, Figures { asked, has: amount(room).max(0), total: amount(&node.total) }))
}

struct Survey<'a> {
    site: &'a Site,
    shape: &'a Shape,
    request: &'a Request,
    groups: BTreeMap<Verdict, Group>,
    /// On the nodes that fit.
    units: u64,
    /// Nodes that fit, and would take more of the job if it were not for reservations.
    partly_reserved: Vec<usize>,
}

impl<'a> Survey<'a> {
    /// With no capacity, it asks what could ever fit.
    fn new(
        site: &'a Site,
        shape: &'a Shape,
        request: &'a Request,
        conditions: &Conditions,
        now: Option<(&Capacity, Moment)>,
    ) -> Self {
        let mut survey = Self { site, shape, request, groups: BTreeMap::new(), units: 0, partly_reserved: Vec::new() };
        for index in site.members[shape.partition].iter() {
            let (verdict, figures) = survey.judge(index, conditions, now);
            let group = survey.groups.entry(verdict).or_default();
            group.nodes.push(index);
            group.nearest =
                group.nearest.into_iter().chain([figures]).max_by_key(|figures| figures.has - figures.asked);
        }
        survey
    }

    fn judge(&mut self, index: usize, conditions: &Conditions, now: Option<(&Capacity, Moment)>) -> (Verdict, Figures) {
        let (site, shape, node) = (self.site, self.shape, &self.site.nodes[index]);
        let plain = |verdict| (verdict, Figures::default());
        let need = shape.need(node, shape.layout.fewest_units());
        if !shape.eligible.contains(index) {
            return plain(Verdict::Mismatch(conditions.mismatch(index, node).unwrap_or(Mismatch::Features)));
        } else if node.total.cpus == 0 {
            return plain(Verdict::Unreported);
        } else if let Some((shortage, figures)) = shortage(node, &node.total, &need) {
            return (Verdict::TooSmall(shortage), figures);
        }
        let Some((capacity, moment)) = now else {
            self.units += u64::from(shape.units_in(node, &node.total).unwrap_or(0));
            return plain(Verdict::Fits);
        };
        let used = capacity.node(index);
        if node.spec.max_load.is_some_and(|limit| capacity.present(index).load > limit) {
            plain(Verdict::Overloaded)
        } else if !capacity.is_available(index) {
            plain(Verdict::OutOfService)
        } else if let Some((shortage, figures)) = shortage(node, used.timeline.present(), &need) {
            (Verdict::Busy(shortage), figures)
        } else if !used.welcomes(shape.tenant, moment.needed(Span(1))) {
            plain(Verdict::OtherUser)
        } else if let Some(offer) = (Placer { site, capacity, shape }).offer(index, moment.needed(shape.shortest)) {
            self.units += u64::from(offer.units);
            if shape.units_in(node, used.timeline.present()) > Some(offer.units) {
                self.partly_reserved.push(index);
            }
            plain(Verdict::Fits)
        } else {
            plain(Verdict::Reserved)
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let finding = |(verdict, group): (&Verdict, &Group)| Finding {
            partition: self.site.partitions[self.shape.partition].name.clone(),
            nodes: group.nodes.len() as u32,
            cause: self.cause(verdict, group),
        };
        self.groups.iter().map(finding).collect()
    }

    fn names(&self, nodes: &[usize]) -> String {
        const MOST_NAMED: usize = 60;
        let list = hostlist::fold(nodes.iter().map(|&node| &*self.site.nodes[node].spec.name));
        if list.len() > MOST_NAMED { format!("{list:.MOST_NAMED$}...") } else { list }
    }

    fn cause(&self, verdict: &Verdict, group: &Group) -> String {
        let (request, Figures { asked, has, total }) = (self.request, group.nearest.unwrap_or_default());
        let specs = || self.site.nodes_of(self.shape.partition);
        let model = request.gpu_model.as_deref().unwrap_or_default();
        let bare = |shortage: &Shortage, amount: i64| match shortage {
            Shortage::Memory => Mebibytes(amount as u64).to_string(),
            Shortage::Consumable(_) => spell_count(amount as u64),
            _ => amount.to_string(),
        };
        let needs = |shortage: &Shortage| {
            let amount = match shortage {
                Shortage::Gpus => counted(asked, format!("{model} GPU").trim()),
                Shortage::Cpus | Shortage::CpuCap => counted(asked, "CPU"),
                Shortage::Memory if request.memory.is_none() => {
                    format!("{} of memory by default", bare(shortage, asked))
                }
                Shortage::Memory => format!("{} of memory", bare(shortage, asked)),
                Shortage::Consumable(name) => format!("{} of {name}", bare(shortage, asked)),
            };
            format!("the job needs {amount} on a node")
        };
        let cause = match verdict {
            Verdict::Mismatch(Mismatch::Excluded) => "left out by --exclude".into(),
            Verdict::Mismatch(Mismatch::NotListed) => "not in --nodelist".into(),
            Verdict::Mismatch(Mismatch::Features) => {
                let features = specs().flat_map(|spec| &spec.features).sorted().dedup().take(20).join(", ");
                let features = if features.is_empty() { "none" } else { &features };
                format!(
                    "without the features {} (features here: {features})",
                    request.constraint.as_deref().unwrap_or_default()
                )
            }
            Verdict::Mismatch(Mismatch::GpuModel) => {
                let models = specs().flat_map(|spec| &spec.hardware.gpus).map(|gpu| gpu.model.as_str()).collect_vec();
                let hint =
                    if models.contains(&model) { String::new() } else { format!(" ({})", suggestion(model, models)) };
                format!("without {model} GPUs{hint}")
            }
            Verdict::Mismatch(Mismatch::Consumable(index)) => {
                format!("without any {}", request.consumables[*index].name)
            }
            Verdict::Mismatch(Mismatch::TmpDisk) => "with less temporary disk than --tmp".into(),
            Verdict::Unreported => "whose agent has not yet reported the hardware".into(),
            Verdict::TooSmall(cap @ Shortage::CpuCap) => {
                format!("capped ({}, and max_cpus_per_node allows at most {has})", needs(cap))
            }
            Verdict::TooSmall(Shortage::Gpus) if has == 0 => "without GPUs".into(),
            Verdict::TooSmall(what) => format!("too small ({}, and the largest has {})", needs(what), bare(what, has)),
            Verdict::OutOfService => "down or drained".into(),
            Verdict::Overloaded => "with a load above max_load".into(),
            Verdict::Busy(Shortage::Gpus | Shortage::Cpus) if self.shape.sizing.exclusive => {
                "in use, and the job needs its nodes to itself".into()
            }
            Verdict::Busy(cap @ Shortage::CpuCap) => {
                format!(
                    "at the partition's cap ({}, and max_cpus_per_node leaves at most {has} of {total})",
                    needs(cap)
                )
            }
            Verdict::Busy(what) => format!("busy ({}, and the most free on one is {})", needs(what), bare(what, has)),
            Verdict::OtherUser => "in use by another user, and this job or theirs has --exclusive=user".into(),
            Verdict::Reserved if self.shape.shortest == Span::UNLIMITED => {
                "free now, but wanted by a job ahead, which a job with no time limit may not pass".into()
            }
            Verdict::Reserved => "free now, but reserved for a job ahead before this one would end".into(),
            Verdict::Fits => format!("with room for a part of it (the job needs {})", self.whole_need()),
        };
        format!("{cause}: {}", self.names(&group.nodes))
    }

    fn whole_need(&self) -> String {
        let (shape, layout) = (self.shape, &self.shape.layout);
        let fitting = self.groups.get(&Verdict::Fits).map_or(&[][..], |group| &group.nodes);
        let missing = shape.required.iter().copied().filter(|node| fitting.binary_search(node).is_err()).collect_vec();
        match layout.units {
            _ if !missing.is_empty() => format!("{} from --nodelist", self.names(&missing)),
            _ if fitting.len() < layout.fewest_nodes() => counted(layout.fewest_nodes(), "node"),
            Some(units) => {
                let unit = counted(units, if self.request.gpus.is_some() { "GPU" } else { "task" });
                match self.units < units.into() {
                    true => format!("{unit}, and there is room for {}", self.units),
                    false => format!("{unit} on at most {}", counted(*layout.nodes.end(), "node")),
                }
            }
            None => "more than nodes".into(),
        }
    }
}

/// Why a shape fits nowhere, even on an idle cluster.
pub fn refusal(site: &Site, shape: &Shape, request: &Request, conditions: &Conditions) -> Refusal {
    let name = &site.partitions[shape.partition].name;
    let survey = Survey::new(site, shape, request, conditions, None);
    let outside =
        shape.required.iter().copied().filter(|&node| !site.members[shape.partition].contains(node)).collect_vec();
    let causes = match survey.findings() {
        _ if !outside.is_empty() => format!("it does not include {}", survey.names(&outside)),
        findings if findings.is_empty() => "no node has joined it yet".into(),
        findings => {
            findings.iter().map(|finding| format!("{} {}", counted(finding.nodes, "node"), finding.cause)).join("; ")
        }
    };
    invalid!("Requested node configuration is not available in partition {name}: {causes}")
}

pub fn diagnose(pass: &Pass, demand: &Demand) -> Diagnosis {
    let (site, capacity, moment) = (pass.draft.site, &pass.draft.capacity, Moment::Now(pass.draft.now));
    let mut diagnosis = Diagnosis::default();
    for (request, shape) in
        demand.components.iter().flat_map(|part| part.shapes.iter().map(|shape| (&part.request, shape)))
    {
        let (partition, window) = (&site.partitions[shape.partition], moment.needed(shape.shortest));
        let mut note = |cause| diagnosis.findings.push(Finding { partition: partition.name.clone(), nodes: 0, cause });
        if !partition.state.starts_jobs() {
            note("the partition is down, and starts no jobs".into());
            continue;
        }
        let mut lacks_licenses = false;
        for &(license, asked) in &shape.licenses {
            let (free, all) = (capacity.free_licenses(license, window), &site.licenses[license]);
            if free < asked {
                let free_now = capacity.free_licenses(license, moment.needed(Span(1)));
                let when = if free_now > free { " once jobs ahead have theirs" } else { "" };
                let (name, total, verb) = (&all.name, all.count, if free == 1 { "is" } else { "are" });
                note(format!("the job needs {asked} of licence {name}, and {free} of {total} {verb} free{when}"));
                lacks_licenses = true;
            }
        }
        let constraint: Option<Constraint> = request.constraint.as_deref().and_then(|text| text.parse().ok());
        let conditions = Conditions::new(site, request, constraint.as_ref(), &shape.layout);
        let mut survey = Survey::new(site, shape, request, &conditions, Some((capacity, moment)));
        if lacks_licenses || (Placer { site, capacity, shape }).place(moment).is_some() {
            survey.groups.remove(&Verdict::Fits);
            survey.partly_reserved.clear();
        }
        let reserved = survey.groups.get(&Verdict::Reserved).into_iter().flat_map(|group| &group.nodes);
        let reserved = reserved.merge(&survey.partly_reserved).copied().collect_vec();
        for (job, reservation) in &pass.reservations {
            let bookings = reservation.placements.iter().map(|placement| &placement.booking);
            let is_in_the_way = |booking: &Booking| {
                let wanted = |held: &(usize, i64)| shape.licenses.iter().any(|own| own.0 == held.0);
                lacks_licenses && booking.licenses.iter().any(wanted)
                    || booking.nodes.iter().any(|(node, _)| reserved.binary_search(node).is_ok())
            };
            let mut bookings = bookings.filter(|booking| booking.window.overlaps(window));
            diagnosis.reserved_for.extend(bookings.any(is_in_the_way).then_some(job));
        }
        let is_busy = |verdict: &Verdict| matches!(verdict, Verdict::Busy(_) | Verdict::OtherUser | Verdict::Fits);
        let busy = survey.groups.iter().filter(|(verdict, _)| is_busy(verdict));
        diagnosis
            .busy_nodes
            .extend(busy.flat_map(|(_, group)| &group.nodes).map(|&node| site.nodes[node].spec.name.clone()));
        diagnosis.findings.extend(survey.findings());
    }
    diagnosis.reserved_for = diagnosis.reserved_for.into_iter().unique().collect();
    diagnosis
}
