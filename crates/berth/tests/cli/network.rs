//! Joining, running across machines, and the guards between them. They pass at once unless run as root.

use crate::harness::GATE;
use crate::site::{ANN, BOB, Site};

#[test]
fn two_users_run_jobs_across_three_nodes_from_a_login_node() {
    let Some(site) = Site::new("") else { return };
    let whereabouts =
        r#"sh -c "echo \$SLURMD_NODENAME \$(id -u) \$(ip -o -4 addr show eth0 | grep -o 192[.0-9]*)" | sort | xargs"#;
    site.cluster.write("job.sh", format!("#!/bin/sh\n#SBATCH -N3 -o out.%j\nsrun {whereabouts}"));
    for user in [ANN, BOB] {
        let expected = format!("n1 {user} 192.0.2.3 n2 {user} 192.0.2.4 n3 {user} 192.0.2.5");
        assert_eq!(site.cluster.ok(&site.on("login", user, "cat out.$(sbatch --parsable -W job.sh)")), expected);
        assert_eq!(site.cluster.ok(&site.on("login", user, &format!("srun -N3 {whereabouts}"))), expected);
    }
    assert_eq!(
        site.ok("head", "head -c 8M /dev/urandom >data; srun -w n2 cat <data | cmp - data; sinfo -h -o %N"),
        "n[1-3]"
    );
    assert_eq!(site.ok("n1", "find n1/keys -perm /077"), "");
    assert_eq!(site.ok("head", "find head/keys head/agents.sock -perm /077; stat -c %a head/store"), "700");
}

#[test]
fn a_step_and_its_allocation_outlast_every_daemon_and_the_network() {
    let Some(mut site) = Site::new("") else { return };
    site.cluster.write("task.sh", format!("touch ready.$SLURM_PROCID; {GATE}; echo done"));
    site.cluster.start(&site.on("login", ANN, "srun -N2 sh task.sh >out"));
    ["ready.0", "ready.1"].into_iter().for_each(|file| site.cluster.wait_for_file(file));
    site.set_connected("login", false);
    site.wait_for_log("head", "login has gone silent");
    site.set_connected("login", true);
    for host in ["login", "n1", "head", "n2"] {
        site.kill(host);
        site.start(host);
        site.wait_for_nodes();
    }
    site.cluster.open_gate();
    site.cluster
        .wait_for(&site.on("head", 0, "sacct -anP -o State | xargs; cat out"), "COMPLETED COMPLETED\ndone\ndone");
}

#[test]
fn an_allocation_ends_when_its_srun_dies_on_another_machine() {
    let Some(mut site) = Site::new("") else { return };
    let srun = site.cluster.start(&site.on("login", ANN, "exec srun sh -c \"touch ready; exec sleep 600\""));
    site.cluster.wait_for_file("ready");
    site.cluster.kill(srun);
    site.cluster.wait_for(&site.on("head", 0, "sacct -anPX -o State"), "CANCELLED");
}

#[test]
fn a_silent_node_gets_no_work_and_comes_back_by_itself_unless_drained() {
    let Some(site) = Site::new("") else { return };
    site.ok("head", "scontrol update NodeName=n2 State=DRAIN Reason=fan");
    ["n1", "n2"].into_iter().for_each(|node| site.signal(node, "STOP"));
    site.cluster.wait_for(&site.on("head", 0, "sinfo -hN -o %T | grep -c \"[*]\""), "2");
    assert_eq!(site.cluster.ok(&site.on("login", ANN, "srun printenv SLURMD_NODENAME")), "n3");
    ["n1", "n2"].into_iter().for_each(|node| site.signal(node, "CONT"));
    site.cluster.wait_for(&site.on("head", 0, "sinfo -hN -o %T | xargs"), "idle drained idle");
}

#[test]
fn privileges_are_believed_only_from_admin_hosts() {
    let Some(site) = Site::new(&format!("operators = \"{BOB}\"")) else { return };
    let (cluster, drain) = (&site.cluster, "scontrol update NodeName=n1 State=DRAIN Reason=x");
    cluster.ok(&site.on("n1", ANN, "sbatch -H --wrap true"));
    cluster.refuses(&site.on("n1", 0, "sbatch --wrap true"), "n1 is not in admin_hosts");
    cluster.refuses(&site.on("n1", 0, drain), "n1 is not in admin_hosts");
    cluster.refuses(&site.on("n1", BOB, "scancel 1"), "belongs to");
    for command in [drain, "berth revoke n1", "berth state backup copy"] {
        cluster.refuses(&site.on("login", BOB, command), "only an admin");
    }
    cluster.refuses(&site.on("head", ANN, "./berth token"), "Permission denied");
    assert_eq!(site.ok("n1", "squeue -h -o %U"), ANN.to_string());
    cluster.ok(&site.on("login", BOB, "scancel 1"));
    site.ok("login", drain);
}

#[test]
fn joining_takes_a_live_token_of_this_cluster_and_a_free_name() {
    let Some(site) = Site::new("") else { return };
    let join = |token: &str, name: &str| {
        site.on("n1", 0, &format!("./berth join 192.0.2.1 {token} --name {name} --dir other"))
    };
    let token = site.ok("head", "./berth token");
    let (pin, rest) = token.split_once('.').unwrap();
    site.cluster.refuses(&join(&token, "n2"), "n2 has already joined");
    site.cluster.refuses(&join(&token, "login"), "needs its own token");
    site.cluster.refuses(&join(&token, "../n9"), "not a node's name");
    site.cluster.refuses(&join(&token[..70], "n9"), "not a whole token");
    site.cluster.refuses(&join(&format!("{pin}.9{rest}"), "n9"), "not one of this cluster's");
    site.cluster.refuses(&join(&site.ok("head", "./berth token --lasts 0"), "n9"), "has expired");
    let foreign = site.ok("n3", "./berth init --dir foreign >/dev/null; ./berth token --dir foreign");
    site.cluster.refuses(&join(&foreign, "n9"), "wrong CA");
    site.wait_for_log("head", "refused 192.0.2.3: wrong CA");
}

