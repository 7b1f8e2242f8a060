//! Reaches the cluster, and gives each test a namespace of its own.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::panic::resume_unwind;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use topics_testkit::{Call, eventually, until};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Set by `scripts/test-cluster`. Without it, the tests use the local cluster of `scripts/cluster`.
fn kubeconfig() -> Option<String> {
    std::env::var("TEST_KUBECONFIG").ok()
}

#[track_caller]
fn require_local_cluster() {
    assert!(
        kubeconfig().is_none(),
        "this needs the local cluster, so the test's name must start with locally_"
    );
}

/// A class that has volumes to give.
pub fn storage_class() -> String {
    std::env::var("TEST_STORAGE_CLASS").unwrap_or("local-nvme".into())
}

/// Runs a command where kubectl and helm reach the cluster. Returns its output, or its errors if it fails.
pub fn inside(command: &[&str], input: &str) -> Result<String, String> {
    let [program, way_in] = match kubeconfig() {
        Some(path) => ["env".into(), format!("KUBECONFIG={path}")],
        None => [format!("{ROOT}/scripts/cluster"), "run".into()],
    };
    let mut child = Command::new(program)
        .current_dir(ROOT)
        .arg(way_in)
        .args(command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that does not read its input is judged by its status.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let ended = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if ended.status.success() { Ok(text(ended.stdout)) } else { Err(text(ended.stderr)) }
}

/// As [`inside`], for words that hold no space.
pub fn run(words: &str) -> Result<String, String> {
    inside(&Vec::from_iter(words.split(' ')), "")
}

pub fn cluster(command: &str) -> String {
    require_local_cluster();
    let ended =
        Command::new(format!("{ROOT}/scripts/cluster")).args(command.split(' ')).output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    String::from_utf8(ended.stdout).unwrap()
}

/// A call to the sidecar, from [`Namespace::in_pod`].
pub fn api(line: &str) -> Call {
    Call::new(4000, line)
}

pub fn one_record() -> Value {
    json!({"records": [{"data": "kept"}]})
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "topics.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn container(name: &str, script: &str) -> Value {
    let image = std::env::var("TEST_BUSYBOX").unwrap_or("localhost/busybox:test".into());
    let security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!({"name": name, "image": image, "command": ["sh", "-c", script], "securityContext": security})
}

/// A labelled pod that does nothing until told to.
pub fn app_pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"topics.dev/inject": "true"}},
        "spec": {
            "containers": [container("app", "trap exit TERM; sleep 3600 & wait")],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    })
}

/// A namespace that enforces the `restricted` Pod Security level. It is deleted if the test passes.
pub struct Namespace(pub String);

impl Namespace {
    pub fn new(purpose: &str) -> Self {
        let unique = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() % 100_000;
        let namespace = Namespace(format!("{purpose}-{unique}"));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": namespace.0, "labels": labels});
        namespace.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        until("the service account", || {
            namespace.try_kubectl("get serviceaccount default", "").is_ok()
        });
        namespace
    }

