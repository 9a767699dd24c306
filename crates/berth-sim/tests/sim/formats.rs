use std::io::Write;

use berth_model::{Mebibytes, Span, Timestamp};
use berth_sim::{Trace, TraceJob};

const SWF: &str = "; MaxProcs: 8
1  0 -1 100  4 -1 -1 -1 60 -1 1 7 1 -1 -1 -1 -1 -1
2 10 -1  30  2 -1 -1  3 60 -1 1 7 1 -1 -1 -1 -1 -1
3 20 -1   0  2 -1 -1  2 60 -1 1 7 1 -1 -1 -1 -1 -1
4 20 -1  30  2 -1 -1  2 -1 -1 1 7 1 -1 -1 -1 -1 -1
5 20 -1  30 16 -1 -1 16 60 -1 1 7 1 -1 -1 -1 -1 -1
";

const SACCT: &str = "JobID|User|Partition|Submit|Start|End|Elapsed|Timelimit|AllocTRES
7_1|ann|gpu|1970-01-01T00:01:00|1970-01-01T00:02:00|1970-01-02T00:02:05|1-00:00:05|2-00:00:00|cpu=8,mem=1.50G,node=2,gres/gpu=4,gres/gpu:a100=4
7_1.batch|||1970-01-01T00:02:00|1970-01-01T00:02:00|1970-01-02T00:02:05|1-00:00:05||cpu=4,node=1
8|bob|gpu|1970-01-01T00:03:00|None|1970-01-01T00:04:00|00:00:00|UNLIMITED|
9|bob|gpu|1970-01-01T00:03:00|1970-01-01T00:04:00|Unknown|00:10:00|UNLIMITED|cpu=1,node=1
";

const CSV: &str = "job_id,submission_time,duration,num_gpu,user,time_limit,cpus
\"b,1\",20,5.5,16,ann,,
a,10,100,1,bob,1:00:00,4
";

fn parse(text: &str) -> Trace {
    Trace::parse("trace", text).unwrap()
}

fn error(text: &str) -> String {
    Trace::parse("trace", text).unwrap_err().to_string()
}

#[test]
fn swf_jobs_are_clipped_sized_and_dropped_by_the_usual_rules() {
    let trace = parse(SWF);
    let jobs: Vec<_> = trace.jobs.iter().map(|job| (&*job.id, job.run.seconds(), job.cpus)).collect();
    assert_eq!((jobs, trace.skipped), (vec![("1", 60, 4), ("2", 30, 3)], 3));
}

#[test]
fn sacct_gives_the_jobs_that_ran_to_an_end() {
    let expected = TraceJob {
        id: "7_1".into(),
        user: "ann".into(),
        submit: Timestamp::from_seconds(60),
        run: Span::from_seconds(86_405),
        time_limit: Some(Span::from_hours(48)),
        cpus: 8,
        gpus: 4,
        nodes: Some(2),
        memory: Some(Mebibytes(1536)),
        partition: Some("gpu".into()),
    };
    assert_eq!((parse(SACCT).jobs, parse(SACCT).skipped), (vec![expected], 2));
}

#[test]
fn sacct_gives_raw_limits_in_minutes_and_raw_times_in_seconds() {
    let job = &parse("JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|NCPUS|\n1|1700000000|90|90|2|\n").jobs[0];
    assert_eq!((job.run.seconds(), job.time_limit), (90, Some(Span::from_minutes(90))));
}

#[test]
fn a_csv_is_sorted_and_may_leave_optional_cells_empty() {
    let trace = parse(CSV);
    let jobs: Vec<_> = trace.jobs.iter().map(|job| (&*job.id, job.run.0, job.gpus, job.cpus, job.time_limit)).collect();
    assert_eq!(jobs, [("a", 100_000, 1, 4, Some(Span::from_hours(1))), ("b,1", 5500, 16, 0, None)]);
}

#[test]
fn line_endings_marks_blank_lines_and_letter_case_change_nothing() {
    for text in [SWF, SACCT, CSV] {
        let (header, body) = text.split_once('\n').unwrap();
        let variants = [
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}"),
            format!("\n{}", text.replace('\n', "\n \n")),
            format!("{}\n{body}", header.to_uppercase()),
        ];
        variants.iter().for_each(|variant| assert_eq!(parse(variant), parse(text), "{variant:?}"));
    }
}

#[test]
fn a_gzipped_trace_is_read_and_a_truncated_one_is_refused() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(SWF.as_bytes()).unwrap();
    let (packed, file) = (packer.finish().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &packed).unwrap();
    assert_eq!(Trace::load(file.path()).unwrap(), parse(SWF));
    std::fs::write(&file, &packed[..packed.len() - 10]).unwrap();
    assert!(Trace::load(file.path()).unwrap_err().to_string().starts_with("cannot unpack"));
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (text, expected) in [
        (SWF.replace(" 100 ", " soon "), "trace:2: run time (field 4): \"soon\" is not a number of seconds"),
        (format!("{SWF}\n6 30\n"), "trace:8: an SWF job has 18 fields, and this line has 2"),
        (format!("{CSV}\n\nc,1,1,two,,,\n"), "trace:6: num_gpu: \"two\" is not a whole number"),
        (format!("{CSV}c,1\n"), "trace:4: the header has 7 columns, and this line has 2"),
        (CSV.replace("1:00:00", "1h"), "trace:3: time_limit: \"1h\" is not a length of time"),
        (CSV.replace("duration", "length"), "trace:1: the header has no column for the run time"),
        ("submit;duration;gpus\n0;1.265;1".into(), "trace:2: 1.265 may be thousands or a fraction"),
        (format!("{CSV}Total,30,105,17,,,"), "trace:4: a row of totals is not a job"),
        (String::new(), "trace has no jobs that ran"),
    ] {
        assert!(error(&text).starts_with(expected), "{}", error(&text));
    }
}
