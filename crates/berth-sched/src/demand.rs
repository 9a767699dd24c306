//! Turns requests into shapes, and refuses those that could never run.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use berth_model::{
    Constraint, MemoryRequest, Refusal, Request, Sharing, Span, Timestamp, Totals, Uid, counted, invalid, limits,
    require, suggestion,
};
use itertools::Itertools;

use crate::capacity::{Capacity, Tenant};
use crate::explain;
use crate::place::{Placement, Placer};
use crate::room::Gist;
use crate::shape::{Layout, Shape, Sizing};
use crate::site::{Node, NodeSet, Site};
use crate::timeline::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u64);

pub struct Demand {
    pub class: ClassId,
    /// One, unless the job is heterogeneous.
    pub(crate) components: Vec<Component>,
}

pub struct Component {
    pub request: Request,
    /// In order of preference, and never empty.
    pub shapes: Vec<Shape>,
    pub minimum: Minimum,
}

/// What a job would get on an idle cluster.
#[derive(Clone, Copy)]
pub struct Minimum {
    pub totals: Totals,
    pub memory: Option<MemoryRequest>,
    pub time_limit: Span,
}

/// Sets of eligible nodes, by the hash of the conditions that they meet.
pub type Eligibility = imbl::HashMap<u64, Arc<NodeSet>>;

pub struct Compiler<'a> {
    pub site: &'a Site,
    pub idle: &'a Capacity,
    pub eligibility: &'a mut Eligibility,
}

/// Why a node can never serve a request, whatever its size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Excluded,
    NotListed,
    Features,
    GpuModel,
    Consumable(usize),
    TmpDisk,
}

/// The conditions of a request that select nodes by what they are.
pub struct Conditions<'a> {
    request: &'a Request,
    constraint: Option<&'a Constraint>,
    excluded: NodeSet,
    /// The nodes of `--nodelist`, if no others can be used.
    only: Option<NodeSet>,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl ClassId {
    pub fn of(user: Uid, requests: &[&Request]) -> Self {
        Self(hash((user, requests)))
    }
}

impl Demand {
    pub fn minimum(&self, component: usize) -> Minimum {
        self.components[component].minimum
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.components.iter().flat_map(|component| &component.shapes)
    }

    /// The job cannot start unless some node has this much free.
    pub(crate) fn floor(&self) -> Gist {
        self.shapes().map(|shape| shape.floor).reduce(Gist::min).unwrap_or_default()
    }

    pub(crate) fn is_unlimited(&self) -> bool {
        self.shapes().any(|shape| shape.shortest == Span::UNLIMITED)
    }

    /// A placement for each component, all starting at this moment.
    pub(crate) fn place(&self, site: &Site, capacity: &Capacity, moment: Moment) -> Option<Vec<Placement<'_>>> {
        self.place_where(site, capacity, moment, |shape| site.partitions[shape.partition].state.starts_jobs())
    }

    fn place_where(
        &self,
        site: &Site,
        capacity: &Capacity,
        moment: Moment,
        usable: impl Fn(&Shape) -> bool,
    ) -> Option<Vec<Placement<'_>>> {
        let place = |index: usize, capacity: &Capacity| {
            let mut shapes = self.components[index].shapes.iter().filter(|shape| usable(shape));
            shapes.find_map(|shape| Placer { site, capacity, shape }.place(moment))
        };
        if self.components.len() == 1 {
            return Some(vec![place(0, capacity)?]);
        }
        // The component with the least choice goes first.
        let choice = |&index: &usize| {
            let Component { shapes, minimum, .. } = &self.components[index];
            (
                shapes[0].eligible.len(),
                std::cmp::Reverse((minimum.totals.gpus, minimum.totals.cpus, minimum.totals.memory)),
            )
        };
        let (mut scratch, mut placed) = (capacity.clone(), Vec::new());
        for index in (0..self.components.len()).sorted_by_key(choice) {
            let placement = place(index, &scratch)?;
            scratch.book(&placement.booking);
            placed.push((index, placement));
        }
        Some(placed.into_iter().sorted_by_key(|(index, _)| *index).map(|(_, placement)| placement).collect())
    }
}

impl<'a> Conditions<'a> {
    pub fn new(site: &Site, request: &'a Request, constraint: Option<&'a Constraint>, layout: &Layout) -> Self {
        let set = |names: &[String]| names.iter().filter_map(|name| site.node_index(name)).collect();
        let only = (request.required_nodes.len() >= *layout.nodes.end() as usize).then(|| set(&request.required_nodes));
        Self { request, constraint, excluded: set(&request.excluded_nodes), only }
    }

