# Every target needs the labels `namespace` and `pod`. Rules take the max over targets, so an alert
# outlives its engine's pod, and a target that is scraped twice changes nothing.
groups:
  - name: topics-loss
    rules:
      - alert: TopicGapTombstone
        expr: time() - max by (namespace, topic, group, reason) (max_over_time(topics_last_tombstone_timestamp_seconds[15m])) < 900
        labels: {severity: critical}
        annotations:
          summary: "A reader of {{ $labels.namespace }}/{{ $labels.topic }} met a gap ({{ $labels.reason }})."
          runbook_url: docs/monitoring.md#topicgaptombstone

      - alert: TopicGroupLostRecords
        expr: time() - max by (namespace, topic, group) (max_over_time(topics_group_last_loss_timestamp_seconds[15m]) > 0) < 900
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.topic }} lost records that it had not read."
          runbook_url: docs/monitoring.md#topicgrouplostrecords

      # Where a topic keeps under an hour, every reader is that near to a loss. So the record must
      # also be over halfway out.
      - alert: TopicGroupAtRisk
        expr: |
          max by (namespace, topic, group) (topics_group_seconds_to_loss) < 3600
          and max by (namespace, topic, group) (topics_group_retention_used_ratio) > 0.5
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.topic }} starts losing records in {{ $value | humanizeDuration }}."
          runbook_url: docs/monitoring.md#topicgroupatrisk

      - alert: TopicBacklogIsOld
        expr: max by (namespace, topic, group) (topics_backlog_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topic }} has work{{ with $labels.group }} for group {{ . }}{{ end }} that has been due for {{ $value | humanizeDuration }}."
          runbook_url: docs/monitoring.md#topicbacklogisold

      - alert: TopicFillingWithUnread
        expr: max by (namespace, topic, group) (topics_group_cap_used_ratio) > 0.8
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Records that group {{ $labels.group }} has not read fill {{ $value | humanizePercentage }} of {{ $labels.namespace }}/{{ $labels.topic }}, which refuses writes when it is full."
          runbook_url: docs/monitoring.md#topicfillingwithunread

      - alert: TopicQueueLostJobs
        expr: time() - max by (namespace, topic) (max_over_time(topics_queue_last_loss_timestamp_seconds[15m]) > 0) < 900
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.namespace }}/{{ $labels.topic }} lost jobs that were not finished."
          runbook_url: docs/monitoring.md#topicqueuelostjobs

      - alert: TopicQueueAtRisk
        expr: |
          max by (namespace, topic) (topics_queue_seconds_to_loss) < 3600
          and max by (namespace, topic) (topics_queue_retention_used_ratio) > 0.5
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.namespace }}/{{ $labels.topic }} starts losing jobs in {{ $value | humanizeDuration }}."
          runbook_url: docs/monitoring.md#topicqueueatrisk

      - record: topic_group:topics_dead_letters:max
        expr: max by (namespace, topic, group) (topics_dead_letters_total or topics_group_dead_letters_total)

      - alert: TopicDeadLettersGrowing
        expr: topic_group:topics_dead_letters:max - min_over_time(topic_group:topics_dead_letters:max[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.namespace }}/{{ $labels.topic }} became dead letters in 15 minutes."
          runbook_url: docs/monitoring.md#topicdeadlettersgrowing

      - alert: TopicWritesRefused
        expr: time() - max by (namespace, topic) (max_over_time(topics_last_refusal_timestamp_seconds[5m])) < 300
        labels: {severity: critical}
        annotations:
          summary: "Writes to {{ $labels.namespace }}/{{ $labels.topic }} are refused for lack of room."
          runbook_url: docs/monitoring.md#topicwritesrefused

  - name: topics-engines
    rules:
      - record: engine:topics_operator_engine_up:max
        expr: max by (namespace, engine) (label_replace(topics_operator_engine_up, "namespace", "$1", "resource_namespace", "(.*)"))

      - alert: TopicEngineDown
        expr: engine:topics_operator_engine_up:max == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "TopicEngine {{ $labels.namespace }}/{{ $labels.engine }} is not serving."
          runbook_url: docs/monitoring.md#topicenginedown

      - alert: TopicEngineNotScraped
        expr: engine:topics_operator_engine_up:max == 1 unless on (namespace, engine) label_replace(topics_ready, "engine", "$1", "pod", "topics-(.*)-0")
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "TopicEngine {{ $labels.namespace }}/{{ $labels.engine }} is not scraped, so its losses raise no alert."
          runbook_url: docs/monitoring.md#topicenginenotscraped

      - alert: TopicEngineUncleanRestart
        expr: time() - max by (namespace, pod) (max_over_time(topics_unclean_start_timestamp_seconds[15m]) > 0) < 900
        labels: {severity: warning}
        annotations:
          summary: "Engine {{ $labels.namespace }}/{{ $labels.pod }} started after a crash."
          runbook_url: docs/monitoring.md#topicengineuncleanrestart

      - alert: TopicEngineFailedOver
        expr: time() - max by (namespace, pod) (topics_failover_timestamp_seconds > 0) < 900
        labels: {severity: critical}
        annotations:
          summary: "Engine {{ $labels.namespace }}/{{ $labels.pod }} went on from its archive after losing its volume."
          runbook_url: docs/monitoring.md#topicenginefailedover

      - alert: TopicArchiveLagging
        expr: max by (namespace, pod) (topics_archive_lag_seconds >= 10 * topics_archive_ship_interval_seconds)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanizeDuration }} behind."
          runbook_url: docs/monitoring.md#topicarchivelagging

      - alert: TopicVolumeFilling
        expr: |
          max by (namespace, pod) (
            topics_volume_free_bytes / topics_volume_bytes < 0.15
            or (topics_volume_free_bytes / topics_volume_bytes < 0.4 and predict_linear(topics_volume_free_bytes[1h], 6 * 3600) < 0)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizePercentage }} left."
          runbook_url: docs/monitoring.md#topicvolumefilling

      - alert: TopicBackupStale
        expr: time() - max by (namespace, pod) (topics_backup_due_timestamp_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backup of {{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanizeDuration }} overdue."
          runbook_url: docs/monitoring.md#topicbackupstale

      - alert: TopicCorruptionFound
        expr: max by (namespace, pod) (topics_corrupt_extents) > 0
        labels: {severity: critical}
        annotations:
          summary: "Data on the volume of {{ $labels.namespace }}/{{ $labels.pod }} is damaged."
          runbook_url: docs/monitoring.md#topiccorruptionfound

  - name: topics-operator
    rules:
      - alert: TopicStalled
        expr: max by (namespace, topic, engine, reason) (label_replace(topics_operator_topic_stalled or topics_operator_engine_stalled, "namespace", "$1", "resource_namespace", "(.*)"))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ if $labels.topic }}Topic{{ else }}TopicEngine{{ end }} {{ $labels.namespace }}/{{ $labels.topic }}{{ $labels.engine }} is stalled ({{ $labels.reason }})."
          runbook_url: docs/monitoring.md#topicstalled

      - alert: TopicOperatorDown
        expr: absent(topics_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No operator leads, or none is scraped, so an engine that is down raises no alert."
          runbook_url: docs/monitoring.md#topicoperatordown
