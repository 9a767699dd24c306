use std::collections::BTreeSet;

use berth_model::{Constraint, IndexSet, Mebibytes, Span, hostlist, printable};
use itertools::Itertools;

#[test]
fn host_lists_fold_and_expand_to_the_same_names() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let name =
            |_| format!("{}{:02$}", ["n", "r1n", "gpu-"][random.usize(..3)], random.u32(95..105), random.usize(..5));
        let names = (0..20).map(name).sorted_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b))).collect_vec();
        assert_eq!(hostlist::expand(&hostlist::fold(names.iter().map(String::as_str))).unwrap(), names);
    }
}

#[test]
fn index_sets_behave_as_sets() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut generate = || {
        let runs =
            (0..random.usize(1..4)).map(|_| (random.u32(..30), random.u32(30..60), random.usize(1..5))).collect_vec();
        let set: IndexSet =
            runs.iter().map(|(first, last, step)| format!("{first}-{last}:{step}")).join(",").parse().unwrap();
        (set, runs.into_iter().flat_map(|(first, last, step)| (first..=last).step_by(step)).collect::<BTreeSet<u32>>())
    };
    for _ in 0..500 {
        let ((mut left, left_model), (right, right_model)) = (generate(), generate());
        assert!(left.intersection(&right).iter().eq(&left_model & &right_model));
        right.iter().for_each(|index| left.remove(index));
        assert!(left.is_well_formed() && left.iter().eq(&left_model - &right_model));
        assert!(left.is_empty() || left.to_string().parse::<IndexSet>().unwrap().iter().eq(left.iter()));
    }
}

#[test]
fn times_and_sizes_are_read_as_slurm_reads_them() {
    for (text, seconds) in
        [("5", 300), ("1:30", 90), ("2:00:01", 7201), ("1-2", 93_600), ("1-0:1", 86_460), ("0-0:0:7", 7)]
    {
        assert_eq!(text.parse(), Ok(Span::from_seconds(seconds)));
    }
    assert!(["", "1h", "1:2:3:4", "-5", "1.5", "99999999-0"].iter().all(|text| Span::parse_limit(text).is_err()));
    assert_eq!(["500", "2g", "4GB", "1K"].map(|text| text.parse::<Mebibytes>().unwrap().0), [500, 2048, 4096, 1]);
    assert!(["", "1.5G", "-1", "9999999999999T"].iter().all(|text| text.parse::<Mebibytes>().is_err()));
}

#[test]
fn constraints_nest_only_so_far() {
    let features = ["amd".to_owned(), "ib".to_owned()];
    let admits = |text: &str| text.parse::<Constraint>().map(|constraint| constraint.admits(&features)).ok();
    assert_eq!(["amd&(opa|ib)", "intel|amd&opa", "amd&", "(amd"].map(admits), [Some(true), Some(false), None, None]);
    assert_eq!(admits(&format!("{}amd{}", "(".repeat(100), ")".repeat(100))), None);
}

#[test]
fn printable_text_cannot_move_the_cursor() {
    assert_eq!(printable("é\x1b[2J\nrow\u{202e}"), "é\\u{1b}[2J\\nrow\\u{202e}");
}
