//! srun and salloc.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::harness::{Cluster, GATE, wait_until};

#[test]
fn data_passes_through_a_task_intact() {
    let cluster = Cluster::small();
    cluster.ok("head -c 20M /dev/urandom >data; srun cat <data | cmp - data");
    assert_eq!(cluster.ok("srun -N2 -n3 cksum <data | uniq -c | xargs"), cluster.ok("echo 3 $(cksum <data)"));
}

#[test]
fn lines_of_different_tasks_do_not_mix() {
    let out = Cluster::small()
        .ok("srun -N2 -n4 -l sh -c 'yes task $SLURM_PROCID | head -50000; printf end' | sort | uniq -c | xargs");
    assert_eq!(
        out,
        (0..4).map(|rank| format!("1 {rank}: end 50000 {rank}: task {rank}")).collect::<Vec<_>>().join(" ")
    );
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let cluster = Cluster::small();
    let outcome = cluster.run("srun yes | head -1");
    assert_eq!((&*outcome.out, &*outcome.err), ("y", ""));
    cluster.wait_for("squeue -h", "");
}

#[test]
fn when_srun_dies_its_step_and_its_job_end() {
    let mut cluster = Cluster::small();
    let srun = cluster.start("srun sh -c 'echo $$ >new; mv new pid; exec sleep 600'");
    cluster.wait_for_file("pid");
    cluster.kill(srun);
    cluster.wait_for_state("1", "CANCELLED");
    cluster.ok("! test -e /proc/$(cat pid)");
}

#[test]
fn failed_tasks_are_named() {
    let cluster = Cluster::small();
    let outcome = cluster.run("srun -n3 -w n2 sh -c 'exit $((SLURM_PROCID < 2 ? 3 : 0))'");
    assert_eq!((outcome.status, &*outcome.err), (Some(3), "srun: error: n2: tasks 0-1: Exited with exit code 3"));
    cluster.refuses("srun ./absent", "cannot run ./absent: No such file");
    cluster.refuses("srun -n2 -K1 sh -c '[ $SLURM_PROCID = 0 ] && exit 1; sleep 600'", "task 1: Terminated");
}

#[test]
fn ranks_go_to_nodes_as_the_distribution_says() {
    let cluster = Cluster::small();
    for (how, nodes) in [
        ("block", "n1 n1 n1 n1 n2 n2 n2 n2"),
        ("cyclic", "n1 n2 n1 n2 n1 n2 n1 n2"),
        ("plane=2", "n1 n1 n2 n2 n1 n1 n2 n2"),
    ] {
        assert_eq!(
            cluster.ok(&format!("srun -n8 -m {how} -l printenv SLURMD_NODENAME | sort | cut -c4- | xargs")),
            nodes
        );
    }
}

#[test]
fn srun_forwards_signals() {
    let cluster = Cluster::small();
    cluster.write("task.sh", format!("trap 'echo got it; exit 0' USR1; touch ready; {GATE}"));
    assert_eq!(
        cluster.ok("srun sh task.sh & until [ -e ready ]; do sleep 0.01; done; kill -USR1 $!; wait $!"),
        "got it"
    );
}

#[test]
fn an_allocation_can_be_given_up_while_it_waits() {
    let cluster = Cluster::small();
    cluster.submit(&format!("-n8 --wrap '{GATE}'"));
    cluster.refuses("salloc -I0 true", "Requested nodes are busy");
    cluster.refuses(
        "srun true & until squeue -h -t PD | grep -q true; do sleep 0.01; done; scancel -n true; wait $!",
        "has been revoked",
    );
    assert_eq!(cluster.ok("squeue -h -o %j"), "wrap");
}

#[test]
fn an_allocation_ends_at_its_time_limit() {
    let cluster = Cluster::small();
    cluster.refuses("salloc -t 0:01 -K sleep 600", "exceeded its time limit");
    cluster.refuses("srun -t 0:01 sleep 600", "CANCELLED");
    cluster.wait_for("sacct -nPX -o State", "TIMEOUT\nTIMEOUT");
}

#[test]
fn a_shell_on_a_terminal_takes_keys_resizes_and_steps() {
    let cluster = Cluster::small();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut srun = cluster.shell("stty rows 24 cols 80; PS1=ready exec setsid -cw srun --pty bash --norc");
    let slave = || terminal.slave.try_clone().unwrap();
    let mut srun = srun.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
    nix::fcntl::fcntl(&terminal.master, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
    let mut master = File::from(terminal.master);
    let mut converse = |keys: &str, expected: &str| {
        let mut screen = Vec::new();
        master.write_all(keys.as_bytes()).unwrap();
        wait_until(expected, || {
            master.read_to_end(&mut screen).is_err() && String::from_utf8_lossy(&screen).contains(expected)
        });
    };
    converse("", "ready");
    converse("stty size\n", "24 80");
    converse("srun sh -c 'echo step-$SLURM_STEP_ID' </dev/null\n", "step-1");
    cluster.shell("stty rows 50 cols 132").stdin(slave()).status().unwrap();
    converse("until stty size | grep ^50; do :; done\n", "50 132");
    converse("sh -c 'echo $((6*7)); exec sleep 600'\n", "42");
    converse("\x03", "ready");
    converse("exit 5\n", "exit code 5");
    assert_eq!(srun.wait().unwrap().code(), Some(5));
}

#[test]
fn srun_waits_on_streams_that_do_not_block() {
    let cluster = Cluster::small();
    let ((mut feed, input), (mut drain, output)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    [&input, &output].into_iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let (input, output) = (OwnedFd::from(input), OwnedFd::from(output));
    let mut srun =
        cluster.shell("exec srun sh -c 'touch ready; seq $(cat)'").stdin(input).stdout(output).spawn().unwrap();
    cluster.wait_for_file("ready");
    feed.write_all(b"500000").unwrap();
    drop(feed);
    let mut lines = String::new();
    drain.read_to_string(&mut lines).unwrap();
    assert_eq!((lines.lines().count(), srun.wait().unwrap().code()), (500_000, Some(0)));
}

#[test]
fn srun_can_be_stopped_while_its_reader_takes_nothing() {
    let script = "mkfifo pipe; exec 3<>pipe; srun yes >pipe & head -c1 <&3; kill $!; wait $!";
    assert_eq!(Cluster::small().run(script).status, Some(143));
}

#[test]
fn a_step_gets_the_gpus_that_it_asks_for_and_nothing_that_its_job_lacks() {
    let cluster = Cluster::small();
    let gpus = "-l printenv CUDA_VISIBLE_DEVICES | sort | xargs";
    assert_eq!(cluster.ok(&format!("srun -p gpu -G2 --ntasks-per-gpu=2 {gpus}")), "0: 0 1: 0 2: 1 3: 1");
    let inside = "salloc -Q -p gpu -n2 --gres=gpu:2 srun";
    assert_eq!(cluster.ok(&format!("{inside} --gpus=0 {gpus}")), "0: 1:");
    let refusals = [
        ("--gres=gpu:v100:1", "not all of type v100"),
        ("--mem=9G", "the job has 200M"),
        ("-C old", "lacks the features"),
        ("--gres=gpu:1 --gpus-per-task=1", "do not fit"),
        ("--het-group=1", "no component 1"),
    ];
    for (options, message) in refusals {
        cluster.refuses(&format!("{inside} {options} true"), message);
    }
}
