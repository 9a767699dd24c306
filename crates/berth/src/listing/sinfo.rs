use std::collections::HashMap;
use std::process::ExitCode;
use std::rc::Rc;

use berth_model::{NodeView, Refusal};
use itertools::Itertools;

use super::columns::{self, Columns};
use super::field::{Field, Order};
use super::json::{self, Shape};
use super::node_fields::{Kind, PARTITION_JSON};
use super::nodes::{Inventory, NodeRow, NodeState, in_service};
use super::options::{self, Output, Run, TableOptions};
use super::value::{Dialect, Style};

/// Show the partitions and their nodes
#[derive(clap::Parser)]
#[command(after_help = "Nodes that are alike in the columns shown share a line. Variables stand in for options: \
    SINFO_FORMAT (-o), SINFO_FORMAT2 (-O), SINFO_PARTITION and SINFO_SORT.")]
pub struct Sinfo {
    /// Only these partitions
    #[arg(short, long, alias = "partitions", value_name = "NAMES")]
    partition: Option<String>,
    /// Only these nodes
    #[arg(short, long)]
    nodes: Option<String>,
    /// Only nodes in one of these states, such as idle,mix. With & in place of commas, in all of them
    #[arg(short = 't', long)]
    states: Option<String>,
    /// Only nodes that do not respond
    #[arg(short, long)]
    dead: bool,
    /// Only nodes that respond
    #[arg(short, long)]
    responding: bool,
    /// One line for each node in each of its partitions
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// One line for each partition
    #[arg(short, long)]
    summarize: bool,
    /// Show why nodes are down or drained
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// Give nodes with different CPUs or memory their own lines, in place of "8+"
    #[arg(short, long)]
    exact: bool,
    #[command(flatten)]
    table: TableOptions,
}

const JSON: &str = "cluster=Cluster node.state[]=State nodes.allocated=NodesAllocated nodes.idle=NodesIdle \
    nodes.other=NodesOther nodes.total=Nodes nodes.nodes[]=NodeNames cpus.allocated=CPUsAllocated cpus.idle=CPUsIdle \
    cpus.other=CPUsOther cpus.total=CPUsTotal cpus.minimum=CPUs cpus.maximum=CPUs sockets.minimum=Sockets \
    sockets.maximum=Sockets cores.minimum=Cores cores.maximum=Cores threads.minimum=Threads threads.maximum=Threads \
    disk.minimum=Disk disk.maximum=Disk memory.minimum=Memory memory.maximum=Memory memory.allocated=AllocMem \
    weight.minimum=Weight weight.maximum=Weight features.total=Features features.active=features_act gres.total=Gres \
    gres.used=GresUsed reason.description=Reason reason.time=TimeStamp reason.user=User";

type Test = fn(&NodeView) -> bool;

/// What --states takes, by any start of the name.
const STATES: &[(&str, Test)] = &[
    ("idle", |node| NodeState::of_work(node) == NodeState::Idle),
    ("allocated", |node| NodeState::of_work(node) == NodeState::Allocated),
    ("mixed", |node| NodeState::of_work(node) == NodeState::Mixed),
    ("down", |node| NodeState::of_work(node) == NodeState::Down),
    ("drain", |node| node.drain.as_ref().is_some_and(|drain| !drain.down)),
    ("drained", |node| NodeState::of(node) == NodeState::Drained),
    ("draining drng", |node| NodeState::of(node) == NodeState::Draining),
    ("no_respond not_responding", |node| !node.connected),
    ("all", |_| true),
    (
        "cloud completing fail future futr maint npc perfctrs planned power_down powered_down powering_down \
         powering_up reboot_issued reboot_requested reserved resv unknown",
        |_| false,
    ),
];

impl Run for Sinfo {
    const LACKING: &str = "-T/--reservation -F/--future --yaml";

    async fn run(mut self, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.table.helpformat {
            columns::print_choices::<NodeRow>(out)?;
            return Ok(ExitCode::SUCCESS);
        }
        if !(self.summarize || self.list_reasons || self.by_node) {
            self.table.read_formats("SINFO_FORMAT", "SINFO_FORMAT2");
        }
        options::read_variables([("SINFO_PARTITION", &mut self.partition), ("SINFO_SORT", &mut self.table.sort)]);
        self.table.repeat(out, async |out| self.print(out).await).await
    }
}

