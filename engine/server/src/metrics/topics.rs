//! The figures of each topic, group and router.

use topics_protocol::{
    Backlog, GroupState, QueueLoss, QueueState, Reason, RouterState, TopicState,
};
use topics_service::metrics::{Families, label, seconds};
use topics_store::{Counters, Pool};

pub(super) fn routers(families: &mut Families, routers: &[RouterState]) {
    let mut per_router = |name, help, value: fn(&RouterState) -> u64| {
        let sample = |it: &RouterState| (vec![label("router", &it.router)], value(it) as f64);
        families.add(name, help, routers.iter().map(sample));
    };
    per_router("topics_router_forwarded_total", "Records copied.", |it| it.forwarded_total);
    per_router("topics_router_lag_records", "Records of the source still to do.", |it| it.lag);
    per_router("topics_router_paused", "1 while it cannot go on.", |it| it.paused.is_some().into());
}

pub(super) fn groups(families: &mut Families, groups: &[GroupState]) {
    let mut per_group = |name, help, value: fn(&GroupState) -> Option<f64>| {
        let sample = |it: &GroupState| {
            Some((vec![label("topic", &it.topic), label("group", &it.group)], value(it)?))
        };
        families.add(name, help, groups.iter().filter_map(sample));
    };
    per_group(
        "topics_group_lost_records_total",
        "Records that went before the group had settled them.",
        |it| Some(it.lost_records as f64),
    );
    per_group("topics_group_gaps_total", "Times that the group began to lose.", |it| {
        Some(it.gaps as f64)
    });
    per_group(
        "topics_group_last_loss_timestamp_seconds",
        "When the group last lost anything, or 0. Kept across restarts.",
        |it| Some(seconds(it.last_loss_ts.unwrap_or(0))),
    );
    per_group("topics_group_dead_letters_total", "Jobs copied to the dead letter.", |it| {
        Some(it.dead_lettered as f64)
    });
    per_group("topics_group_lag_records", "Live records not yet settled.", |it| {
        Some(it.lag as f64)
    });
    per_group("topics_group_pending_records", "Records claimed and not acked.", |it| {
        Some(it.pending as f64)
    });
    per_group(
        "topics_group_seconds_to_loss",
        "Until its oldest unsettled record goes, if one is at risk.",
        |it| it.seconds_to_loss,
    );
    per_group(
        "topics_group_retention_used_ratio",
        "How far that record is on its way out.",
        |it| it.retention_used,
    );
    per_group(
        "topics_group_cap_used_ratio",
        "With protect_unread: how much of a cap its unsettled records fill. Writes fail at 1.",
        |it| it.cap_used,
    );
}

