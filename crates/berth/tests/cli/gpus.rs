//! The agent's real NVML code, against a stand-in for the driver's library.

use crate::harness::{Cluster, GATE};

pub fn with_stand_in(config: &str) -> Cluster {
    let mut cluster = Cluster::stopped(config);
    cluster.write("nvml.c", include_str!("nvml.c"));
    cluster.ok("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c");
    cluster.start("env LD_LIBRARY_PATH=$PWD berth up --config berth.toml");
    cluster.wait_for_nodes();
    cluster
}

#[test]
fn four_jobs_get_the_four_detected_gpus_and_a_fifth_waits() {
    let cluster = with_stand_in("node = [{ name = \"lab\", cpus = 16 }]");
    assert_eq!(cluster.ok("sinfo -h -o %G"), "gpu:rtx_4070_ti:1,gpu:a100:3");
    cluster.submit(&format!("-a 1-5 -G1 --mem=10 --wrap 'echo $SLURM_JOB_GPUS >>seen; {GATE}'"));
    cluster.wait_for("sort seen | xargs", "0 1 2 3");
    assert_eq!(cluster.ok("squeue -h -t PD -o '%K %r'"), "5 Resources");
    cluster.open_gate();
    cluster.wait_for("wc -l <seen", "5");
    // It is NVML's last device, and the first on the bus.
    assert_eq!(cluster.ok("srun -G rtx_4070_ti:1 printenv CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER"), "0\nPCI_BUS_ID");
    assert!(cluster.path("loaded").exists());
}

#[test]
fn with_detection_off_the_library_is_not_even_loaded() {
    let cluster = with_stand_in("gpu_detection = \"off\"");
    assert_eq!(cluster.ok("sinfo -h -o %G"), "(null)");
    assert!(!cluster.path("loaded").exists());
}