impl Sinfo {
    fn columns(&self) -> Result<Columns<NodeRow>, Refusal> {
        self.table.columns(match self.table.long {
            _ if self.summarize => "%#P %.5a %.10l %.16F %N",
            true if self.by_node => "%#N %.6D %#.P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            false if self.by_node => "%#N %.6D %#.P %6t",
            true if self.list_reasons => "%20E %12U %19H %6t %N",
            false if self.list_reasons => "%20E %9u %19H %N",
            true => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
            false => "%#P %.5a %.10l %.6D %.6t %N",
        })
    }

    /// The partitions that pass the filters, each with those of its nodes that do.
    fn select(&self, inventory: &Rc<Inventory>) -> Result<Vec<NodeRow>, Refusal> {
        let all_of = |list: &String| {
            list.split('&').map(|word| options::choose(word, "node state", STATES)).collect::<Result<Vec<_>, _>>()
        };
        let states: Vec<_> = options::words(&self.states)?.iter().map(all_of).try_collect()?;
        let admits = |node: &NodeView| {
            (states.is_empty() || states.iter().any(|tests| tests.iter().all(|test| test(node))))
                && !(if node.connected { self.dead } else { self.responding })
                && !(self.list_reasons && states.is_empty() && in_service(node))
        };
        let mut rows = inventory.select(&options::words(&self.partition)?, &options::hosts(&self.nodes)?);
        rows.iter_mut().for_each(|row| row.nodes.retain(|&node| admits(&inventory.cluster.nodes[node])));
        Ok(rows)
    }

    /// Makes one line of the nodes that agree in the fields shown.
    fn group(&self, partitions: &[NodeRow], shown: &[&Field<NodeRow>]) -> Vec<NodeRow> {
        let singles =
            partitions.iter().flat_map(|row| row.nodes.iter().map(|&node| row.with_nodes(vec![node]))).collect_vec();
        if self.by_node {
            return singles;
        }
        let exact = self.exact || self.table.json;
        let splitting = shown.iter().filter(|field| field.kind != Kind::Total && (exact || field.kind != Kind::Spread));
        let by_partition = shown.iter().any(|field| field.kind == Kind::Partition);
        let (mut lines, mut positions) = (Vec::<NodeRow>::new(), HashMap::new());
        for single in &singles {
            let values = splitting.clone().map(|field| (field.value)(single)).collect_vec();
            let position = *positions.entry((single.partition.filter(|_| by_partition), values)).or_insert(lines.len());
            match lines.get_mut(position) {
                Some(line) => line.nodes.extend(&single.nodes),
                None => lines.push(single.clone()),
            }
        }
        for line in &mut lines {
            line.nodes.sort_unstable();
            line.nodes.dedup();
        }
        let shows_empty = by_partition && !self.list_reasons;
        lines.extend(partitions.iter().filter(|row| shows_empty && row.nodes.is_empty()).cloned());
        lines
    }

    async fn print(&self, out: &mut Output) -> anyhow::Result<()> {
        let (table, mut columns) = (&self.table, self.columns()?);
        let sort = table.sort.as_deref().unwrap_or(if self.by_node { "N" } else { "#P,-t" });
        let order = Order::parse(&sort.replace("#P", "PartitionOrder"))?;
        let inventory = Inventory::new(table.target.connect().await?.cluster().await?);
        let (selected, cluster) = (self.select(&inventory)?, &inventory.cluster.name);
        if table.json {
            let (of_nodes, of_partition) = (Shape::new(JSON)?, Shape::new(PARTITION_JSON)?);
            let lines = self.group(&selected, &of_nodes.fields().chain(of_partition.fields()).collect_vec());
            let partitions = inventory.partitions().map(|row| of_partition.of(&row)).collect_vec();
            let record = |line: &NodeRow| {
                let mut record = of_nodes.of(line);
                record["partition"] = line.partition.map(|index| partitions[index].clone()).unwrap_or_default();
                record
            };
            return Ok(json::print_list(out, "sinfo", cluster, order.sorted(&lines).into_iter().map(record))?);
        }
        let lines = self.group(&selected, &columns.fields().collect_vec());
        table.introduce(out, cluster)?;
        Ok(columns.print(out, &order.sorted(&lines), !table.noheader, Style::new(Dialect::Sinfo, table.noconvert))?)
    }
}
