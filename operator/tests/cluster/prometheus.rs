//! A real Prometheus on the node, with the chart's rules and its scrape config.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::until;

use crate::harness::{ROOT, inside, run};

const ADDRESS: &str = "127.0.0.1:19090";

pub fn shipped(file: &str) -> String {
    fs::read_to_string(format!("{ROOT}/charts/topics/monitoring/{file}")).unwrap()
}

/// What `role: pod` would find, since Debian builds Prometheus without Kubernetes discovery.
fn targets() -> Value {
    let pods: Value = serde_json::from_str(&run("kubectl get pods -A -o json").unwrap()).unwrap();
    let (items, mut targets) =
        (|list: &Value| list.as_array().cloned().unwrap_or_default(), Vec::new());
    for pod in items(&pods["items"]) {
        let containers =
            [items(&pod["spec"]["initContainers"]), items(&pod["spec"]["containers"])].concat();
        let Some(address) = pod["status"]["podIP"].as_str() else { continue };
        for port in containers.iter().flat_map(|it| items(&it["ports"])) {
            let labels = json!({
                "__meta_kubernetes_namespace": pod["metadata"]["namespace"],
                "__meta_kubernetes_pod_name": pod["metadata"]["name"],
                "__meta_kubernetes_pod_phase": pod["status"]["phase"],
                "__meta_kubernetes_pod_label_app_kubernetes_io_name": pod["metadata"]["labels"]["app.kubernetes.io/name"],
                "__meta_kubernetes_pod_container_port_name": port["name"],
            });
            targets.push(json!({"targets": [format!("{address}:{}", port["containerPort"])], "labels": labels}));
        }
    }
    targets.into()
}

pub struct Prometheus {
    process_id: String,
    folder: TempDir,
}

impl Prometheus {
    /// It scrapes the pods that are running now.
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let scrapes = shipped("scrape.yaml").replace(
            "kubernetes_sd_configs:\n      - role: pod",
            &format!("static_configs: {}", targets()),
        );
        let config = format!(
            "global: {{scrape_interval: 2s, evaluation_interval: 2s}}\nrule_files: [rules.yaml]\n{scrapes}"
        );
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        fs::write(folder.path().join("rules.yaml"), shipped("rules.yaml")).unwrap();
        let start = format!(
            "cd {}; prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={ADDRESS} >log 2>&1 & echo $!",
            folder.path().display()
        );
        let prometheus = Prometheus {
            process_id: inside(&["sh", "-c", &start], "").unwrap().trim().into(),
            folder,
        };
        until("Prometheus", || inside(&["curl", "-sf", &format!("{ADDRESS}/-/ready")], "").is_ok());
        prometheus
    }

    #[track_caller]
    pub fn get(&self, path: &str, query: &str) -> Value {
        let call = [
            "curl",
            "-sG",
            &format!("{ADDRESS}/api/v1/{path}"),
            "--data-urlencode",
            &format!("query={query}"),
        ];
        let mut reply: Value = serde_json::from_str(&inside(&call, "").unwrap()).unwrap();
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        reply["data"].take()
    }

    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        self.get("query", query)["result"].as_array().unwrap().clone()
    }

    /// Every alert that has ever fired in a namespace: its name, topic and group.
    pub fn fired(&self, namespace: &str) -> Vec<String> {
        let all = self.query(&format!(
            r#"max_over_time(ALERTS{{namespace="{namespace}", alertstate="firing"}}[1h])"#
        ));
        let words = |it: &Value| {
            Vec::from_iter(
                ["alertname", "topic", "group"]
                    .iter()
                    .filter_map(|label| it["metric"][label].as_str()),
            )
            .join(" ")
        };
        let mut fired = Vec::from_iter(all.iter().map(words));
        fired.sort();
        fired
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = inside(&["kill", "-KILL", &self.process_id], "");
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}
