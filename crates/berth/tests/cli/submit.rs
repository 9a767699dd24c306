//! sbatch: scripts, options and refusals.

use crate::harness::{Cluster, GATE};

const SCRIPT: &str =
    "#!/bin/sh\n#SBATCH -J \"two words\" -c2 # why\n\n#SBATCH --time=1:30\necho $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK\n";

#[test]
fn a_script_runs_the_same_however_it_was_saved() {
    let cluster = Cluster::small();
    let latin1 = [&b"#!/bin/sh\n# caf\xe9\n#SBATCH -p cpu # d\xe9j\xe0\n"[..], &SCRIPT.as_bytes()[10..]].concat();
    let variants = [
        SCRIPT.into(),
        SCRIPT.replace('\n', "\r\n").into(),
        format!("\u{feff}{SCRIPT}").into(),
        format!("\n{SCRIPT}").into(),
        latin1,
    ];
    for text in variants {
        cluster.write("jöb 1.sh", text);
        assert_eq!(cluster.batch("'jöb 1.sh'"), "two words 2");
    }
    assert_eq!(cluster.ok("squeue -h -t all -o %l | sort -u"), "1:30");
}

#[test]
fn a_directive_that_is_ignored_gets_a_warning_with_its_line() {
    let cluster = Cluster::small();
    cluster.write("job.sh", "#!/bin/sh\n  #SBATCH -c2\n#sbatch -c3\ntrue\n#SBATCH -c4\n");
    let outcome = cluster.run("sbatch -H job.sh >/dev/null; squeue -h -o %C");
    assert_eq!(outcome.out, "1");
    assert!(
        ["job.sh:2 is ignored", "job.sh:3 is ignored", "job.sh:5 is ignored"]
            .iter()
            .all(|line| outcome.err.contains(line)),
        "{}",
        outcome.err
    );
}

#[test]
fn the_command_line_overrides_the_environment_and_the_script() {
    let cluster = Cluster::small();
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -J script -t 10 --mem=1G\n");
    let job =
        cluster.ok("SBATCH_JOB_NAME=env SBATCH_TIMELIMIT=20 sbatch --parsable -H --mem-per-cpu=300 --job line job.sh");
    assert_eq!(cluster.ok(&format!("squeue -h -j {job} -o '%j %l %m'")), "line 20:00 300M");
}

#[test]
fn bad_input_is_named_and_queues_nothing() {
    let cluster = Cluster::small();
    cluster.write("typo.sh", "#!/bin/sh\n\n#SBATCH --time=soon\n");
    cluster.write("spaced.sh", "#!/bin/sh\n#SBATCH --time = 5\n");
    cluster.write("utf16.sh", b"\xff\xfe#\0!\0");
    cluster.write("huge.sh", format!("#!/bin/sh\n{}", "#".repeat(5 << 20)));
    let refusals = [
        ("typo.sh", "typo.sh:3: invalid --time: \"soon\" is not a time"),
        ("spaced.sh", "spaced.sh:2"),
        ("utf16.sh", "UTF-16"),
        ("huge.sh", "over 4 MiB"),
        ("absent.sh", "Unable to open file absent.sh"),
        ("--time= --wrap true", "is not a time"),
        ("--partiton=cpu --wrap true", "did you mean \"partition\""),
        ("-p gpus --wrap true", "did you mean \"gpu\""),
        ("--mem=9G --wrap true", "9G"),
        ("-p gpu -G5 --wrap true", "not available in partition gpu"),
        ("-p gpu -t 5:00:00 --wrap true", "allows a job 4:00:00"),
        ("--array=0-4000001 --wrap true", "limit of 4000000"),
        ("-w 'n[1-999999999]' --wrap true", "more than 200000 hosts"),
        ("--reservation=mine --wrap true", "does not implement --reservation"),
        ("-d afterok:99 --wrap true", "there is no job 99"),
        ("-M other --wrap true", "this cluster is berth"),
    ];
    for (arguments, message) in refusals {
        cluster.refuses(&format!("sbatch {arguments}"), message);
    }
    let large = "ulimit -s 65536; for i in {1..20}; do printf -v V$i %120000s; export V$i; done; sbatch --wrap true";
    cluster.refuses(large, "the environment and arguments have");
    cluster.refuses("BERTH_DIR=$PWD sbatch --wrap true", "Unable to contact slurm controller");
    assert_eq!(cluster.ok("sacct -n"), "");
}

#[test]
fn options_that_cannot_change_the_result_get_one_warning() {
    let outcome = Cluster::small().run("sbatch -H --mail-type=END --mail-user=me --wrap true");
    assert_eq!(outcome.out, "Submitted batch job 1");
    assert_eq!(outcome.err, "sbatch: warning: ignoring --mail-type, --mail-user, which berth does not implement");
}

#[test]
fn a_million_tasks_are_one_record_until_they_start() {
    let cluster = Cluster::small();
    let job = cluster.submit(&format!("-a 0-999999%3 -o /dev/null --wrap '{GATE}'"));
    cluster.ok(&format!("scancel {job}_1 {job}_500"));
    cluster.wait_for("squeue -h -o '%K %t' | sort | xargs", "0 R 2 R 3 R 4-499,501-999999%3 PD");
}

#[test]
fn waiting_for_an_array_gives_its_worst_exit_code() {
    assert_eq!(Cluster::small().run("sbatch -W -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'").status, Some(2));
}

#[test]
fn a_dependency_resolves_against_history_after_a_restart() {
    let mut cluster = Cluster::small();
    cluster.run("sbatch -W -a 1-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID - 1))'");
    cluster.kill(0);
    cluster.up();
    assert_eq!(cluster.batch("-d afterok:1_1,afternotok:1 --wrap 'echo ran'"), "ran");
    let paired = cluster.submit("-a 1-2 -d aftercorr:1 --wrap true");
    cluster.wait_for(&format!("squeue -h -j {paired} -o '%K %r'"), "2 DependencyNeverSatisfied");
}

#[test]
fn a_test_says_when_and_where_a_job_would_start() {
    let cluster = Cluster::small();
    cluster.submit(&format!("-p gpu -G4 -t 60 --wrap '{GATE}'"));
    let end = cluster.ok("squeue -h -o %e");
    assert!(
        cluster
            .run("sbatch --test-only -p gpu -G1 --wrap true")
            .err
            .contains(&format!("to start at {end} using 1 processors on nodes g1"))
    );
    assert_eq!(cluster.ok("squeue -h | wc -l"), "1");
}

#[test]
fn the_components_of_a_heterogeneous_job_start_together() {
    let cluster = Cluster::small();
    let body = "echo $SLURM_HET_SIZE $SLURM_JOB_NODELIST_HET_GROUP_1\nsrun --het-group=1 printenv CUDA_VISIBLE_DEVICES";
    cluster.write("job.sh", format!("#!/bin/sh\n#SBATCH -n2\n#SBATCH hetjob\n#SBATCH -p gpu -G2\n{body}\n"));
    assert_eq!(cluster.batch("job.sh"), "2 g1\n0,1");
    cluster.wait_for("sacct -nPX -o JobID,State", "1+0|COMPLETED\n1+1|COMPLETED");
}
