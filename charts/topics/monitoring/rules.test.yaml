# Run with: promtool test rules rules.test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: the first tombstone fires with no earlier scrape, outlives its pod, and clears after 15 minutes
    interval: 1m
    input_series:
      - {series: 'topics_last_tombstone_timestamp_seconds{namespace="shop", topic="orders", group="billing", reason="cap"}', values: _x5 290 stale}
      - {series: 'topics_evicted_records_total{namespace="shop", topic="views", reason="cap"}', values: 0+100x30}
      - {series: 'topics_last_loss_timestamp_seconds{namespace="shop", topic="views"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: TopicGapTombstone, eval_time: 4m, exp_alerts: []}
      - alertname: TopicGapTombstone
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, topic: orders, group: billing, reason: cap}
            exp_annotations: {summary: "A reader of shop/orders met a gap (cap).", runbook_url: "docs/monitoring.md#topicgaptombstone"}
      - {alertname: TopicGapTombstone, eval_time: 21m, exp_alerts: []}

  - name: a loss fires once across a restart, and only for the group that had it
    interval: 1m
    input_series:
      - {series: 'topics_group_last_loss_timestamp_seconds{namespace="shop", topic="orders", group="slow", instance="old"}', values: 0x4 290 stale}
      - {series: 'topics_group_last_loss_timestamp_seconds{namespace="shop", topic="orders", group="slow", instance="new"}', values: _x7 290x30}
      - {series: 'topics_group_last_loss_timestamp_seconds{namespace="shop", topic="orders", group="fast"}', values: 0x30}
    alert_rule_test:
      - {alertname: TopicGroupLostRecords, eval_time: 4m, exp_alerts: []}
      - alertname: TopicGroupLostRecords
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, topic: orders, group: slow}
            exp_annotations: {summary: "Group slow of shop/orders lost records that it had not read.", runbook_url: "docs/monitoring.md#topicgrouplostrecords"}
      - {alertname: TopicGroupLostRecords, eval_time: 21m, exp_alerts: []}

  - name: a group is at risk when a loss is near and its record is over halfway out
    interval: 1m
    input_series:
      - {series: 'topics_group_seconds_to_loss{namespace="shop", topic="orders", group="slow"}', values: 600x9}
      - {series: 'topics_group_retention_used_ratio{namespace="shop", topic="orders", group="slow"}', values: 0.1 0.1 0.9x7}
      - {series: 'topics_group_seconds_to_loss{namespace="shop", topic="orders", group="keeping-up"}', values: 600x9}
      - {series: 'topics_group_retention_used_ratio{namespace="shop", topic="orders", group="keeping-up"}', values: 0.03x9}
      - {series: 'topics_group_seconds_to_loss{namespace="shop", topic="orders", group="days-to-go"}', values: 90000x9}
      - {series: 'topics_group_retention_used_ratio{namespace="shop", topic="orders", group="days-to-go"}', values: 0.9x9}
    alert_rule_test:
      - {alertname: TopicGroupAtRisk, eval_time: 2m, exp_alerts: []}
      - alertname: TopicGroupAtRisk
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: orders, group: slow}
            exp_annotations: {summary: "Group slow of shop/orders starts losing records in 10m 0s.", runbook_url: "docs/monitoring.md#topicgroupatrisk"}

  - name: work that has waited for over an hour is reported, of a queue or of a group
    interval: 1m
    input_series:
      - {series: 'topics_backlog_age_seconds{namespace="shop", topic="emails"}', values: 7200x9}
      - {series: 'topics_backlog_age_seconds{namespace="shop", topic="orders", group="slow"}', values: 7200x9}
      - {series: 'topics_backlog_age_seconds{namespace="shop", topic="orders", group="keeping-up"}', values: 5x9}
    alert_rule_test:
      - {alertname: TopicBacklogIsOld, eval_time: 2m, exp_alerts: []}
      - alertname: TopicBacklogIsOld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: emails}
            exp_annotations: {summary: "shop/emails has work that has been due for 2h 0m 0s.", runbook_url: "docs/monitoring.md#topicbacklogisold"}
          - exp_labels: {severity: warning, namespace: shop, topic: orders, group: slow}
            exp_annotations: {summary: "shop/orders has work for group slow that has been due for 2h 0m 0s.", runbook_url: "docs/monitoring.md#topicbacklogisold"}

  - name: a protected topic warns of its slow group before it refuses writes
    interval: 1m
    input_series:
      - {series: 'topics_group_cap_used_ratio{namespace="shop", topic="orders", group="slow"}', values: 0.5 0.5 0.9x7}
      - {series: 'topics_group_cap_used_ratio{namespace="shop", topic="orders", group="keeping-up"}', values: 0.1x9}
    alert_rule_test:
      - {alertname: TopicFillingWithUnread, eval_time: 2m, exp_alerts: []}
      - alertname: TopicFillingWithUnread
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: orders, group: slow}
            exp_annotations: {summary: "Records that group slow has not read fill 90% of shop/orders, which refuses writes when it is full.", runbook_url: "docs/monitoring.md#topicfillingwithunread"}

  - name: a queue is at risk, and then loses jobs, with no worker claiming
    interval: 1m
    input_series:
      - {series: 'topics_queue_seconds_to_loss{namespace="shop", topic="emails"}', values: 600x9}
      - {series: 'topics_queue_retention_used_ratio{namespace="shop", topic="emails"}', values: 0.1 0.1 0.9x7}
      - {series: 'topics_queue_last_loss_timestamp_seconds{namespace="shop", topic="emails"}', values: 0x4 290x30}
      - {series: 'topics_queue_last_loss_timestamp_seconds{namespace="shop", topic="calm"}', values: 0x30}
    alert_rule_test:
      - {alertname: TopicQueueAtRisk, eval_time: 2m, exp_alerts: []}
      - alertname: TopicQueueAtRisk
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: emails}
            exp_annotations: {summary: "Queue shop/emails starts losing jobs in 10m 0s.", runbook_url: "docs/monitoring.md#topicqueueatrisk"}
      - {alertname: TopicQueueLostJobs, eval_time: 4m, exp_alerts: []}
      - alertname: TopicQueueLostJobs
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, topic: emails}
            exp_annotations: {summary: "Queue shop/emails lost jobs that were not finished.", runbook_url: "docs/monitoring.md#topicqueuelostjobs"}
      - {alertname: TopicQueueLostJobs, eval_time: 21m, exp_alerts: []}

  - name: new dead letters fire, across a restart too, and old ones do not
    interval: 1m
    input_series:
      - {series: 'topics_dead_letters_total{namespace="shop", topic="jobs", instance="old"}', values: 7x3 stale}
      - {series: 'topics_dead_letters_total{namespace="shop", topic="jobs", instance="new"}', values: _x5 9x30}
      - {series: 'topics_group_dead_letters_total{namespace="shop", topic="orders", group="billing"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: TopicDeadLettersGrowing, eval_time: 3m, exp_alerts: []}
      - alertname: TopicDeadLettersGrowing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: jobs}
            exp_annotations: {summary: "2 jobs of shop/jobs became dead letters in 15 minutes.", runbook_url: "docs/monitoring.md#topicdeadlettersgrowing"}
          - exp_labels: {severity: warning, namespace: shop, topic: orders, group: billing}
            exp_annotations: {summary: "1 jobs of shop/orders became dead letters in 15 minutes.", runbook_url: "docs/monitoring.md#topicdeadlettersgrowing"}
      - {alertname: TopicDeadLettersGrowing, eval_time: 25m, exp_alerts: []}

  - name: a refusal fires for five minutes, even if its engine then stops
    interval: 1m
    input_series:
      - {series: 'topics_last_refusal_timestamp_seconds{namespace="shop", topic="jobs"}', values: _x8 470x20}
      - {series: 'topics_last_refusal_timestamp_seconds{namespace="shop", topic="new"}', values: _x8 470 stale}
    alert_rule_test:
      - {alertname: TopicWritesRefused, eval_time: 7m, exp_alerts: []}
      - alertname: TopicWritesRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, topic: jobs}
            exp_annotations: {summary: "Writes to shop/jobs are refused for lack of room.", runbook_url: "docs/monitoring.md#topicwritesrefused"}
          - exp_labels: {severity: critical, namespace: shop, topic: new}
            exp_annotations: {summary: "Writes to shop/new are refused for lack of room.", runbook_url: "docs/monitoring.md#topicwritesrefused"}
      - {alertname: TopicWritesRefused, eval_time: 20m, exp_alerts: []}

  - name: an engine that stays down fires in its own namespace, and a restart does not
    interval: 1m
    input_series:
      - {series: 'topics_operator_engine_up{namespace="topics-system", resource_namespace="shop", engine="default"}', values: 1 0 1 1 0x9}
    alert_rule_test:
      - {alertname: TopicEngineDown, eval_time: 2m, exp_alerts: []}
      - {alertname: TopicEngineDown, eval_time: 5m, exp_alerts: []}
      - alertname: TopicEngineDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, engine: default}
            exp_annotations: {summary: "TopicEngine shop/default is not serving.", runbook_url: "docs/monitoring.md#topicenginedown"}

  - name: only an engine that serves and is not scraped fires
    interval: 1m
    input_series:
      - {series: 'topics_operator_engine_up{namespace="topics-system", resource_namespace="shop", engine="default"}', values: 1x20}
      - {series: 'topics_operator_engine_up{namespace="topics-system", resource_namespace="shop", engine="walled"}', values: 1x20}
      - {series: 'topics_operator_engine_up{namespace="topics-system", resource_namespace="shop", engine="down"}', values: 0x20}
      - {series: 'topics_ready{namespace="shop", pod="topics-default-0"}', values: 1x20}
    alert_rule_test:
      - {alertname: TopicEngineNotScraped, eval_time: 5m, exp_alerts: []}
      - alertname: TopicEngineNotScraped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, engine: walled}
            exp_annotations: {summary: "TopicEngine shop/walled is not scraped, so its losses raise no alert.", runbook_url: "docs/monitoring.md#topicenginenotscraped"}

  - name: a start after a crash fires for 15 minutes
    interval: 1m
    input_series:
      - {series: 'topics_unclean_start_timestamp_seconds{namespace="shop", pod="topics-default-0"}', values: 0x4 290x30}
    alert_rule_test:
      - {alertname: TopicEngineUncleanRestart, eval_time: 4m, exp_alerts: []}
      - alertname: TopicEngineUncleanRestart
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: topics-default-0}
            exp_annotations: {summary: "Engine shop/topics-default-0 started after a crash.", runbook_url: "docs/monitoring.md#topicengineuncleanrestart"}
      - {alertname: TopicEngineUncleanRestart, eval_time: 21m, exp_alerts: []}

  - name: a volume fires when it is nearly full, or will be within hours
    interval: 1m
    input_series:
      - {series: 'topics_volume_bytes{namespace="shop", pod="low"}', values: 1000x70}
      - {series: 'topics_volume_free_bytes{namespace="shop", pod="low"}', values: 120x70}
      - {series: 'topics_volume_bytes{namespace="shop", pod="falling"}', values: 1000x70}
      - {series: 'topics_volume_free_bytes{namespace="shop", pod="falling"}', values: 500-5x70}
      - {series: 'topics_volume_bytes{namespace="shop", pod="steady"}', values: 1000x70}
      - {series: 'topics_volume_free_bytes{namespace="shop", pod="steady"}', values: 300x70}
      - {series: 'topics_volume_bytes{namespace="shop", pod="roomy"}', values: 1000x70}
      - {series: 'topics_volume_free_bytes{namespace="shop", pod="roomy"}', values: 990-5x70}
    alert_rule_test:
      - {alertname: TopicVolumeFilling, eval_time: 5m, exp_alerts: []}
      - alertname: TopicVolumeFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: low}
            exp_annotations: {summary: "The volume of shop/low has 12% left.", runbook_url: "docs/monitoring.md#topicvolumefilling"}
          - exp_labels: {severity: warning, namespace: shop, pod: falling}
            exp_annotations: {summary: "The volume of shop/falling has 30% left.", runbook_url: "docs/monitoring.md#topicvolumefilling"}

  - name: a backup fires an hour after it was due, whatever the schedule
    interval: 1m
    input_series:
      - {series: 'topics_backup_due_timestamp_seconds{namespace="shop", pod="failing"}', values: 600x90}
      - {series: 'topics_backup_due_timestamp_seconds{namespace="shop", pod="daily"}', values: 86400x90}
    alert_rule_test:
      - {alertname: TopicBackupStale, eval_time: 60m, exp_alerts: []}
      - alertname: TopicBackupStale
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: failing}
            exp_annotations: {summary: "The backup of shop/failing is 1h 10m 0s overdue.", runbook_url: "docs/monitoring.md#topicbackupstale"}

  - name: a failover fires at once, and for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'topics_failover_timestamp_seconds{namespace="shop", pod="topics-default-0"}', values: 0 0 100x30}
    alert_rule_test:
      - {alertname: TopicEngineFailedOver, eval_time: 1m, exp_alerts: []}
      - alertname: TopicEngineFailedOver
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, pod: topics-default-0}
            exp_annotations: {summary: "Engine shop/topics-default-0 went on from its archive after losing its volume.", runbook_url: "docs/monitoring.md#topicenginefailedover"}
      - {alertname: TopicEngineFailedOver, eval_time: 18m, exp_alerts: []}

  - name: an archive that stays far behind fires, and one that ships seldom does not
    interval: 1m
    input_series:
      - {series: 'topics_archive_lag_seconds{namespace="shop", pod="topics-default-0"}', values: 0+60x10}
      - {series: 'topics_archive_ship_interval_seconds{namespace="shop", pod="topics-default-0"}', values: 1x10}
      - {series: 'topics_archive_lag_seconds{namespace="shop", pod="topics-slow-0"}', values: 55x10}
      - {series: 'topics_archive_ship_interval_seconds{namespace="shop", pod="topics-slow-0"}', values: 60x10}
    alert_rule_test:
      - {alertname: TopicArchiveLagging, eval_time: 2m, exp_alerts: []}
      - alertname: TopicArchiveLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: topics-default-0}
            exp_annotations: {summary: "The archive of shop/topics-default-0 is 3m 0s behind.", runbook_url: "docs/monitoring.md#topicarchivelagging"}

  - name: damage fires at once
    interval: 1m
    input_series:
      - {series: 'topics_corrupt_extents{namespace="shop", pod="topics-default-0"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: TopicCorruptionFound, eval_time: 1m, exp_alerts: []}
      - alertname: TopicCorruptionFound
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, pod: topics-default-0}
            exp_annotations: {summary: "Data on the volume of shop/topics-default-0 is damaged.", runbook_url: "docs/monitoring.md#topiccorruptionfound"}

  - name: a Topic or an engine that stays stalled fires in its own namespace
    interval: 1m
    input_series:
      - {series: 'topics_operator_topic_stalled{namespace="topics-system", resource_namespace="shop", topic="orders", reason="ChangeHeld"}', values: 1x20}
      - {series: 'topics_operator_topic_stalled{namespace="topics-system", resource_namespace="shop", topic="mended", reason="InvalidSpec"}', values: 1x3 stale}
      - {series: 'topics_operator_engine_stalled{namespace="topics-system", resource_namespace="shop", engine="default", reason="VolumeLost"}', values: 1x20}
    alert_rule_test:
      - {alertname: TopicStalled, eval_time: 5m, exp_alerts: []}
      - alertname: TopicStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: orders, reason: ChangeHeld}
            exp_annotations: {summary: "Topic shop/orders is stalled (ChangeHeld).", runbook_url: "docs/monitoring.md#topicstalled"}
          - exp_labels: {severity: warning, namespace: shop, engine: default, reason: VolumeLost}
            exp_annotations: {summary: "TopicEngine shop/default is stalled (VolumeLost).", runbook_url: "docs/monitoring.md#topicstalled"}

  - name: a handover is quiet, and no leader fires
    interval: 1m
    input_series:
      - {series: 'topics_operator_leader{pod="a"}', values: 1x4 0x40}
      - {series: 'topics_operator_leader{pod="b"}', values: 0x5 1x14 0x30}
    alert_rule_test:
      - {alertname: TopicOperatorDown, eval_time: 19m, exp_alerts: []}
      - alertname: TopicOperatorDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No operator leads, or none is scraped, so an engine that is down raises no alert.", runbook_url: "docs/monitoring.md#topicoperatordown"}