    pub fn mismatch(&self, index: usize, node: &Node) -> Option<Mismatch> {
        let (request, spec) = (self.request, &node.spec);
        let model = request.gpu_model.as_deref().filter(|_| request.wants_gpus());
        if self.excluded.contains(index) {
            Some(Mismatch::Excluded)
        } else if self.only.as_ref().is_some_and(|only| !only.contains(index)) {
            Some(Mismatch::NotListed)
        } else if self.constraint.is_some_and(|constraint| !constraint.admits(&spec.features)) {
            Some(Mismatch::Features)
        } else if model.is_some() && spec.hardware.gpus_matching(model).is_empty() {
            Some(Mismatch::GpuModel)
        } else if request.min_tmp_disk.zip(spec.tmp_disk).is_some_and(|(wanted, size)| size < wanted) {
            Some(Mismatch::TmpDisk)
        } else {
            request
                .consumables
                .iter()
                .position(|amount| node.consumable(&amount.name).is_none())
                .map(Mismatch::Consumable)
        }
    }

    fn key(&self, partition: usize) -> u64 {
        let request = self.request;
        let consumables = request.consumables.iter().map(|amount| &amount.name).collect_vec();
        let sets = (&self.excluded.0, self.only.as_ref().map(|only| &only.0));
        hash((
            partition,
            self.constraint,
            sets,
            &request.gpu_model,
            request.wants_gpus(),
            request.min_tmp_disk,
            consumables,
        ))
    }
}

fn check_ranges(request: &Request) -> Result<(), Refusal> {
    let counts = [
        ("nodes", request.min_nodes),
        ("nodes", request.max_nodes),
        ("tasks", request.tasks),
        ("tasks for each node", request.tasks_per_node),
        ("tasks for each GPU", request.tasks_per_gpu),
        ("CPUs for each task", request.cpus_per_task),
        ("CPUs for each GPU", request.cpus_per_gpu),
        ("CPUs for each node", request.min_cpus_per_node),
        ("GPUs", request.gpus),
        ("GPUs for each task", request.gpus_per_task),
    ];
    for (what, count) in counts {
        let count = count.unwrap_or(1);
        require!((1..=limits::COUNT).contains(&count), "{count} {what}: ask for 1 to {}", limits::COUNT);
    }
    require!(
        request.min_nodes.unwrap_or(1) <= request.max_nodes.unwrap_or(u32::MAX),
        "the range of nodes runs backwards"
    );
    let is_time = |span: &Span| (1..=limits::TIME_DAYS * 86_400).contains(&span.seconds()) || span.finite().is_none();
    require!(request.time_limit.iter().chain(&request.time_min).all(is_time), "a time limit is at least 1 second");
    let per_gpu = matches!(request.memory, Some(MemoryRequest::PerGpu(_))) || request.cpus_per_gpu.is_some();
    let has_gpus = request.wants_gpus() || request.tasks_per_gpu.is_some();
    require!(has_gpus || !per_gpu, "--mem-per-gpu and --cpus-per-gpu need GPUs: add --gpus");
    Ok(())
}

