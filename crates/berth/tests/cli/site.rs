//! A cluster of several machines, each a network namespace with a directory. Only root with `ip` can make one.

use std::collections::HashMap;

use crate::harness::{BERTH, Cluster};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const ANN: u32 = 61_001;
pub const BOB: u32 = 61_002;
const HOSTS: [&str; 5] = ["head", "login", "n1", "n2", "n3"];
const CONFIG: &str = r#"
kill_wait = "1s"
slurmd_timeout = "3s"
admin_hosts = ["login"]
node = [{ name = "n[1-3]", cpus = 8, real_memory = "2G" }]
"#;

pub struct Site {
    pub cluster: Cluster,
    /// For each host and for the switch between them, a process that keeps its namespaces alive.
    keepers: HashMap<&'static str, u32>,
    daemons: HashMap<&'static str, usize>,
}

impl Site {
    pub fn new(more_config: &str) -> Option<Self> {
        let cluster = Cluster::stopped(&format!("{more_config}\n{CONFIG}"));
        if !cluster.can("PATH=$PATH:/usr/sbin:/sbin unshare --net --mount ip link add type veth") {
            return None;
        }
        let mut site = Self { cluster, keepers: HashMap::new(), daemons: HashMap::new() };
        site.cluster.ok(&format!("cp '{BERTH}' berth; chmod 755 berth; chmod 777 ."));
        for host in HOSTS.into_iter().chain(["switch"]) {
            let keeper = site.cluster.start(&format!("unshare --net --mount sh -c 'mkdir {host}; exec sleep 3600'"));
            site.keepers.insert(host, site.cluster.pid(keeper));
            site.cluster.wait_for_file(host);
        }
        site.ok("switch", "ip link add bridge type bridge; ip link set bridge up");
        for (number, host) in (1..).zip(HOSTS) {
            let keeper = site.keepers[host];
            site.ok(
                "switch",
                &format!(
                    "ip link add {host} type veth peer name eth0 netns {keeper}; ip link set {host} master bridge up"
                ),
            );
            site.ok(host, &format!("ip addr add 192.0.2.{number}/24 dev eth0; ip link set eth0 up; ip link set lo up"));
        }
        // A disk that can be filled, in the head's own mount namespace.
        site.ok("head", "mount -t tmpfs -o size=256M,mode=755 none head; cp berth.toml head; ./berth init");
        site.start("head");
        for host in &HOSTS[1..] {
            site.join(host);
            site.start(host);
        }
        site.wait_for_nodes();
        Some(site)
    }

    pub fn join(&self, host: &str) {
        let (token, login) =
            (self.ok("head", &format!("./berth token --name {host}")), if host == "login" { "--login" } else { "" });
        self.cluster.wait_for(
            &self.on(host, 0, &format!("./berth join 192.0.2.1 {token} --name {host} {login} >/dev/null")),
            "",
        );
    }

    pub fn wait_for_nodes(&self) {
        self.cluster.wait_for(&self.on("login", ANN, "sinfo -hN -o %T | grep -vc '[*]'"), "3");
    }

    /// A command line that runs the script, which must have no single quote, as this user on this host.
    pub fn on(&self, host: &str, user: u32, script: &str) -> String {
        let (work, keeper) = (self.cluster.path(""), self.keepers[host]);
        let (work, identity) = (work.display(), format!("setpriv --reuid {user} --regid {user} --clear-groups"));
        format!(
            "nsenter -t {keeper} -n -m -w {identity} env BERTH_DIR={work}{host} PATH={work}{host}/bin:/usr/bin:/usr/sbin:/bin:/sbin bash -ec '{script}'"
        )
    }

    #[track_caller]
    pub fn ok(&self, host: &str, script: &str) -> String {
        self.cluster.ok(&self.on(host, 0, script))
    }

    pub fn start(&mut self, host: &'static str) {
        let daemon = if host == "head" { "controller" } else { "agent" };
        let started = self.cluster.start(&self.on(host, 0, &format!("exec ./berth {daemon} 2>>{host}.log")));
        self.daemons.insert(host, started);
    }

    pub fn revive(&mut self, host: &'static str) {
        if !self.cluster.is_running(self.daemons[host]) {
            self.start(host);
        }
    }

    pub fn kill(&mut self, host: &str) {
        self.cluster.kill(self.daemons[host]);
    }

    pub fn signal(&self, host: &str, signal: &str) {
        self.cluster.ok(&format!("kill -{signal} {}", self.cluster.pid(self.daemons[host])));
    }

    pub fn set_connected(&self, host: &str, connected: bool) {
        self.ok("switch", &format!("ip link set {host} {}", if connected { "master bridge" } else { "nomaster" }));
    }

    #[track_caller]
    pub fn wait_for_log(&self, host: &str, text: &str) {
        self.cluster.wait_for(&format!("grep -q '{text}' {host}.log"), "");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.cluster.run("tail -n 5 *.log; ls n?/spool").out);
        }
    }
}