pub(super) fn backlogs(families: &mut Families, pools: &[(Pool<'_>, Backlog)]) {
    let mut per_pool = |name, help, value: fn(&Backlog) -> f64| {
        let sample = |(Pool { topic, group }, backlog): &(Pool<'_>, Backlog)| {
            let labels =
                [label("topic", topic)].into_iter().chain(group.map(|group| label("group", group)));
            (labels.collect(), value(backlog))
        };
        families.add(name, help, pools.iter().map(sample));
    };
    per_pool(
        "topics_backlog_records",
        "Jobs of a queue or a group that are due, leased or waiting for a retry.",
        |it| it.backlog as f64,
    );
    per_pool(
        "topics_backlog_age_seconds",
        "How long the first of those has been due, or 0.",
        |it| it.oldest_age_seconds,
    );
}

type Figures = (TopicState, Counters);

pub(super) fn topics(families: &mut Families, topics: &[Figures]) {
    let mut per_topic = |name, help, value: fn(&Figures) -> f64| {
        let sample = |topic: &Figures| (vec![label("topic", &topic.0.topic)], value(topic));
        families.add(name, help, topics.iter().map(sample));
    };
    per_topic("topics_topic_head_seq", "The last seq issued.", |it| it.0.head_seq.0 as f64);
    per_topic("topics_topic_earliest_seq", "The first live seq.", |it| it.0.earliest_seq.0 as f64);
    per_topic("topics_topic_records_live", "Live records.", |it| it.0.count as f64);
    per_topic("topics_topic_bytes_live", "Data plus meta of live records.", |it| it.0.bytes as f64);
    per_topic(
        "topics_last_loss_timestamp_seconds",
        "When a gap last opened or grew, or 0. Kept across restarts.",
        |it| seconds(it.1.last_loss_ts),
    );
    per_topic("topics_appended_records_total", "Records written.", |it| {
        it.1.appended_records as f64
    });
    per_topic("topics_refused_writes_total", "Writes refused for lack of room.", |it| {
        it.1.refused_writes as f64
    });

    let mut per_queue = |name, help, value: fn(QueueState) -> u64| {
        let sample = |(state, _): &Figures| {
            Some((vec![label("topic", &state.topic)], value(state.queue?) as f64))
        };
        families.add(name, help, topics.iter().filter_map(sample));
    };
    per_queue("topics_topic_queue_ready", "Jobs that are due and not leased.", |it| it.ready);
    per_queue("topics_topic_queue_in_flight", "Jobs under a lease.", |it| it.in_flight);
    per_queue("topics_dead_letters_total", "Jobs moved to the dead letter.", |it| it.dead_lettered);
    let queues = topics.iter().filter(|(state, _)| state.queue.is_some());
    let scheduled =
        queues.map(|(state, _)| (vec![label("topic", &state.topic)], state.scheduled as f64));
    families.add("topics_topic_queue_scheduled", "Jobs whose time has not come.", scheduled);
    queue_losses(families, topics);
    losses(families, topics);
}

fn queue_losses(families: &mut Families, topics: &[Figures]) {
    let mut per_queue = |name, help, value: fn(QueueLoss) -> Option<f64>| {
        let sample = |(state, _): &Figures| {
            Some((vec![label("topic", &state.topic)], value(state.queue_loss?)?))
        };
        families.add(name, help, topics.iter().filter_map(sample));
    };
    per_queue("topics_queue_lost_records_total", "Jobs that went before they were acked.", |it| {
        Some(it.lost_records as f64)
    });
    per_queue("topics_queue_gaps_total", "Times that the queue began to lose.", |it| {
        Some(it.gaps as f64)
    });
    per_queue(
        "topics_queue_last_loss_timestamp_seconds",
        "When the queue last lost anything, or 0. Kept across restarts.",
        |it| Some(seconds(it.last_loss_ts.unwrap_or(0))),
    );
    per_queue(
        "topics_queue_seconds_to_loss",
        "Until its oldest job goes, if one is at risk.",
        |it| it.seconds_to_loss,
    );
    per_queue("topics_queue_retention_used_ratio", "How far that job is on its way out.", |it| {
        it.retention_used
    });
}

fn losses(families: &mut Families, topics: &[Figures]) {
    let told = topics.iter().flat_map(|(state, counters)| {
        counters.last_tombstones.iter().map(|(group, (reason, ts))| {
            let labels = [("topic", &*state.topic), ("group", group), ("reason", reason.as_str())];
            (labels.map(|(name, value)| label(name, value)).into(), seconds(*ts))
        })
    });
    families.add(
        "topics_last_tombstone_timestamp_seconds",
        "When a reader that had a position was last given a tombstone.",
        told,
    );
    let refused = topics.iter().filter_map(|(state, counters)| {
        Some((vec![label("topic", &state.topic)], seconds(counters.last_refusal_ts?)))
    });
    families.add(
        "topics_last_refusal_timestamp_seconds",
        "When a write was last refused for lack of room.",
        refused,
    );
    // Every series starts at 0, so that its first increase can be seen.
    let mut per_reason = |name, help, reasons: &[Reason], value: fn(&Counters, Reason) -> u64| {
        let samples = topics.iter().flat_map(|(state, counters)| {
            reasons.iter().map(move |reason| {
                let labels = vec![label("topic", &state.topic), label("reason", reason.as_str())];
                (labels, value(counters, *reason) as f64)
            })
        });
        families.add(name, help, samples);
    };
    per_reason(
        "topics_evicted_records_total",
        "Records evicted by a cap or the TTL.",
        &[Reason::Cap, Reason::Ttl],
        |counters, reason| counters.evicted_records.get(&reason).copied().unwrap_or(0),
    );
    per_reason(
        "topics_tombstones_total",
        "Tombstones given to readers that had a position.",
        Reason::ALL,
        |counters, reason| counters.tombstones.get(&reason).copied().unwrap_or(0),
    );
}
