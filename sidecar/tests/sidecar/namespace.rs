//! Engines as the operator runs them, with this in the operator's and the kubelet's place.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{Authority, Call, Process, SigningKey, until};

use crate::harness::{Engine, sidecar};

pub struct Namespace {
    pub name: &'static str,
    pub authority: Authority,
    pub key: SigningKey,
    /// Named `0`, `1` and so on. The first is the directory too.
    pub engines: Vec<Engine>,
    pub policy: Value,
    files: TempDir,
}

impl Namespace {
    /// Each of `engines` is one's part of the policy. Its topics are made too, and `jobs` is a queue.
    pub fn new(name: &'static str, engines: &[Value]) -> Self {
        let (authority, key, files) =
            (Authority::generate(), SigningKey::generate("first"), TempDir::new().unwrap());
        let policy = json!({"namespace": name, "signing_keys": [key.public()]});
        let mut namespace = Namespace { name, authority, key, engines: Vec::new(), policy, files };
        namespace.certify();
        let flags = ["tls-cert-file", "tls-key-file", "operator-ca-file"]
            .map(|it| format!("--{it}={}", namespace.path(it)));
        for (at, holdings) in engines.iter().enumerate() {
            let engine = Engine::start(&flags.each_ref().map(String::as_str));
            let known = &mut namespace.policy["engines"][at.to_string()];
            *known = holdings.clone();
            known["url"] = engine.url().replace("http", "https").into();
            namespace.engines.push(engine);
            namespace.as_operator(at, "PUT /v0/volume").ok();
            until("the store", || namespace.as_operator(at, "GET /readyz").send().status == 200);
            for topic in holdings["topics"].as_object().into_iter().flat_map(|it| it.keys()) {
                let kind = if topic == "jobs" { "queue" } else { "log" };
                namespace
                    .as_operator(at, &format!("PUT /v0/topics/{topic}"))
                    .json(json!({"type": kind}))
                    .ok();
            }
        }
        (0..engines.len()).for_each(|at| namespace.deliver(at));
        namespace
    }

    pub fn path(&self, file: &str) -> String {
        self.files.path().join(file).display().to_string()
    }

    pub fn certify(&self) {
        let (certificate, key) = self.authority.issue(false);
        for (file, text) in [
            ("tls-cert-file", &certificate),
            ("tls-key-file", &key),
            ("operator-ca-file", &self.authority.certificate),
        ] {
            fs::write(self.path(file), text).unwrap();
        }
    }

    pub fn deliver(&self, at: usize) {
        let mut policy = self.policy.clone();
        policy["engine"] = at.to_string().into();
        self.as_operator(at, "PUT /v0/policy").json(policy).ok();
    }

    pub fn as_operator(&self, at: usize, line: &str) -> Call {
        self.engines[at].call(line).tls(self.authority.client(Some(&self.authority.issue(true))))
    }

    /// To the first engine, round the sidecar.
    pub fn directly(&self, line: &str) -> Call {
        self.engines[0].call(line).tls(self.authority.client(None))
    }

    /// `account` is `namespace:name`.
    pub fn token(&self, account: &str) -> String {
        self.key.token(account, &format!("topics.dev/{}", self.name), 600)
    }

    /// The sidecar's flag for this namespace. The token's file is named for the account.
    pub fn place(&self, account: &str) -> String {
        fs::write(self.path(account), self.token(account)).unwrap();
        format!(
            "--namespace={}={}",
            self.policy["engines"]["0"]["url"].as_str().unwrap(),
            self.path(account)
        )
    }

    pub fn pod(&self, account: &str) -> Process {
        sidecar(&[
            &self.place(account),
            "--ca-file",
            &self.path("operator-ca-file"),
            "--wait-ms=3000",
        ])
    }
}

pub fn rule(account: &str, allow: &[&str]) -> Value {
    let (namespace, name) = account.split_once(':').unwrap();
    json!({"namespace": namespace, "service_account": Some(name).filter(|it| *it != "*"), "allow": allow})
}
