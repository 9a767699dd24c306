//! The commands that list and change jobs and nodes. Each test's first job has the id 1.

use serde_json::{Value, json};

use crate::harness::{Cluster, GATE, SMALL};

/// Each script must print its text, with runs of spaces taken as one.
#[track_caller]
fn expect(cluster: &Cluster, cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let printed: Vec<String> = cluster.ok(script).lines().map(squeeze).collect();
        assert_eq!(printed.join("\n"), *expected, "{script}");
    }
}

#[track_caller]
fn json_of(cluster: &Cluster, script: &str) -> Value {
    serde_json::from_str(&cluster.ok(script)).unwrap()
}

#[track_caller]
fn start(cluster: &Cluster, options: &str) -> String {
    let job = cluster.submit(&format!("{options} --wrap '{GATE}'"));
    cluster.wait_for_state(&job, "RUNNING");
    job
}

fn hold(cluster: &Cluster, options: &str) -> String {
    cluster.submit(&format!("--hold {options} --wrap true"))
}

#[test]
fn squeue_pads_cuts_and_titles_its_columns() {
    let cluster = Cluster::small();
    hold(&cluster, "-J séminaire -t 120 --mem=1536M -p gpu --gres=gpu:a100:2");
    assert_eq!(
        cluster.ok("squeue -o '<%3j><%.11j><%5t>100%% %l'"),
        "<NAM><       NAME><ST   >100% TIME_LIMIT\n<sém><  séminaire><PD   >100% 2:00:00"
    );
    assert_eq!(
        cluster.ok("squeue -h -O 'jobid:.4;,MinMemory:/,tres-per-node,comment:'"),
        "   1;1.50G/gres/gpu:a100:2     (null)"
    );
    expect(
        &cluster,
        &[
            ("squeue -h --noconvert -o %m", "1536M"),
            ("SQUEUE_FORMAT='%i %P' squeue", "JOBID PARTITION\n1 gpu"),
            ("SQUEUE_FORMAT2=JobID,State squeue -h", "1 PENDING"),
            ("SQUEUE_FORMAT=%j squeue -h -O JobID", "1"),
            ("SQUEUE_FORMAT=%j squeue -l | tail -1 | grep -o PENDING", "PENDING"),
            ("squeue -O Name -h -o %i", "1"),
            ("squeue -o %all | awk -F'|' '{print $1, $NF == \"\"}'", "ACCOUNT 0\n(null) 0"),
        ],
    );
}

#[test]
fn every_listed_field_prints() {
    let cluster = Cluster::small();
    start(&cluster, "-p gpu --gpus 1");
    hold(&cluster, "--array 1-5");
    for (command, rows) in [("squeue", "2"), ("squeue -s", "1"), ("sinfo -N", "3"), ("sinfo -t down", "2")] {
        let names = format!("$({command} --helpformat | cut -c4- | cut -d' ' -f1 | paste -sd,)");
        assert_eq!(cluster.ok(&format!("set -o pipefail; {command} -h -O {names} | wc -l")), rows, "{command}");
    }
    expect(&cluster, &[("set -o pipefail; sacct -nP -o \"$(sacct -e | xargs)\" | wc -l", "3")]);
}

#[test]
fn squeue_filters_and_sorts_by_meaning() {
    let cluster = Cluster::emulating(&format!("licenses = \"cad:2\"\n{SMALL}"));
    start(&cluster, "-J 'two words' -w n2 -t 100 -A physics -L cad");
    hold(&cluster, "-J b -t 9 -p gpu");
    hold(&cluster, "-J b -t 1-0");
    let ids = |options: &str| cluster.ok(&format!("set -o pipefail; {options} -h -o %i | xargs"));
    for (command, expected) in [
        ("squeue", "3 1 2"),
        ("squeue -S l", "2 1 3"),
        ("squeue -S j,-TimeLimit", "3 2 1"),
        ("SQUEUE_SORT=-i squeue", "3 2 1"),
        ("squeue -n 'two words'", "1"),
        ("squeue -w 'n[1-2]'", "1"),
        ("squeue -A physics", "1"),
        ("squeue -L cad", "1"),
        ("SQUEUE_STATES=pd SQUEUE_PARTITION=gpu squeue", "2"),
        ("SQUEUE_PARTITION=gpu squeue -p cpu", "3 1"),
        ("squeue -t preempted", ""),
        ("squeue -t CF,R", "1"),
        ("squeue -u 54321", ""),
        ("squeue -u 54321 --me -M all", "3 1 2"),
        ("squeue -j 2 -p cpu", ""),
        ("squeue -j 2,99", "2"),
        ("squeue -s", "1.batch"),
    ] {
        assert_eq!(ids(command), expected, "{command}");
    }
    expect(&cluster, &[("scontrol -o show licenses", "LicenseName=cad Total=2 Used=1 Free=1")]);
    cluster.refuses("squeue -j 99", "slurm_load_jobs error: Invalid job id specified");
}

