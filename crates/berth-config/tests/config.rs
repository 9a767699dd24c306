use berth_config::parse;
use berth_model::{Mebibytes, MemoryRequest, Span};

const CLEAN: &str = r#"def_mem_per_cpu = "2G"
[[node]]
name = "n[1-2]"
sockets = 2
cores_per_socket = 4
gres = ["gpu:a100:2", "scratch:1G"]
[[partition]]
name = "all"
max_time = 90
node_choice = "spread"
"#;

#[test]
fn what_is_left_out_is_derived() {
    let config = parse("c.toml", CLEAN).unwrap();
    let (node, partition) = (&config.nodes[1], &config.partitions[0]);
    assert_eq!((&*node.name, node.cpus, node.gpus.as_ref().map(Vec::len)), ("n2", Some(8), Some(2)));
    assert_eq!((partition.default, partition.max_time), (true, Span::from_minutes(90)));
    assert_eq!(partition.default_memory, Some(MemoryRequest::PerCpu(Mebibytes(2048))));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\n\n# é\n"),
        CLEAN
            .replace("[[node]]", "[[Node]]")
            .replace("sockets", "Sockets")
            .replace("spread", "SPREAD")
            .replace("2G", "2g"),
        CLEAN.replace(r#"["gpu:a100:2", "scratch:1G"]"#, r#""GPU:A100:2,scratch:1G""#),
    ];
    for variant in variants {
        assert_eq!(parse("c.toml", &variant).unwrap(), parse("c.toml", CLEAN).unwrap(), "{variant}");
    }
}

#[test]
fn a_fault_is_given_with_its_line_and_the_nearest_spelling() {
    let faults = [
        ("sockets", "socket", "c.toml:4: unknown key socket: did you mean \"sockets\"?"),
        ("def_mem_per_cpu", "DefMemPerCPU", "c.toml:1: unknown key defmempercpu: did you mean \"def_mem_per_cpu\"?"),
        ("spread", "spred", "c.toml:10: unknown value \"spred\": did you mean \"spread\"?"),
        ("90", "\"long\"", "c.toml:9: \"long\" is not a time"),
        ("2G", "lots", "c.toml:1: \"lots\" is not a size"),
        ("sockets = 2", "sockets = 2\ncpus = 9", "c.toml:2: cpus = 9 does not match"),
        ("n[1-2]", "n[1-2],n1", "c.toml:3: node n1 is declared twice"),
        ("n[1-2]", "../n", "c.toml:3: \"../n\" is not a name"),
        ("max_time = 90", "nodes = \"n3\"", "c.toml:9: no [[node]] is named n3"),
        ("max_time = 90", "max_time = 90\ndefault_time = 91", "c.toml:10: default_time is above max_time"),
        ("a100:2", "a100:65", "c.toml:6: a node has 64 GPUs at most"),
    ];
    for (old, new, message) in faults {
        let error = parse("c.toml", &CLEAN.replace(old, new)).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