impl Compiler<'_> {
    pub fn demand(&mut self, user: Uid, requests: &[&Request]) -> Result<Demand, Refusal> {
        let components = requests.iter().map(|request| self.component(user, request)).try_collect()?;
        let demand = Demand { class: ClassId::of(user, requests), components };
        let fits = || demand.place_where(self.site, self.idle, Moment::Now(Timestamp(0)), |_| true).is_some();
        require!(requests.len() == 1 || fits(), "the job's components do not fit on the cluster at the same time");
        Ok(demand)
    }

    fn component(&mut self, user: Uid, request: &Request) -> Result<Component, Refusal> {
        check_ranges(request)?;
        for name in request.required_nodes.iter().chain(&request.excluded_nodes) {
            self.site.known_node(name)?;
        }
        let constraint: Option<Constraint> = request.constraint.as_deref().map(str::parse).transpose()?;
        let alternatives = constraint.map_or(vec![None], |all| all.alternatives().into_iter().map(Some).collect());
        let (mut shapes, mut minimum, mut causes) = (Vec::new(), None, Vec::new());
        for (name, constraint) in request.partitions.iter().unique().cartesian_product(&alternatives) {
            match self.shape(user, request, self.site.partition_index(name)?, constraint.as_ref()) {
                Ok((shape, totals)) => {
                    minimum.get_or_insert(Minimum {
                        totals,
                        memory: shape.sizing.memory,
                        time_limit: shape.time_limit,
                    });
                    shapes.push(shape);
                }
                Err(refusal) => causes.push(refusal.message),
            }
        }
        let minimum = minimum.ok_or_else(|| invalid!("{}", causes.iter().unique().join("; ")))?;
        Ok(Component { request: request.clone(), shapes, minimum })
    }

    fn shape(
        &mut self,
        user: Uid,
        request: &Request,
        index: usize,
        constraint: Option<&Constraint>,
    ) -> Result<(Shape, Totals), Refusal> {
        let (site, partition) = (self.site, &self.site.partitions[index]);
        let (name, max_time) = (&partition.name, partition.max_time);
        let asked = request.time_limit.or(partition.default_time).unwrap_or(max_time);
        let shortest = request.time_min.unwrap_or(asked);
        require!(shortest <= asked, "--time-min={shortest} is above the time limit of {asked}");
        require!(
            shortest <= max_time,
            "Requested time limit is invalid: partition {name} allows a job {max_time}, and this one asks for {shortest}"
        );

        let mut layout = Layout::new(request)?;
        let (fewest, allowed) = (*layout.nodes.start(), partition.max_nodes.unwrap_or(u32::MAX));
        require!(
            fewest <= allowed,
            "partition {name} allows a job {} (max_nodes), and this one needs {fewest}",
            counted(allowed, "node")
        );
        layout.limit_nodes(allowed.min(site.members[index].len()));
        if let Some(limit) = partition.max_memory_per_job {
            let each = Sizing::new(request, partition, &layout).floor(&layout).memory.max(1);
            layout.limit_nodes((limit.0 / each as u64).try_into().unwrap_or(u32::MAX));
        }
        let most = *layout.nodes.end();

        let conditions = Conditions::new(site, request, constraint, &layout);
        let eligible = self.eligible(index, &conditions);
        let listed = request.required_nodes.iter().filter_map(|name| site.node_index(name)).sorted().dedup();
        let required = if request.required_nodes.len() > most as usize { Vec::new() } else { listed.collect() };
        let sizing = Sizing::new(request, partition, &layout);
        let shape = Shape {
            partition: index,
            eligible,
            required,
            tenant: Tenant { user, sole: request.sharing.max(partition.sharing) == Sharing::ExclusiveUser },
            time_limit: asked.min(max_time),
            shortest,
            licenses: self.licenses(request)?,
            floor: sizing.floor(&layout),
            signature: hash((request, index, constraint)),
            layout,
            sizing,
        };
        let Some(placement) = place_somewhere(Placer { site, capacity: self.idle, shape: &shape }, |_| true) else {
            return Err(explain::refusal(site, &shape, request, &conditions));
        };
        let totals = Totals::of(&placement.allocation(site).nodes);
        if let Some(limit) = partition.max_memory_per_job {
            require!(
                totals.memory <= limit,
                "partition {name} allows a job {limit} of memory in all (max_mem_per_job), and this one needs {}",
                totals.memory
            );
        }
        Ok((shape, totals))
    }

    fn eligible(&mut self, partition: usize, conditions: &Conditions) -> Arc<NodeSet> {
        const MOST_KEPT: usize = 4096;
        if self.eligibility.len() > MOST_KEPT {
            self.eligibility.clear();
        }
        let site = self.site;
        let matching =
            site.members[partition].iter().filter(|&node| conditions.mismatch(node, &site.nodes[node]).is_none());
        self.eligibility.entry(conditions.key(partition)).or_insert_with(|| Arc::new(matching.collect())).clone()
    }

    fn licenses(&self, request: &Request) -> Result<Vec<(usize, i64)>, Refusal> {
        let mut licenses = Vec::new();
        for wanted in &request.licenses {
            let name = &wanted.name;
            let hint = || suggestion(name, self.site.licenses.iter().map(|license| license.name.as_str()));
            let index =
                self.site.license_index(name).ok_or_else(|| invalid!("Invalid license {name:?}: {}", hint()))?;
            let total = self.site.licenses[index].count;
            require!(
                wanted.count <= total,
                "the cluster has {total} of licence {name}, and the job asks for {}",
                wanted.count
            );
            require!(licenses.iter().all(|&(other, _)| other != index), "licence {name} is asked for twice");
            licenses.push((index, wanted.count as i64));
        }
        Ok(licenses)
    }
}

/// Any placement on the usable nodes. It looks at them all only if the first few will not do.
pub fn place_somewhere<'a>(placer: Placer<'a, '_>, usable: impl Fn(usize) -> bool) -> Option<Placement<'a>> {
    let (shape, moment) = (placer.shape, Moment::Now(Timestamp(0)));
    [shape.layout.fewest_nodes(), usize::MAX].into_iter().find_map(|count| {
        let nodes = shape.eligible.iter().filter(|&node| usable(node));
        let offers = nodes.filter_map(|node| placer.offer(node, moment.needed(shape.time_limit)));
        placer.accept(offers.take(count).collect(), moment, shape.time_limit)
    })
}