#[test]
fn an_array_is_narrowed_to_the_tasks_named() {
    let cluster = Cluster::small();
    hold(&cluster, "--array 0-99999%4");
    expect(
        &cluster,
        &[
            ("squeue -h -o %i", "1_[0-99999%4]"),
            ("squeue -h -o %i -j '1_[9-10],1_500'", "1_[9-10,500%4]"),
            ("squeue -h -o '%i %K %F' -j 1_7", "1_7 7 1"),
            ("squeue -h -o %i -r -S -i -j '1_[9-11]'", "1_11\n1_10\n1_9"),
            ("sacct -nP -o JobID --array -j '1_[3-4]'", "1_3\n1_4"),
            ("squeue -hr | wc -l", "100000"),
        ],
    );
    let cut_short = cluster.run("squeue -r | head -1");
    assert!(cut_short.out.contains("JOBID") && cut_short.err.is_empty(), "{}", cut_short.err);
}

#[test]
fn users_text_cannot_add_rows_or_escapes() {
    let cluster = Cluster::small();
    let text = r"$'a\e[2J\nb\xc2\x9b'";
    hold(&cluster, &format!("-J {text} --comment {text} -o {text}"));
    cluster.ok(&format!("scontrol update NodeName=n1 State=DRAIN Reason={text}"));
    for command in
        ["squeue -h -o %all", "sacct -nP -o ALL", "scontrol -o show job", "sinfo -Rh", "scontrol -o show node n1"]
    {
        let line = cluster.ok(command);
        assert!(line.contains(r"a\u{1b}[2J\nb\u{9b}") && !line.contains(char::is_control), "{command}: {line:?}");
    }
    assert!(cluster.ok("squeue --json").is_ascii());
    assert_eq!(json_of(&cluster, "squeue --json")["jobs"][0]["name"], "a\u{1b}[2J\nb\u{9b}");
}

#[test]
fn sinfo_groups_nodes_by_the_columns_shown() {
    let cluster = Cluster::emulating(
        r#"
        node = [
            { name = "n[8-11]", cpus = 2, real_memory = "1G" },
            { name = "big", cpus = 16, real_memory = "64G", gres = "gpu:t4:2" },
        ]
        partition = [{ name = "small", nodes = "n[8-11]", default = true }, { name = "everything", max_time = "30" }]
        "#,
    );
    start(&cluster, "-w n9 -c2");
    start(&cluster, "-p everything --gres gpu:1 -c3 --mem 1000");
    cluster.ok("scontrol update node=n[9-10] state=drain reason=fans");
    expect(
        &cluster,
        &[
            (
                "sinfo -h -p small",
                "small* up infinite 1 drng n9\nsmall* up infinite 1 drain n10\nsmall* up infinite 2 idle n[8,11]",
            ),
            ("sinfo -hs", "small* up infinite 1/2/1/4 n[8-11]\neverything up 30:00 2/2/1/5 big,n[8-11]"),
            ("sinfo -h -o '%D %c %m %C'", "5 2+ 1024+ 5/17/2/24"),
            ("sinfo -he -S c -o '%D %c'", "4 2\n1 16"),
            ("sinfo -hN -p small -o %N", "n8\nn9\nn10\nn11"),
            ("sinfo -hR -o '%E %N'", "fans n[9-10]"),
            ("sinfo -h -t 'idle&drain' -o %N", "n10"),
            ("sinfo -h -t mix,alloc -o %N", "big,n9"),
            ("sinfo -h -n big -o '%P %D %t'", "small* 0 n/a\neverything 1 mix"),
            ("sinfo -h -n big -O gresused,allocmem,statecomplete", "gpu:t4:1(IDX:0) 1000 mixed"),
            ("sinfo -hd -o %N", ""),
            ("SINFO_FORMAT=%R SINFO_SORT=R sinfo -h", "everything\nsmall"),
            (
                "scontrol show node n10 | grep -oE '(State|Partitions)=\\S+'",
                "State=IDLE+DRAIN\nPartitions=small,everything",
            ),
        ],
    );
}