#[test]
fn a_node_that_is_not_listed_joins_with_its_hardware() {
    let Some(mut site) = Site::new("") else { return };
    site.ok("n1", &format!("./berth join 192.0.2.1 {} --name extra --dir extra", site.ok("head", "./berth token")));
    site.cluster.start(&site.on("n1", 0, "exec ./berth agent --dir extra"));
    site.cluster.wait_for(&site.on("login", ANN, "sinfo -h -n extra -o %c"), &site.ok("n1", "nproc"));
    assert_eq!(site.ok("head", "berth revoke extra; sinfo -h -o %N"), "n[1-3]");
}

#[test]
fn an_agent_renews_its_certificate_and_is_known_by_the_new_one() {
    let Some(mut site) = Site::new("") else { return };
    for _ in 0..2 {
        site.kill("n1");
        site.ok("n1", "cp n1/keys/node.crt old");
        site.start("n1");
        site.cluster.wait_for("! cmp -s old n1/keys/node.crt", "");
        assert_eq!(site.cluster.ok(&site.on("login", ANN, "srun -w n1 printenv SLURMD_NODENAME")), "n1");
    }
}

#[test]
fn a_revoked_node_is_told_so_until_it_joins_again() {
    let Some(site) = Site::new("") else { return };
    site.ok("login", "berth revoke n2");
    ["n2", "head"].into_iter().for_each(|host| site.wait_for_log(host, "n2 has been revoked"));
    site.cluster.refuses(&site.on("n2", ANN, "squeue"), "revoked");
    site.join("n2");
    site.wait_for_nodes();
}

#[test]
fn a_node_cannot_report_for_another() {
    use berth_proto::{Wire, pb};
    let mut cluster = crate::harness::Cluster::stopped("");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();

    cluster.ok(&format!("berth init; echo 'listen = \"127.0.0.1:{port}\"' >$BERTH_DIR/berth.toml"));
    cluster.start("berth controller");
    cluster.wait_for(&format!("berth join 127.0.0.1:{port} $(berth token) --name n1 --dir n1 >/dev/null"), "");
    let attach_as_n2 = async |with_certificate: bool| {
        let dir = cluster.path("n1");
        let dial = tower::service_fn(move |_| {
            let own = berth_trust::Identity::load(&dir).unwrap();
            async move {
                berth_trust::dial(&own.controller, own.authority, with_certificate.then_some(&own))
                    .await
                    .map(hyper_util::rt::TokioIo::new)
            }
        });
        let channel =
            tonic::transport::Endpoint::from_static("http://berth").connect_with_connector(dial).await.unwrap();
        let hello: pb::News =
            berth_model::News::Hello(berth_model::Hello { node: "n2".into(), ..Default::default() }).pack();
        pb::agents_client::AgentsClient::new(channel)
            .attach(tokio_stream::once(hello))
            .await
            .unwrap_err()
            .message()
            .to_owned()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert!(runtime.block_on(attach_as_n2(true)).contains("n1 can report only for itself"));
    assert!(runtime.block_on(attach_as_n2(false)).contains("only a node that has joined"));
}

#[test]
fn a_full_disk_refuses_new_jobs_and_finishes_the_old_ones() {
    let Some(site) = Site::new("") else { return };
    site.cluster.ok(&site.on("login", ANN, &format!("sbatch -a 1-40 -o /dev/null --wrap \"{GATE}\"")));
    site.ok("head", "! cat /dev/zero >head/filler");
    site.cluster.refuses(&site.on("login", ANN, "sbatch --wrap true"), "disk is nearly full");
    site.cluster.open_gate();
    site.cluster.wait_for(&site.on("head", 0, "sacct -anPX -o State | uniq -c | xargs"), "40 COMPLETED");
    site.ok("head", "rm head/filler; sbatch -W -o /dev/null --wrap true");
}

#[test]
fn a_node_that_cannot_launch_is_set_aside_and_its_job_runs_elsewhere() {
    let Some(site) = Site::new("") else { return };
    site.ok("n1", "mount --bind -o ro n1/spool n1/spool");
    let submit =
        r#"sbatch -QW -o out --no-requeue --wrap "printenv SLURMD_NODENAME SLURM_RESTART_COUNT || true"; cat out"#;
    assert_eq!(site.cluster.ok(&site.on("login", ANN, submit)), "n2");
    assert_eq!(site.ok("head", "sinfo -h -n n1 -o %T"), "drained");
}

#[test]
fn a_runaway_user_is_refused_while_others_are_served() {
    let Some(site) = Site::new("rl_refill_rate = 1\nrl_bucket_size = 200") else { return };
    let flood =
        "for i in {1..300}; do timeout 0.5 squeue -h 2>>errors & (( i % 30 )) || wait; done; cat errors >&2; false";
    site.cluster.refuses(&site.on("login", BOB, flood), "too many calls");
    site.cluster.ok(&site.on("login", 61_003, "srun true"));
}
