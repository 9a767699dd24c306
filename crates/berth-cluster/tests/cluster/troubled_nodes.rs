use berth_model::JobState::{Pending, Running};
use berth_model::{Ending, NodeCommand, StepId};

use crate::lab::Lab;

fn lab_with_a_failed_launch() -> (Lab, berth_model::JobId) {
    let mut lab = Lab::with_nodes("", &["name = 'n1', cpus = 1, real_memory = '1G'"]);
    let job = lab.submit("-t60");
    lab.exit(lab.job(job).key(StepId::BATCH), Ending::SetupFailed, 1);
    lab.sync();
    (lab, job)
}

#[test]
fn a_node_that_failed_a_launch_is_tried_again_even_after_a_restart() {
    let (mut lab, job) = lab_with_a_failed_launch();
    lab.restart();
    lab.connect(&"n1".into());
    lab.sync();
    assert_eq!(lab.state(job), Pending);
    lab.wait(1);
    assert_eq!(lab.state(job), Running);
}

#[test]
fn an_admins_drain_of_such_a_node_stays() {
    let (mut lab, job) = lab_with_a_failed_launch();
    lab.command("n1", NodeCommand::Drain);
    lab.wait(10);
    assert_eq!(lab.state(job), Pending);
}