#[test]
fn a_node_with_no_agent_is_down_and_silent() {
    let mut cluster = Cluster::stopped(SMALL);
    cluster.start("berth controller --config berth.toml");
    cluster.wait_for("berth sinfo -hR -o '%E %t %C %N'", "Not responding down* 0/0/16/16 g1,n[1-2]");
    expect(&cluster, &[("berth sinfo -hr -o %N", ""), ("berth plan -w g1 | grep -c '^g1 x*$'", "1")]);
}

#[test]
fn sacct_and_sstat_show_what_steps_use() {
    let cluster = Cluster::small();
    // The shell keeps 20 MB in a variable, and then burns a little CPU time.
    let work = "big=$(head -c 20000000 /dev/zero | tr '\\0' x); for ((i = 0; i < 30000; i++)); do :; done";
    cluster.write("step.sh", format!("{work}; touch ready; {GATE}; exit 3"));
    cluster.submit("--mem 2G --wrap 'srun -J first true; srun -J second bash step.sh; true'");
    cluster.wait_for_file("ready");
    let check_usage = |command: &str| {
        let row = cluster.ok(&format!("{command} -nP --units=K -o JobName,MaxRSS,TotalCPU"));
        let [name, memory, time] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let kibibytes: u64 = memory.trim_end_matches('K').parse().unwrap();
        assert!(name == "second" && kibibytes > 19_000 && time != "00:00:00", "{command}: {row}");
    };
    check_usage("sstat -j 1");
    expect(
        &cluster,
        &[
            ("sstat -a -nP -o JobID -j 1", "1.batch\n1.1"),
            ("sstat -nP -o JobID -j 1.batch", "1.batch"),
            ("sacct -j1 -nP -o JobID,State", "1|RUNNING\n1.batch|RUNNING\n1.0|COMPLETED\n1.1|RUNNING"),
            ("scontrol -o show step 1.1 | grep -oE '(StepId|Name)=\\S+'", "StepId=1.1\nName=second"),
        ],
    );
    cluster.open_gate();
    cluster.wait_for_state("1", "COMPLETED");
    check_usage("sacct -j 1.1");
    cluster.refuses("sstat -j 1", "no steps running");
    expect(
        &cluster,
        &[
            ("sacct -j1 -nPX -o ExitCode,DerivedExitCode,MaxRSS", "0:0|3:0|"),
            ("sacct -nP -j 1.0 -o Partition,ReqMem,NTasks", "||1"),
            ("sacct -j1 -nPX -o ReqMem --units=T; sacct -j1 -nPX -o ReqMem --noconvert", "0.00T\n2048M"),
            ("SACCT_FORMAT=jobn,part sacct -j1 -PX", "JobName|Partition\nwrap|cpu"),
            ("sacct -j1 -PXb -o NodeList", "JobID|State|ExitCode|NodeList\n1|COMPLETED|0:0|n1"),
        ],
    );
    let unmeasured = cluster.run("sacct -j1 -nPX -o JobID,MaxVMSize");
    assert!(unmeasured.out == "1|" && unmeasured.err.contains("does not measure"), "{}", unmeasured.err);
}

#[test]
fn sacct_selects_by_time_state_size_and_attempt() {
    let cluster = Cluster::small();
    cluster.batch("-t 10 --wrap false");
    start(&cluster, "-t 20 -N2 --wckey night");
    start(&cluster, "-t 30");
    cluster.ok("scontrol requeuehold 3");
    cluster.wait_for_state("3", "PENDING");
    for (options, expected) in [
        ("-S now-1hour", "1 2 3"),
        ("-s R", "2"),
        ("-s PD", "3"),
        ("-s F", ""),
        ("-s F,OOM -S now-1hour -E now", "1"),
        ("-s R -S now-1hour -E now", "1 2"),
        ("-S now+1hour", "2 3"),
        ("-S now-2days -E now-1day", ""),
        ("-i 2-4", "2"),
        ("-k 15 -K 40", "2 3"),
        ("-W night", "2"),
        ("-u 54321", ""),
        ("-u 54321 -a -N n2 -g $(id -g) -j 2,3", "2"),
    ] {
        assert_eq!(
            cluster.ok(&format!("set -o pipefail; sacct -nX {options} -o JobID | xargs")),
            expected,
            "{options}"
        );
    }
    expect(
        &cluster,
        &[
            ("sacct -nPXD -j 3 -o State,Restarts", "REQUEUED|0\nPENDING|1"),
            ("sacct -nPT -j 2 -S 2100-01-01 -o Start", "2100-01-01T00:00:00\n2100-01-01T00:00:00"),
            ("scancel 3; sacct -nP -j 3 -o Start,NodeList,AllocTRES", "None|None assigned|"),
            ("sacct -B -j 1 | tail -1", "false"),
        ],
    );
    cluster.refuses("sacct -S now -E now-1day", "backwards");
}

