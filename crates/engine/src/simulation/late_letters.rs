//! A running sink and an operator must agree on which letters are open, in whatever order their copies are written.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafan_core::Failure;

use super::deployment::{Deployment, Setup};
use super::workload::Workload;
use super::{NAME, on_paused_clock};
use crate::dead_letter::{Attribution, DeadLetterQueue, Letter, LetterFilter, OpenLetterIndex};

#[test]
fn the_index_of_open_letters_agrees_with_a_whole_read() {
    for seed in 0..50 {
        on_paused_clock(seed, async {
            let workload = Arc::new(Workload::with_hot_row());
            let deployment = Deployment::new(&workload, Setup::default());
            deployment.end_faults();
            let (pipeline, kafka) = (deployment.pipeline(), Arc::new(deployment.kafka.clone()));
            let records: Vec<_> = workload.logs.values().flatten().take(3).map(|it| it.record.clone()).collect();
            let mut index = OpenLetterIndex::new(NAME, &pipeline.sinks, kafka.clone());
            let mut reads = Vec::new();
            for _ in 0..20 {
                let record = fastrand::choice(&records).unwrap().clone();
                let failed_at = SystemTime::UNIX_EPOCH + Duration::from_secs(fastrand::u64(1..9));
                kafka.append(&Letter {
                    failed_at,
                    ..Letter::new(record, (NAME, NAME), &Failure::rejected("no", ""), 1)
                });
                reads.push(DeadLetterQueue::open(&pipeline, kafka.clone()).await.unwrap());
                // An operator may act on what was read a while ago.
                if let Some(dlq) = fastrand::choice(&reads).filter(|_| fastrand::bool()) {
                    let attribution = Attribution { by: NAME.into(), reason: None };
                    dlq.discard(&dlq.select(&LetterFilter::default()).unwrap(), &attribution).await.unwrap();
                }

                let whole = DeadLetterQueue::open(&pipeline, kafka.clone()).await.unwrap();
                let open = whole.select(&LetterFilter::default()).unwrap().into_iter().map(|it| (it.id, it.failed_at));
                let indexed = index.refresh().await.unwrap();
                assert_eq!(
                    Vec::from_iter(indexed.iter().map(|it| (it.id, it.failed_at))),
                    Vec::from_iter(open),
                    "seed {seed}"
                );
            }
        });
    }
}
