//! Moves a stopped sink deliberately: back, forward, or across a gap.
//!
//! A rewind is a `plan`, which only reads, and then its application. The plan goes to a `target`, and for a replica
//! looks out for `keyless` tables.

mod keyless;
mod plan;
mod stopped;
mod target;

use std::collections::BTreeSet;
use std::sync::Arc;

use deltafan_core::{Checkpoint, Destination, Failure, Offset, Partition, ReplicaSink, Rewind};
use deltafan_engine::dead_letter::{Seek, StateTopic, note_remade, note_seeks};
use deltafan_engine::delivery::{Progress, Start, under_former_leaders};
use deltafan_engine::pattern::Patterns;
use deltafan_engine::ports::{Checkpoints, Group, Topics};
use deltafan_kafka::Cluster;

pub use self::plan::{Move, Plan};
pub use self::stopped::ensure_stopped;
pub use self::target::Target;
use crate::config::SinkConfig;
use crate::factory::Factory;
use crate::sink_group::SinkGroup;

pub struct Request {
    pub to: Target,
    /// The topics, or partitions as `topic[2]`, to move in. None means all.
    pub only: Patterns,
    pub empty_keyless: bool,
}

pub struct Rewinder<'a> {
    factory: &'a Factory,
    sink: &'a SinkConfig,
    replica: Option<Arc<dyn ReplicaSink>>,
    cluster: Arc<Cluster>,
    group: SinkGroup,
}

impl<'a> Rewinder<'a> {
    pub fn new(
        factory: &'a Factory,
        sink: &'a SinkConfig,
        destination: Destination,
        cluster: Arc<Cluster>,
    ) -> Result<Self, Failure> {
        let group = SinkGroup::unjoined(cluster.clone(), (&factory.config, sink))?;
        Ok(Self { factory, sink, replica: destination.replica().cloned(), cluster, group })
    }

    /// Works out what the request would do, or why it must not be done. It changes nothing.
    pub async fn plan(&self, request: &Request) -> Result<Plan, Failure> {
        ensure_stopped(&self.cluster, self.sink).await?;
        let topics = self.factory.config.subscription.resolve(&*self.cluster).await?;
        let mut stored = self.positions(&topics.partitions()).await?;
        let remade = self.remade(&topics, &stored).await?;
        let partitions = choose(&topics, &request.only, &remade)?;
        let never_ran = stored.is_empty() && remade.is_empty();
        if never_ran && self.sink.policy.start == Start::Latest && partitions != topics.partitions() {
            let message =
                "the sink has no position yet, and would read the other topics whole despite start = \"latest\"";
            return Err(Failure::blocked("no_offsets", message).with_fix("first rewind it --to latest without --topic"));
        }

        let mut extents = self.cluster.extents(&partitions).await?;
        let truncations = self.cluster.truncations(under_former_leaders(&stored, &extents)).await?;
        let mut plan = Plan::default();
        for (partition, to) in request.to.locate(&self.cluster, &extents).await? {
            let Some(extent) = extents.remove(&partition) else { continue };
            let step =
                Move { to, remade: remade.contains(&partition.topic), stored: stored.remove(&partition), extent };
            plan.moves.insert(partition, step);
        }
        let is_beyond_end = |step: &Move| !step.remade && step.from() > Some(step.extent.end);
        let truncated =
            plan.moves.iter().filter(|(partition, step)| truncations.contains_key(partition) || is_beyond_end(step));
        let truncated: Vec<_> = truncated.map(|(partition, _)| partition.clone()).collect();
        for partition in &truncated {
            plan.warnings.push(format!(
                "the log of {partition} was truncated, so some of the offsets that the sink has passed hold other \
                 records now; replay its open dead letters first"
            ));
        }
        self.warn_of_compaction(&mut plan).await;
        if !truncated.is_empty() || plan.moves.values().any(|step| step.remade || step.lost() > 0) {
            plan.warnings
                .push("run `deltafan backfill` for each table, to make up for the records that are gone".into());
        }
        if self.replica.is_some() {
            let advice =
                |topic| format!("open dead letters from the former {topic} can be replayed now, but not afterwards");
            let advice: Vec<_> = plan.remade_topics().into_iter().map(advice).collect();
            plan.warnings.extend(advice);
            self.guard_keyless(&mut plan, request.empty_keyless).await?;
        }
        Ok(plan)
    }

    /// A sink that is rewound takes a compacted topic as it finds it.
    async fn warn_of_compaction(&self, plan: &mut Plan) {
        let behind = plan.moves.iter().filter(|(_, step)| step.from().is_some_and(|from| from < step.extent.end));
        let topics: BTreeSet<_> = behind.map(|(partition, _)| &*partition.topic).collect();
        let policies = self.cluster.compaction(&Vec::from_iter(topics)).await;
        for (topic, _) in policies.iter().filter(|(_, is_compacted)| **is_compacted) {
            plan.warnings.push(format!(
                "{topic} is compacted, and the sink will pass over any unread records that are gone from it; \
                 `deltafan verify --repair` mends a replica's stale and deleted rows"
            ));
        }
    }