#[test]
fn json_has_slurms_shapes() {
    let cluster = Cluster::small();
    cluster.batch("--wrap 'exit 5'");
    start(&cluster, "-p gpu --gres gpu:2 -t 90 --mem 1G");
    hold(&cluster, "--array 1-3");
    let set = |number: u64| json!({"set": true, "infinite": false, "number": number});
    for (command, pointer, expected) in [
        ("squeue -j 2", "/jobs/0/job_state", json!(["RUNNING"])),
        ("squeue -j 2", "/jobs/0/time_limit", set(90)),
        ("squeue -j 2", "/jobs/0/memory_per_node", set(1024)),
        ("squeue -j 2", "/jobs/0/gres_detail", json!(["gpu:2(IDX:0,1)"])),
        ("squeue -j 3", "/jobs/0/array_task_string", json!("1-3")),
        ("squeue -j 3", "/jobs/0/time_limit/infinite", json!(true)),
        ("squeue -j 3 -r", "/jobs/2/array_task_id", set(3)),
        ("squeue -n absent", "/jobs", json!([])),
        ("squeue -s", "/steps/0/id", json!("2.batch")),
        ("sacct -j 1", "/jobs/0/exit_code/return_code", set(5)),
        ("sacct -j 1", "/jobs/0/steps/0/state", json!(["FAILED"])),
        ("sacct -j 2", "/jobs/0/tres/allocated/4", json!({"type": "gres", "name": "gpu", "count": 2})),
        ("sinfo", "/sinfo/0/nodes/nodes", json!(["n1", "n2"])),
        ("sinfo", "/sinfo/1/partition/maximums/time", set(240)),
        ("scontrol show job 1", "/jobs/0/state_reason", json!("NonZeroExitCode")),
        ("scontrol show node g1", "/nodes/0/state", json!(["MIXED"])),
        ("scontrol show partition", "/partitions/0/flags", json!(["DEFAULT"])),
        ("scontrol show step", "/meta/slurm/cluster", json!("berth")),
        ("sdiag", "/statistics/jobs_failed", json!(1)),
    ] {
        let answer = json_of(&cluster, &format!("{command} --json"));
        assert_eq!(answer.pointer(pointer), Some(&expected), "{command} {pointer}");
    }
}

#[test]
fn scancel_takes_only_what_is_named() {
    let cluster = Cluster::small();
    for options in ["-J a,b", "-J a", "--wckey old", "-J asked", "-J asked", "--array 1-4", "-J last"] {
        hold(&cluster, options);
    }
    for command in ["scancel", "scancel -u ''", "scancel -p ,", "scancel \"$unset\"", "scancel -s USR1", "scancel 99"] {
        cluster.refuses(command, "scancel: error");
    }
    for (command, left) in [
        ("scancel -t preempted; scancel -n ''; scancel --wckey none; scancel -Q 99", "1 2 3 4 5 6_[1-4] 7"),
        ("scancel -n a,b", "2 3 4 5 6_[1-4] 7"),
        ("scancel 1", "2 3 4 5 6_[1-4] 7"),
        ("scancel --wckey old", "2 4 5 6_[1-4] 7"),
        ("printf 'n\\ny\\n' | scancel -i -n asked", "2 4 6_[1-4] 7"),
        ("echo y | scancel -i '6_[2-3]'", "2 4 6_[1,4] 7"),
        ("SCANCEL_NAME=last scancel 2 7", "2 4 6_[1,4]"),
    ] {
        assert_eq!(cluster.ok(&format!("set -e; {command}; squeue -h -S i -o %i | xargs")), left, "{command}");
    }
}

