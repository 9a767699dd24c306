use berth_model::Config;
use berth_sim::{Policy, Run, Trace, html, replay};

/// Job 2 has the first reservation, job 3 the second, and job 4 would delay job 3.
const TRACE: &str = "job,submit,duration,time_limit,cpus
1,0,100,100,3
2,1,100,100,3
3,2,100,100,4
4,3,300,300,1
";

fn run<'a>(name: &str, trace: &'a Trace, policy: Policy) -> Run<'a> {
    let config = berth_config::parse("test", "node = [{ name = 'n1', cpus = 4, real_memory = '4G' }]").unwrap();
    replay(name, trace, policy.apply(config), drop).unwrap()
}

fn schedule(run: &Run) -> String {
    let mut text = Vec::new();
    run.write_schedule(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn easy_protects_the_first_waiting_job_and_fifo_protects_them_all() {
    let (trace, start) =
        (Trace::parse("test", TRACE).unwrap(), "job,submit,start,end,cpus\n1,0,0,100,3\n2,1,100,200,3\n");
    assert_eq!(schedule(&run("", &trace, Policy::Easy)), format!("{start}3,2,303,403,4\n4,3,3,303,1\n"));
    assert_eq!(schedule(&run("", &trace, Policy::Fifo)), format!("{start}3,2,200,300,4\n4,3,300,600,1\n"));
}

#[test]
fn the_figures_follow_from_the_schedule() {
    let summary = run("", &Trace::parse("test", TRACE).unwrap(), Policy::Easy).summary();
    assert_eq!((summary.jobs, summary.mean_wait_s, summary.max_wait_s), (4, 100.0, 301.0));
    assert!((summary.mean_bounded_slowdown - (1.0 + 1.99 + 4.01 + 1.0) / 4.0).abs() < 1e-9);
    assert!((summary.utilization - 1300.0 / (4.0 * 403.0)).abs() < 1e-9);
}

#[test]
fn a_job_ends_at_its_limit_and_one_that_cannot_run_is_counted() {
    let trace = Trace::parse("test", "job,submit,duration,time_limit,cpus\nlong,0,90,60,4\nhuge,0,9,9,5\n").unwrap();
    let run = run("", &trace, Policy::Default);
    assert_eq!(schedule(&run), "job,submit,start,end,cpus\nlong,0,0,60,4\n");
    assert!(run.refusals[0].starts_with("job huge: ") && run.refusals[0].contains("needs 5 CPUs"));
}

#[test]
fn a_gpu_trace_gets_nodes_enough_for_its_largest_job() {
    let trace = Trace::parse("test", "submit,duration,gpus\n0,10,20\n0,10,8\n1000,10,1\n").unwrap();
    let summary = replay("", &trace, trace.furnish(Config::default()).unwrap(), drop).unwrap().summary();
    assert_eq!((summary.capacity, summary.jobs, summary.max_wait_s), (24, 3, 10.0));
}

#[test]
fn a_job_keeps_its_partition_and_a_gpu_job_finds_one() {
    let config = "node = [{ name = 'c1', cpus = 1, real_memory = '1G' }, \
                          { name = 'g1', cpus = 4, real_memory = '4G', gres = 'gpu:2' }]
                  partition = [{ name = 'cpu', nodes = 'c1', default = true }, { name = 'gpu', nodes = 'g1' }]";
    let trace =
        Trace::parse("test", "submit,duration,cpus,gpus,partition\n0,9,1,1,\n0,9,2,0,gpu\n0,9,2,0,old").unwrap();
    let run = replay("", &trace, berth_config::parse("test", config).unwrap(), drop).unwrap();
    assert_eq!(schedule(&run), "job,submit,start,end,cpus\n1,0,0,9,1\n2,0,0,9,2\n");
    assert!(run.refusals[0].contains("partition cpu"));
}

#[test]
fn a_cluster_that_cannot_be_known_is_asked_for() {
    let trace = Trace::parse("test", TRACE).unwrap();
    assert!(trace.furnish(Config::default()).unwrap_err().to_string().contains("give --config"));
    let undetected = berth_config::parse("test", "node = [{ name = 'n1' }]").unwrap();
    assert!(replay("", &trace, undetected, drop).err().unwrap().to_string().contains("cpus and real_memory"));
}

#[test]
fn the_report_plots_each_run_and_escapes_names() {
    let trace = Trace::parse("test", TRACE).unwrap();
    let page = html("<script>.csv", &[run("<script>", &trace, Policy::Easy), run("b", &trace, Policy::Fifo)]);
    assert_eq!([page.matches("<svg").count(), page.matches("<polyline").count()], [4, 8]);
    assert!(page.contains("&lt;script&gt;"));
    assert_eq!(["<script", "NaN", "inf", "src=", "href="].iter().find(|word| page.contains(*word)), None);
}
