//! What a job finds when it starts, and what it leaves when it ends.

use crate::harness::Cluster;

#[test]
fn a_job_has_its_submitters_directory_umask_limits_and_environment() {
    let mut cluster = Cluster::stopped(crate::harness::SMALL);
    cluster.start("bash -c 'ulimit -Sl 48; exec berth up --emulate --config berth.toml'");
    cluster.wait_for_nodes();
    let submit = "mkdir sub; cd sub; umask 027; ulimit -Sn 321; ulimit -Sl 32; export ODD=$'a\\n\\xe9'
        sbatch -QW -o out --wrap 'basename $PWD; umask; ulimit -n; ulimit -l; printf %s \"$ODD\" | od -An -tx1; ls /proc/self/fd'; xargs <out";
    assert_eq!(cluster.ok(submit), "sub 0027 321 32 61 0a e9 0 1 2 3");
}

#[test]
fn a_job_keeps_the_unlimited_locked_memory_of_its_agent() {
    let cluster = Cluster::stopped("");
    if cluster.can("ulimit -l unlimited") {
        let script = "ulimit -l unlimited; berth up -- bash -c 'ulimit -Sl 32; srun bash -c \"ulimit -l\"'";
        assert_eq!(cluster.ok(script), "unlimited");
    }
}

#[test]
fn a_job_that_exports_nothing_still_finds_its_cluster() {
    let cluster = Cluster::small();
    let out = cluster.ok(
        "SECRET=1 sbatch -QW -o out --export=NONE --wrap 'echo ${SECRET-unset}; srun printenv SLURM_STEP_ID'; cat out",
    );
    assert_eq!(out, "unset\n0");
}

#[test]
fn a_job_from_a_job_has_none_of_its_parents_job_variables() {
    let cluster = Cluster::small();
    cluster.write(
        "inner.sh",
        "#!/bin/sh\necho ${SLURM_ARRAY_TASK_ID-none} ${SLURM_CPUS_PER_TASK-none} [$CUDA_VISIBLE_DEVICES]",
    );
    assert_eq!(cluster.batch("-a 7 -c2 -p gpu -G1 --wrap 'sbatch -QW -o inner inner.sh; cat inner'"), "none none []");
}

#[test]
fn a_missing_output_directory_is_made() {
    assert_eq!(Cluster::small().ok("sbatch -QW -J a -o logs/%x/%j.out --wrap 'echo here'; cat logs/a/1.out"), "here");
}

#[test]
fn a_job_that_cannot_start_fails_with_the_cause_and_spares_the_node() {
    let cluster = Cluster::small();
    cluster.write("job.sh", "#!/no/such/shell\n");
    let failures = [
        ("job.sh", "cannot run the script's interpreter /no/such/shell"),
        ("-D /no/such/dir --wrap true", "cannot enter the directory /no/such/dir"),
        ("-o job.sh/out --wrap true", "cannot write to"),
        ("-i absent --wrap true", "cannot read"),
    ];
    for (arguments, cause) in failures {
        let job = cluster.submit(arguments);
        cluster.wait_for(&format!("squeue -h -t all -j {job} -o '%T %r'"), "FAILED JobLaunchFailure");
        assert!(cluster.ok(&format!("berth why {job}")).contains(cause));
    }
    assert_eq!(cluster.ok("sinfo -hN -o %T | sort -u"), "idle");
}

#[test]
fn no_process_outlives_its_job() {
    let cluster = Cluster::small();
    let pids = cluster.batch("--wrap 'sleep 600 & echo $!; (trap \"\" TERM; setsid sleep 600 & echo $!)'");
    assert_eq!(pids.lines().count(), 2);
    assert!(pids.lines().all(|pid| !std::path::Path::new("/proc").join(pid).exists()));
    cluster.wait_for("ls $BERTH_DIR/spool", "lock");
}

#[test]
fn a_job_that_is_stuck_opening_its_output_can_be_cancelled() {
    let cluster = Cluster::small();
    let job = cluster.ok("mkfifo pipe; sbatch --parsable -o pipe --wrap true");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(&job, "CANCELLED");
}

#[test]
fn usage_is_recorded_for_each_step() {
    let cluster = Cluster::small();
    cluster.batch("--wrap 'srun dd if=/dev/zero of=/dev/null bs=50M count=8'");
    let row = cluster.ok("sacct -nP -j 1.0 --units=K -o MaxRSS,TotalCPU");
    let (memory, time) = row.split_once("K|").unwrap();
    assert!(memory.parse::<f64>().unwrap() > 50_000.0 && time != "00:00:00", "{row}");
}