#[test]
fn scancel_signals_the_shell_the_steps_or_both() {
    let cluster = Cluster::small();
    // Only builtins, since a signal to everything would end a `sleep`.
    let listen = |who: &str| {
        format!(
            "for s in USR1 USR2 HUP; do trap \"echo {who} $s >>heard\" $s; done; touch {who}; mkfifo {who}.fifo\n\
                 until [ -e gate ]; do read -t 0.02 <>{who}.fifo; done"
        )
    };
    cluster.write("step.sh", listen("step"));
    cluster.write("job.sh", format!("#!/bin/bash\nsrun bash step.sh &\n{}", listen("shell")));
    cluster.submit("job.sh");
    cluster.wait_for("ls *.fifo", "shell.fifo\nstep.fifo");
    cluster.ok("scancel 1 --signal SIGUSR1");
    cluster.wait_for("cat heard", "step USR1");
    cluster.ok("scancel -b -s 12 1");
    cluster.wait_for("cat heard", "step USR1\nshell USR2");
    cluster.ok("scancel -f -s USR1 1");
    cluster.wait_for("tail -n +3 heard | sort -u", "shell USR1\nstep USR1");
}

#[test]
fn scontrol_changes_jobs() {
    let cluster = Cluster::small();
    start(&cluster, "-t 60");
    hold(&cluster, "-J waits");
    expect(
        &cluster,
        &[
            ("scontrol update JobId=1 TimeLimit+=30; scontrol update job 1 time=-0:30; squeue -h -j1 -o %l", "1:29:30"),
            (
                "scontrol suspend 1; squeue -h -j1 -o %T; scontrol resume JobId=1; squeue -h -j1 -o %T",
                "SUSPENDED\nRUNNING",
            ),
            (
                "scontrol up jobid=2 part=gpu gres=gpu:3 cpuspertask=2 MinMemoryNode=3G Features=new Dependency=afterok:1 \
             Nice=5 Comment='a b=c' && squeue -h -j2 -o '%P %b %C %m %f %E %y %k'",
                "gpu gres/gpu:3 2 3G new afterok:1(unfulfilled) 5 a b=c",
            ),
            ("scontrol release name=waits; squeue -h -j2 -o %r", "Dependency"),
            ("scontrol update JobId=2 StartTime=2100-01-01 Dependency=; squeue -h -j2 -o %S", "2100-01-01T00:00:00"),
            ("scontrol top 2; squeue -h -S -p -o %i", "2\n1"),
            ("scontrol -d show job 1 | grep ' Nodes='", "Nodes=n1 CPUs=1 Mem=100 GRES="),
            (
                "scontrol write batch_script 2 && tail -1 slurm-2.sh",
                "batch script for job 2 written to slurm-2.sh\ntrue",
            ),
            ("scontrol write batch_script 2 - | tail -1", "true"),
        ],
    );
    cluster.refuses("scontrol update JobId=2 Name=lost TimeLimit=soon", "is not a time");
    cluster.refuses("scontrol update JobId=2 Name=lost Priority=5", "does not implement the setting \"Priority\"");
    cluster.refuses("scontrol update JobId=2 MinMemory=1G", "could be");
    cluster.refuses("scontrol update JobId=2 Nice+=1", "only for TimeLimit");
    cluster.refuses("scontrol hold", "give the ids");
    cluster.refuses("scontrol hold 2,99", "Invalid job id specified");
    expect(&cluster, &[("squeue -h -j2 -o '%j %r'", "waits JobHeldUser")]);
}

#[test]
fn scontrol_changes_nodes_and_partitions_until_reconfigure() {
    let cluster = Cluster::small();
    let listing = "sinfo -h -n g1 -p gpu -o '%P %a %l %f %w'";
    cluster.ok("scontrol update PartitionName=gpu State=down MaxTime=1-0 Default=yes");
    cluster.ok("scontrol update NodeName=g1 AvailableFeatures=x,y Weight=7");
    expect(
        &cluster,
        &[(listing, "gpu* down 1-00:00:00 x,y 7"), ("scontrol reconfig", ""), (listing, "gpu up 4:00:00 new 1")],
    );
    // Open OnDemand needs a value in every word.
    let words = cluster.ok("scontrol show part -o");
    assert!(
        words.split_whitespace().all(|word| word.split_once('=').is_some_and(|(_, value)| !value.is_empty())),
        "{words}"
    );
    assert!(cluster.ok("scontrol ping").ends_with("is UP"));
    cluster.refuses("scontrol show node n[1-3]", "Node n3 not found");
    cluster.refuses("scontrol update NodeName=n1 State=FUTURE", "does not implement the node state");
}

