//! A private cluster for one test, and a shell to use it from.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

/// Two plain nodes in the default partition, and one with GPUs.
pub const SMALL: &str = r#"
kill_wait = "1s"
def_mem_per_cpu = "100M"
node = [
    { name = "n[1-2]", cpus = 4, real_memory = "8G", features = "old" },
    { name = "g1", cpus = 8, real_memory = "32G", features = "new", gres = "gpu:a100:4" },
]
partition = [{ name = "cpu", nodes = "n[1-2]", default = true }, { name = "gpu", nodes = "g1", max_time = "4:00:00" }]
"#;

/// A command for jobs that lasts until the test calls `open_gate`.
pub const GATE: &str = "until [ -e gate ]; do sleep 0.02; done";

pub struct Cluster {
    dir: tempfile::TempDir,
    daemons: Vec<Child>,
}

pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Cluster {
    pub fn small() -> Self {
        Self::emulating(SMALL)
    }

    pub fn emulating(config: &str) -> Self {
        let mut cluster = Self::stopped(config);
        cluster.up();
        cluster
    }

    /// Its config is `berth.toml` in the working directory.
    pub fn stopped(config: &str) -> Self {
        let cluster = Self { dir: tempfile::tempdir_in("/tmp").unwrap(), daemons: Vec::new() };
        fs::set_permissions(&cluster.dir, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(cluster.path("")).unwrap();
        cluster.write("berth.toml", config);
        cluster
    }

    pub fn up(&mut self) {
        self.start("berth up --emulate --config berth.toml");
        self.wait_for_nodes();
    }

    pub fn wait_for_nodes(&self) {
        wait_until("the nodes are up", || {
            self.run("sinfo -hN -o %T >states && grep -q . states && ! grep -q '[*]' states").status == Some(0)
        });
    }

    /// Starts a daemon, and gives its place for `kill`.
    pub fn start(&mut self, command: &str) -> usize {
        let daemon = self.shell(&format!("exec {command} 2>>../log")).stdout(Stdio::null()).spawn().unwrap();
        self.daemons.push(daemon);
        self.daemons.len() - 1
    }

    pub fn pid(&self, daemon: usize) -> u32 {
        self.daemons[daemon].id()
    }

    pub fn is_running(&mut self, daemon: usize) -> bool {
        self.daemons[daemon].try_wait().unwrap().is_none()
    }

    /// kill -9.
    pub fn kill(&mut self, daemon: usize) {
        self.daemons[daemon].kill().unwrap();
        self.daemons[daemon].wait().unwrap();
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// A file in the working directory of the test's commands.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Without its last line's end.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")).trim_end().into()
    }

    pub fn shell(&self, script: &str) -> Command {
        let own =
            [self.state_dir().join("bin"), Path::new(BERTH).parent().unwrap().into(), "/usr/bin".into(), "/bin".into()];
        let mut shell = Command::new("bash");
        shell.args(["--norc", "-c", script]).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        shell.env("PATH", std::env::join_paths(own).unwrap()).env("BERTH_DIR", self.state_dir()).env("TZ", "UTC");
        shell
    }

    pub fn run(&self, script: &str) -> Outcome {
        let output = self.shell(script).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Outcome { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    /// Whether this machine lets the test do that. Root in a container may not.
    pub fn can(&self, script: &str) -> bool {
        self.run(script).status == Some(0)
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let Outcome { status, out, err } = self.run(script);
        assert_eq!(status, Some(0), "{script}\n{out}\n{err}");
        out
    }

    /// The script must fail and say this.
    #[track_caller]
    pub fn refuses(&self, script: &str, message: &str) {
        let Outcome { status, err, .. } = self.run(script);
        assert!(
            status != Some(0) && err.contains(message),
            "{script}\ngave {status:?} and: {err}\ninstead of: {message}"
        );
    }

    #[track_caller]
    pub fn submit(&self, arguments: &str) -> String {
        self.ok(&format!("sbatch --parsable {arguments}"))
    }

    /// Runs a job to its end, and gives its output.
    #[track_caller]
    pub fn batch(&self, arguments: &str) -> String {
        self.ok(&format!("sbatch -Q --wait -o batch.out {arguments}; cat batch.out"))
    }

    #[track_caller]
    pub fn wait_for(&self, script: &str, output: &str) {
        wait_until(&format!("`{script}` prints {output:?}"), || {
            let outcome = self.run(script);
            outcome.status == Some(0) && outcome.out == output
        });
    }

    #[track_caller]
    pub fn wait_for_state(&self, job: &str, state: &str) {
        self.wait_for(&format!("squeue -h -t all -j {job} -o %T | sort -u"), state);
    }

    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        wait_until(&format!("{name} exists"), || self.path(name).exists());
    }

    pub fn open_gate(&self) {
        self.write("gate", "");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.open_gate();
        self.run("scancel --me -s KILL; for _ in {1..200}; do [ -z \"$(squeue -h)\" ] && break; sleep 0.01; done");
        berth_agent::discard_cells(&self.state_dir());
        (0..self.daemons.len()).for_each(|daemon| self.kill(daemon));
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.dir.path().join("log")).unwrap_or_default());
        }
    }
}