    pub fn try_kubectl(&self, words: &str, input: &str) -> Result<String, String> {
        inside(
            &Vec::from_iter(["kubectl", "-n", &self.0].into_iter().chain(words.split(' '))),
            input,
        )
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words, "").unwrap()
    }

    pub fn try_apply(&self, manifest: impl ToString) -> Result<String, String> {
        self.try_kubectl("apply -f -", &manifest.to_string())
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        self.try_apply(manifest).unwrap();
    }

    /// What `kubectl apply --dry-run=server` prints, warnings included.
    pub fn dry_run(&self, manifest: &Value) -> String {
        let command = format!("kubectl -n {} apply --dry-run=server -f - 2>&1", self.0);
        inside(&["sh", "-c", &command], &manifest.to_string()).unwrap()
    }

    /// The start of a shell's line that runs `kubectl topics` here.
    pub fn topics_command(&self) -> String {
        let test = std::env::current_exe().unwrap();
        format!(
            "PATH={}:$PATH kubectl topics -n {}",
            test.ancestors().nth(2).unwrap().display(),
            self.0
        )
    }

    /// The default engine's warnings, as one text.
    pub fn warnings(&self) -> String {
        self.get("topicengine/default")["status"]["warnings"].to_string()
    }

    /// Has the operator look at the default engine now, and not within half a minute.
    pub fn nudge(&self) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        self.kubectl(&format!("annotate --overwrite topicengine/default look={now}"));
    }

    /// Sets the reclaim policy of the default engine's volume, and returns the volume's name.
    pub fn set_reclaim_policy(&self, policy: &str) -> String {
        let volume = self.kubectl("get pvc/topics-default -o jsonpath={.spec.volumeName}");
        self.kubectl(&format!(
            r#"patch pv/{volume} -p {{"spec":{{"persistentVolumeReclaimPolicy":"{policy}"}}}}"#
        ));
        volume
    }

    /// Runs `kubectl topics` here. Returns its exit code, and all that it printed.
    pub fn topics(&self, words: &str, input: &str) -> (u8, String) {
        let line = format!("{} {words} 2>&1; echo $?", self.topics_command());
        let said = inside(&["sh", "-c", &line], input).unwrap();
        let (said, code) = said.trim_end().rsplit_once('\n').unwrap_or(("", said.trim_end()));
        assert!(!said.contains("unknown command"), "build it first: cargo build -p topics-cli");
        (code.parse().unwrap(), said.into())
    }

    /// Expects this exit code, and these words among what it prints.
    #[track_caller]
    pub fn expect(&self, words: &str, input: &str, code: u8, phrase: &str) -> String {
        let (got, said) = self.topics(words, input);
        assert!(got == code && said.contains(phrase), "{words}: {got}: {said}");
        said
    }

    /// The engine's container. It changes at every restart.
    pub fn engine_process(&self) -> Value {
        self.get("pod/topics-default-0")["status"]["containerStatuses"][0]["containerID"].clone()
    }

    /// Where the engine's volume is on the node.
    pub fn volume_path(&self) -> String {
        require_local_cluster();
        let name = self.kubectl("get pvc/topics-default -o jsonpath={.spec.volumeName}");
        self.kubectl(&format!("get pv/{name} -o jsonpath={{.spec.local.path}}"))
    }

    /// Null if there is no such object.
    pub fn get(&self, object: &str) -> Value {
        let text = self.kubectl(&format!("get {object} --ignore-not-found -o json"));
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Waits until the current generation has this true condition for this reason, and returns its message.
    #[track_caller]
    pub fn until(&self, object: &str, condition: &str, reason: &str) -> String {
        eventually(&format!("{object} in {} to be {condition}: {reason}", self.0), || {
            let object = self.get(object);
            let found = object["status"]["conditions"]
                .as_array()?
                .iter()
                .find(|it| it["type"] == condition)?;
            let current =
                object["status"]["observedGeneration"] == object["metadata"]["generation"];
            let holds = current && found["status"] == "True" && found["reason"] == reason;
            holds.then(|| found["message"].as_str().unwrap().to_owned())
        })
    }

    #[track_caller]
    pub fn apply_topic(&self, name: &str, spec: Value) {
        self.apply(resource("Topic", name, spec));
        self.until(&format!("topic/{name}"), "Ready", "Applied");
    }

    #[track_caller]
    pub fn start(&self, pod: Value) {
        self.apply(&pod);
        let name = pod["metadata"]["name"].as_str().unwrap();
        self.kubectl(&format!("wait --for condition=Ready pod/{name} --timeout 2m"));
    }

    /// With pod `app` running, and one record in each of these Topics.
    pub fn with_records(purpose: &str, topics: &[(&str, Value)]) -> Self {
        let shop = Namespace::new(purpose);
        shop.apply(app_pod("app"));
        topics.iter().for_each(|(name, spec)| shop.apply_topic(name, spec.clone()));
        shop.kubectl("wait --for condition=Ready pod/app --timeout 2m");
        topics.iter().for_each(|(name, _)| _ = shop.call(name, Some(one_record())).unwrap());
        shop
    }

    /// Runs a script in the `app` container of pod `app`.
    pub fn shell(&self, script: &str) -> Result<String, String> {
        self.try_kubectl("exec -i app -c app -- sh", script)
    }

    /// Calls `$TOPICS_URL/v0/topics/<path>` as the app would. An error holds the status line.
    pub fn call(&self, path: &str, body: Option<Value>) -> Result<Value, String> {
        let post = body
            .map(|body| format!("--header 'Content-Type: application/json' --post-data '{body}'"));
        let reply = self.shell(&format!(
            "wget -qO- {} $TOPICS_URL/v0/topics/{path}",
            post.unwrap_or_default()
        ))?;
        Ok(serde_json::from_str(&reply).unwrap())
    }

    /// Reads a topic's state, waiting out an engine restart.
    pub fn state(&self, topic: &str) -> Value {
        eventually("the engine to answer", || self.call(topic, None).ok())
    }

    /// Calls the default engine round the sidecar, and returns the status code.
    pub fn call_engine(&self, method: &str, path: &str, extra: &[&str]) -> String {
        let (host, service) =
            (format!("topics-default.{}.svc:4000", self.0), self.get("service/topics-default"));
        let route = format!("{host}:{}", service["spec"]["clusterIP"].as_str().unwrap());
        let curl = ["curl", "-s", "-m", "20", "-o", "/dev/null", "-w", "%{http_code}", "--cacert"];
        let target = ["--resolve", &route, "-X", method, &format!("https://{host}{path}")];
        let authority = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&authority, self.secret("topics-tls", "ca.crt")).unwrap();
        let trusting = [authority.path().to_str().unwrap()];
        // Only the local cluster's addresses can be reached from here.
        let forward = format!(
            r#"coproc {{ exec kubectl -n {} port-forward pod/topics-default-0 :4000; }}
            trap 'kill $COPROC_PID' EXIT
            read -r _ _ address _ <&"${{COPROC[0]}}" && "$@" --noproxy '*' --connect-to "::$address""#,
            self.0
        );
        let way_in =
            if kubeconfig().is_some() { vec!["bash", "-c", &forward, "-"] } else { Vec::new() };
        inside(&[&way_in[..], &curl, &trusting, &target, extra].concat(), "").unwrap_or_default()
    }

    /// Runs `work` in the network of a pod, where the sidecar's port is 4000 on loopback.
    pub fn in_pod<T: Send>(&self, pod: &str, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("{}/ns/net", self.process_of(pod).1)).unwrap();
        let entered = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| {
            scope.spawn(entered).join().unwrap_or_else(|it| resume_unwind(it))
        })
    }

    /// The id of a pod's first container, and its process's folder under `/proc` as seen from here.
    pub fn process_of(&self, pod: &str) -> (String, String) {
        let pod = self.get(&format!("pod/{pod}"));
        let id = pod["status"]["containerStatuses"][0]["containerID"]
            .as_str()
            .unwrap()
            .replace("containerd://", "");
        let mut root = cluster("root").trim().to_owned();
        let tasks = match pod["spec"]["nodeName"].as_str().unwrap().strip_prefix("node-").unwrap() {
            "1" => cluster("run ctr task list"),
            worker => {
                root += cluster(&format!("worker root {worker}")).trim();
                cluster(&format!("worker run {worker} ctr task list"))
            }
        };
        let pid =
            tasks.lines().find_map(|it| it.strip_prefix(&id)?.split_whitespace().next()).unwrap();
        let folder = format!("{root}/proc/{pid}");
        (id, folder)
    }

    /// SIGKILL, and then waits until Kubernetes has started it again.
    pub fn kill_engine(&self) {
        self.signal_engine("SIGKILL");
    }

    /// Waits until Kubernetes has started it again.
    pub fn signal_engine(&self, signal: &str) {
        require_local_cluster();
        let status = || self.get("pod/topics-default-0")["status"]["containerStatuses"][0].clone();
        let before =
            eventually("a running engine", || Some(status()).filter(|it| it["ready"] == true));
        let id = before["containerID"].as_str().unwrap().replace("containerd://", "");
        inside(&["ctr", "task", "kill", "--signal", signal, &id], "").unwrap();
        until("the restart", || {
            status()["restartCount"].as_u64() > before["restartCount"].as_u64()
        });
    }

    pub fn secret(&self, name: &str, entry: &str) -> String {
        let secret = self.get(&format!("secret/{name}"));
        String::from_utf8(BASE64_STANDARD.decode(secret["data"][entry].as_str().unwrap()).unwrap())
            .unwrap()
    }

    /// Each write that the operator has asked for here, events aside, from the audit log.
    pub fn operator_writes(&self) -> Vec<String> {
        require_local_cluster();
        let log = inside(&["sh", "-c", "cat \"$CLUSTER_STATE/log/audit.log\""], "").unwrap();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let ours = entries.filter(|entry| {
            entry["user"]["username"] == "system:serviceaccount:topics-system:topics-operator"
                && entry["objectRef"]["namespace"] == *self.0
                && entry["objectRef"]["resource"] != "events"
        });
        ours.map(|entry| entry["requestURI"].to_string()).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let seen = self.try_kubectl("get topics,topicengines,pods,pvc,events -o wide", "");
            eprintln!("{}", seen.unwrap_or_else(|error| error));
        } else {
            self.kubectl(&format!("delete namespace {} --wait=false --ignore-not-found", self.0));
        }
    }
}