#[test]
fn without_a_controller_only_host_lists_work() {
    let cluster = Cluster::stopped("");
    cluster.write("hosts", "b10\nb9\na\n");
    expect(
        &cluster,
        &[
            ("SLURM_JOB_NODELIST='r[09-10]' berth scontrol show hostnames", "r09\nr10"),
            ("berth scontrol show hostlistsorted $PWD/hosts", "a,b[9-10]"),
        ],
    );
    let down = cluster.run("berth squeue");
    assert!(
        down.status == Some(1) && down.err.starts_with("slurm_load_jobs error: Unable to contact slurm controller")
    );
    let ping = cluster.run("berth scontrol ping");
    assert!(ping.status == Some(1) && ping.out.ends_with("is DOWN"), "{}", ping.out);
}

#[test]
fn bad_command_lines_are_refused_by_name() {
    let cluster = Cluster::small();
    for (command, message) in [
        ("squeue -R weekly", "does not implement -R/--reservation"),
        ("sinfo --yaml", "does not implement --yaml"),
        ("squeue -O Partiton", "did you mean \"Partition\"?"),
        ("squeue -o '%i %!'", "no field has the letter '!'"),
        ("squeue -o %99999999999i", "is not a width"),
        ("squeue -S size", "unknown field \"size\""),
        ("squeue -M other", "no cluster \"other\""),
        ("sinfo -t sleepy", "the node state \"sleepy\""),
        ("sacct -o JobID,Color", "Invalid field requested"),
        ("sacct -n -o Account '|' tail -1", "unexpected argument"),
        ("scontrol reboot n1", "does not implement the command \"reboot\""),
        ("scontrol show hostnames", "the host list is empty"),
        ("scontrol show config --json", "--json only for"),
        ("berth why 7", "Invalid job id specified"),
        ("berth plan -p nowhere", "no node is selected"),
        ("berth plan -t 0", "above zero"),
    ] {
        cluster.refuses(command, message);
    }
}

/// Job 1 holds half of g1's GPUs for two hours, job 2 waits for all of them, and job 3 is too long to go first.
fn contended() -> Cluster {
    let cluster = Cluster::small();
    start(&cluster, "-p gpu --gres gpu:2 -t 2:00:00");
    cluster.submit("-p gpu --gres gpu:4 -t 1:00:00 --wrap true");
    cluster.submit(&format!("-p gpu --gres gpu:1 -t 3:00:00 --nice=1000000 --wrap '{GATE}'"));
    cluster
}

#[test]
fn why_offers_a_command_that_starts_the_job() {
    let cluster = contended();
    expect(
        &cluster,
        &[
            ("squeue -h --start -o '%i %Y'", "2 g1\n3 g1"),
            ("sdiag | sed -n '/^Backfilling stats/,/^$/p' | grep -cE 'Last cycle: [0-9]+$|Last depth cycle: 2$'", "2"),
        ],
    );
    let text = cluster.ok("berth why 3");
    for part in ["Job 3: PENDING (Priority)", "In partition gpu:\n  1 node: ", "It should start at", "starts now on g1"]
    {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    let answer = &json_of(&cluster, "berth why 3 --json")["jobs"][0];
    assert_eq!((&answer["waits_for"][0], &answer["planned"]["nodes"]), (&json!("2"), &json!("g1")));
    cluster.ok(text.lines().find(|line| line.contains("scontrol update")).unwrap());
    cluster.wait_for_state("3", "RUNNING");
}

#[test]
fn plan_draws_jobs_where_they_run_and_folds_to_fit() {
    let cluster = contended();
    let chart = cluster.ok("berth plan --width 83 --horizon 8:00:00");
    let cells: Vec<char> = chart.lines().find_map(|line| line.strip_prefix("g1 ")).unwrap().chars().collect();
    // Ten columns to the hour.
    assert_eq!([0, 10, 20, 25, 30, 45, 70].map(|column| cells[column]), ['1', '▒', '2', '█', '3', '░', '·'], "{chart}");
    assert!(chart.contains("1 job running, 2 to start") && chart.lines().all(|line| line.chars().count() <= 83));
    assert!(cluster.ok("berth plan -p cpu").contains("0 jobs running, 0 to start"));

    let large = Cluster::emulating("node = [{ name = \"n[01-60]\", cpus = 1, real_memory = \"1G\" }]");
    expect(&large, &[("berth plan --rows 3 | grep -o '^n\\S*'", "n[01-20]\nn[21-40]\nn[41-60]")]);
}
