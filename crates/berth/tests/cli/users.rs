//! Several users on one cluster. Only root can be other users, so elsewhere these tests pass at once.

use crate::harness::{BERTH, Cluster, GATE, SMALL};

/// With ids that have no account, and a copy of the executable that they can reach.
const ANN: &str = "setpriv --reuid 61001 --regid 61001 --clear-groups ./berth";
const BOB: &str = "setpriv --reuid 61002 --regid 61002 --clear-groups ./berth";

fn shared_cluster() -> Option<Cluster> {
    let cluster = nix::unistd::geteuid().is_root().then(|| Cluster::stopped(SMALL))?;
    cluster.ok(&format!("cp '{BERTH}' berth; chmod 755 berth; chmod 644 berth.toml; chmod 777 ."));
    Some(cluster)
}

#[test]
fn a_job_runs_as_its_submitter_and_opens_files_as_them() {
    let Some(mut cluster) = shared_cluster() else { return };
    cluster.up();
    assert_eq!(
        cluster.ok(&format!(
            "{ANN} sbatch -QW -o logs/out --wrap 'id -u; id -G'; xargs <logs/out; stat -c %u logs logs/out"
        )),
        "61001 61001\n61001\n61001"
    );
    assert_eq!(cluster.ok(&format!("{ANN} srun sh -c 'id -u >/dev/stdout'")), "61001");
    cluster.ok(&format!("echo kept >roots; ! {ANN} sbatch -W -o roots --wrap 'echo lost'"));
    assert_eq!(cluster.read("roots"), "kept");
}

#[test]
fn a_user_cannot_touch_anothers_job_or_the_cluster() {
    let Some(mut cluster) = shared_cluster() else { return };
    cluster.up();
    cluster.ok(&format!("{ANN} sbatch -t 10 --wrap '{GATE}'"));
    let commands = [
        "scancel 1",
        "scancel -s USR1 1",
        "scontrol hold 1",
        "scontrol requeue 1",
        "scontrol update JobId=1 Comment=x",
        "srun --jobid=1 true",
        "scontrol write batch_script 1 -",
    ];
    for command in commands {
        cluster.refuses(&format!("{BOB} {command}"), "permission denied");
    }
    for command in [
        "update JobId=1 TimeLimit=20",
        "suspend 1",
        "update NodeName=n1 State=DRAIN Reason=x",
        "update PartitionName=cpu State=DOWN",
        "reconfigure",
    ] {
        cluster.refuses(&format!("{ANN} scontrol {command}"), "only an admin");
    }
    cluster.run(&format!("{BOB} scancel -p cpu"));
    cluster.ok("setpriv --reuid 61002 --regid 61002 --clear-groups sh -c '! cat $BERTH_DIR/store/db && ! cat $BERTH_DIR/spool/1.0.batch@n1.script'");
    assert_eq!(cluster.ok("squeue -h -o %T"), "RUNNING");
}

#[test]
fn an_ordinary_users_cluster_serves_only_them() {
    let Some(mut cluster) = shared_cluster() else { return };
    cluster.start(&format!("{ANN} up --dir own"));
    cluster.wait_for(&format!("BERTH_DIR=own {ANN} srun id -u"), "61001");
    cluster.refuses(&format!("BERTH_DIR=own {BOB} sbatch --wrap true"), "Permission denied");
    cluster.refuses("BERTH_DIR=own ./berth sbatch --wrap true", "serves only");
}

#[test]
fn a_job_has_its_users_groups_as_the_node_knows_them() {
    let Some(mut cluster) = shared_cluster().filter(|cluster| cluster.can("unshare --mount true")) else { return };
    cluster.write("passwd", "ann:x:61001:61001::/:/bin/sh\n");
    cluster.write("group", "lab:x:62000:ann\n");
    let own_accounts = "mount --bind passwd /etc/passwd; mount --bind group /etc/group";
    cluster.start(&format!("unshare --mount sh -c '{own_accounts}; exec berth up --emulate --config berth.toml'"));
    cluster.wait_for_nodes();
    assert_eq!(cluster.ok(&format!("{ANN} srun id -G")), "61001 62000");
}