    /// Carries out a plan. If it is interrupted, the sink is wholly at its old place or wholly at its new one, and the
    /// same request finishes the work.
    pub async fn apply(&self, plan: &Plan) -> Result<(), Failure> {
        ensure_stopped(&self.cluster, self.sink).await?;
        let now = self.positions(&plan.moves.keys().cloned().collect::<Vec<_>>()).await?;
        if let Some((partition, _)) =
            plan.moves.iter().find(|(partition, step)| now.get(partition) != step.stored.as_ref())
        {
            let message = format!("the sink has moved in {partition} since the plan was made");
            return Err(Failure::blocked("outdated", message).with_fix("keep it stopped, and rewind again"));
        }
        if let Some(replica) = &self.replica {
            replica.prepare().await?;
        }
        self.detach_former_topics(plan).await?;
        // A record that was skipped supersedes no dead letter, and a trace must not call it delivered.
        let state_topic = StateTopic::new(self.cluster.clone(), &self.sink.letter_topic, &self.sink.group);
        let seeks = plan.moves.iter().map(|(partition, step)| Seek {
            partition,
            from: step.from().filter(|_| !step.remade),
            to: step.to,
        });
        note_seeks(&state_topic, (&self.factory.config.name, &self.sink.name), &Vec::from_iter(seeks)).await?;

        // Kafka takes this commit only while the group is empty, so it comes before the replica's own position.
        let to = plan.checkpoints();
        self.group.commit(to.clone()).await?;
        if let Some(replica) = &self.replica {
            replica.rewind(&Rewind { to, empty: plan.empty.clone(), is_remade: false }).await?;
        }
        // Last, as it is what stops a sink without offsets from taking a topic that was made again for its own.
        self.group.record_topics(&plan.topics()).await
    }

    /// Keeps the letters and notes of a deleted topic from passing for those of the same offsets in its successor.
    /// It has to come first, since afterwards nothing shows that the topic was made again.
    async fn detach_former_topics(&self, plan: &Plan) -> Result<(), Failure> {
        let state_topic = StateTopic::new(self.cluster.clone(), &self.sink.letter_topic, &self.sink.group);
        note_remade(&state_topic, (&self.factory.config.name, &self.sink.name), plan.remade_topics()).await?;
        // The former topic's id in the state keeps the sink blocked.
        let former = plan.moves.iter().filter(|(_, step)| step.remade).filter_map(|(partition, step)| {
            Some((partition.clone(), Checkpoint { offset: Offset(0), ..step.stored.clone()? }))
        });
        let rewind = Rewind { to: former.collect(), empty: Vec::new(), is_remade: true };
        match &self.replica {
            Some(replica) if !rewind.to.is_empty() => replica.rewind(&rewind).await,
            _ => Ok(()),
        }
    }

    /// The positions that decide where the sink starts.
    async fn positions(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        match &self.replica {
            Some(replica) => replica.checkpoints().await,
            None => self.group.committed(partitions).await,
        }
    }

    /// The topics that are not the ones which the sink has read, judged as the sink itself does when it starts.
    async fn remade(&self, topics: &Topics, stored: &Checkpoints) -> Result<BTreeSet<Arc<str>>, Failure> {
        let noted = match self.replica {
            Some(_) => <_>::default(),
            None => self.group.read_history().await?.partitions,
        };
        let is_remade = |partition: &Partition| {
            let topic = topics.0.get(&partition.topic)?;
            let then = match stored.get(partition) {
                Some(checkpoint) => Progress::open(partition, checkpoint, topic).ok()?.topic.id?,
                None => noted.get(partition)?.clone()?,
            };
            Some(then != *topic.id.as_ref()?)
        };
        let remade = topics.partitions().into_iter().filter(|partition| is_remade(partition) == Some(true));
        Ok(remade.map(|partition| partition.topic).collect())
    }
}

/// The partitions that `only` names. A topic that was made again is moved whole or not at all.
fn choose(topics: &Topics, only: &Patterns, remade: &BTreeSet<Arc<str>>) -> Result<Vec<Partition>, Failure> {
    let missing =
        |message: String| Err(Failure::blocked("no_topics", message).with_fix("check it against source.topics"));
    let all = topics.partitions();
    if all.is_empty() {
        return missing("no topic of the pipeline exists".into());
    }
    let mut chosen = BTreeSet::new();
    for pattern in only.iter() {
        let is_named =
            |partition: &&Partition| pattern.matches(&partition.topic) || pattern.matches(&partition.to_string());
        let mut named = all.iter().filter(is_named).cloned().peekable();
        if named.peek().is_none() {
            return missing(format!("the pipeline reads no topic or partition {pattern}"));
        }
        chosen.extend(named);
    }
    let whole: BTreeSet<_> =
        chosen.iter().map(|partition| &partition.topic).filter(|topic| remade.contains(*topic)).collect();
    let is_chosen =
        |partition: &Partition| only.is_empty() || chosen.contains(partition) || whole.contains(&partition.topic);
    Ok(all.into_iter().filter(is_chosen).collect())
}
