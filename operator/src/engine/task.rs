//! Carrying out a [`Task`]: stopping the engine, running one of its commands on its volume, and starting
//! it again. Each step is in the status, so a new leader goes on where the last one was.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, LogParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{EngineDetails, TASK, Task, TaskDetails, TaskOutcome, TopicEngine};

use super::health::{self, RUNNING_TASK};
use super::pod::{CONTAINER, claim_of};
use crate::cluster::Cluster;
use crate::names::ENGINE_LABEL;
use crate::status::now_in_seconds;
use crate::verdict::{Phase, Step, Verdict};

/// One name for a whole namespace, so that the operator needs the right to read no other pod's log.
const POD: &str = "topics-task";
/// How long the engine has to stop, and the task to start.
const START_WITHIN: SignedDuration = SignedDuration::from_mins(3);
const END_WITHIN: SignedDuration = SignedDuration::from_hours(12);
const MAX_LINES: i64 = 100;
const MAX_OUTPUT_BYTES: i64 = 64 << 10;

/// What one reconcile has seen of an engine.
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub engine: &'a TopicEngine,
    /// Of the engine's pod.
    pub template: &'a Value,
    pub claim: &'a str,
    pub has_pod: bool,
    pub has_archive: bool,
    pub is_taking_over: bool,
}

fn end(task: &mut TaskDetails, outcome: TaskOutcome, why: impl Into<String>) {
    task.outcome = Some(outcome);
    task.output = vec![why.into()];
}

impl Site<'_> {
    fn pods(&self) -> Api<Pod> {
        self.cluster.api(&self.engine.namespace().unwrap_or_default())
    }

    /// Takes the next step of a task, if there is one. It returns why the engine must be stopped, if it must.
    pub async fn step(&self, details: &mut EngineDetails) -> Step<Option<Verdict>> {
        let request = self.engine.annotations().get(TASK);
        if request.is_none() && details.task.is_none() {
            return Ok(None);
        }
        let stopped = Phase::Reconciling.because(
            RUNNING_TASK,
            "the engine is stopped for a verify or a repair, and starts again by itself",
        );
        let found = self.pods().get_opt(POD).await?;
        let pod = found
            .as_ref()
            .filter(|pod| pod.labels().get(ENGINE_LABEL) == self.engine.metadata.name.as_ref());

        if let Some(task) = details.task.as_mut().filter(|task| task.outcome.is_none()) {
            // The pod stays until the status has its outcome, or a failure to write that would run it again.
            match request {
                Some(request) if *request == task.request => self.advance(task, pod).await?,
                _ => end(task, TaskOutcome::Cancelled, "it was cancelled"),
            }
            return Ok(Some(stopped));
        }
        if let Some(pod) = pod {
            if pod.metadata.deletion_timestamp.is_none() {
                self.cluster.delete_pod(pod, DeleteParams::default()).await?;
            }
            // One on a node that has died never goes, and must not hold up a successor.
            return Ok(Some(stopped).filter(|_| claim_of(pod) == Some(self.claim)));
        }
        let is_new =
            |request: &&String| details.task.as_ref().is_none_or(|last| last.request != **request);
        let Some(request) = request.filter(is_new) else { return Ok(None) };
        let task = details.task.insert(TaskDetails::new(request.clone(), now_in_seconds()));
        let refusal = match Task::of(request) {
            None => Some("there is no such task"),
            Some(_) if found.is_some() => {
                Some("another engine's task has the namespace's pod topics-task; wait for that")
            }
            Some(_) if self.is_taking_over => Some("the engine is being taken over"),
            Some(task) => task.refusal(self.has_archive),
        };
        refusal.inspect(|why| end(task, TaskOutcome::Failed, *why));
        Ok(Some(stopped).filter(|_| refusal.is_none()))
    }

    async fn advance(&self, task: &mut TaskDetails, pod: Option<&Pod>) -> Step<()> {
        let age = Timestamp::now().duration_since(task.started_at.0);
        let outcome = match pod.and_then(|pod| pod.status.as_ref()?.phase.as_deref()) {
            Some("Succeeded") => TaskOutcome::Succeeded,
            Some("Failed") => TaskOutcome::Failed,
            phase => {
                match phase {
                    _ if self.is_taking_over => {
                        end(task, TaskOutcome::Cancelled, "the engine is being taken over")
                    }
                    _ if age > END_WITHIN => end(
                        task,
                        TaskOutcome::Failed,
                        format!("it did not end within {END_WITHIN:#}"),
                    ),
                    Some("Running") => task.output = self.last_lines(1).await,
                    _ if age > START_WITHIN => {
                        let cause = health::trouble_of(self.claim, pod)
                            .map(|it| it.message)
                            .or(task.output.pop());
                        let cause = cause.as_deref().unwrap_or("the engine's pod did not stop");
                        end(
                            task,
                            TaskOutcome::Failed,
                            format!("it did not start within {START_WITHIN:#}: {cause}"),
                        );
                    }
                    _ if pod.is_none() && !self.has_pod => self.start(task).await?,
                    _ => {}
                }
                return Ok(());
            }
        };
        task.outcome = Some(outcome);
        task.output = self.last_lines(MAX_LINES).await;
        Ok(())
    }

    /// The pod is the engine's own, with a command in place of serving.
    async fn start(&self, task: &mut TaskDetails) -> Step<()> {
        let mut pod = self.template.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = POD.into();
        metadata["ownerReferences"] = json!([self.engine.owner_ref(&())]);
        // So that no Service sends it requests, and nothing scrapes it.
        metadata["labels"]["app.kubernetes.io/name"] = POD.into();
        metadata["annotations"]["prometheus.io/scrape"] = "false".into();
        pod["spec"]["restartPolicy"] = "Never".into();
        // Each command may be killed at any point.
        pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
        let container = &mut pod["spec"]["containers"][0];
        container["args"] = json!([Task::of(&task.request).map(Task::word)]);
        for of_a_server in ["readinessProbe", "livenessProbe", "ports"] {
            container[of_a_server].take();
        }
        let pod = serde_json::from_value(pod).map_err(Verdict::unexpected)?;
        match self.pods().create(&PostParams::default(), &pod).await {
            // A quota may still count the engine's pod, so it is tried again.
            Err(kube::Error::Api(status)) => {
                task.output = vec![format!("its pod is refused: {}", status.message)]
            }
            created => _ = created?,
        }
        Ok(())
    }

    /// A log that cannot be read must not keep the engine stopped.
    async fn last_lines(&self, count: i64) -> Vec<String> {
        let which = LogParams {
            container: Some(CONTAINER.into()),
            tail_lines: Some(count),
            limit_bytes: Some(MAX_OUTPUT_BYTES),
            ..Default::default()
        };
        match self.pods().logs(POD, &which).await {
            Ok(log) => log.lines().map(str::to_owned).collect(),
            Err(error) => vec![format!("its output cannot be read: {}", Verdict::from(error))],
        }
    }
}
