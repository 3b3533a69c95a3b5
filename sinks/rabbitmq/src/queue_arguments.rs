//! A queue's arguments, and those that keep it from dropping messages which it has confirmed.

use std::collections::BTreeMap;

use deltafan_core::Finding;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::{Argument, QueueType};

pub(crate) const QUEUE_TYPE: &str = "x-queue-type";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
const OVERFLOW: &str = "x-overflow";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const LENGTH_LIMITS: [&str; 2] = ["x-max-length", "x-max-length-bytes"];

/// A limit that is never reached. RabbitMQ 4 also takes -1, but a 3.x node reads that as no redelivery at all.
const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
const REJECT_PUBLISH: &str = "reject-publish";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QueueArguments(BTreeMap<ShortString, Argument>);

/// What the broker does where a queue's arguments say nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BrokerDefaults {
    /// From RabbitMQ 4 on, a quorum queue has a delivery limit of 20.
    pub limits_deliveries: bool,
}

/// A way in which a queue loses messages although nobody has asked for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LossRisk {
    Redeliveries,
    Overflow,
}

impl QueueArguments {
    pub fn new(kind: QueueType, mut own: BTreeMap<ShortString, Argument>) -> Self {
        let kind = match kind {
            QueueType::Quorum => "quorum",
            QueueType::Classic => "classic",
        };
        own.insert(QUEUE_TYPE.into(), Argument::Text(kind.into()));
        Self(own)
    }

    pub fn is_quorum(&self) -> bool {
        matches!(self.0.get(QUEUE_TYPE), Some(Argument::Text(kind)) if kind == "quorum")
    }

    /// With what it takes to lose nothing.
    pub fn lossless(&self, defaults: BrokerDefaults) -> Self {
        let mut all = self.0.clone();
        all.extend(
            self.losses(defaults)
                .into_iter()
                .map(LossRisk::preventing_argument)
                .map(|(name, value)| (name.into(), value)),
        );
        // It is meant as no limit, which such a broker has by default.
        if !defaults.limits_deliveries
            && self.is_quorum()
            && matches!(all.get(DELIVERY_LIMIT), Some(Argument::Int(..0)))
        {
            all.remove(DELIVERY_LIMIT);
        }
        Self(all)
    }

    /// Takes on the existing queue's value of the argument that a refused declaration names, and says whether it could.
    pub fn adopt(&mut self, refusal: &str) -> bool {
        let Some((name, current)) = inequivalence(refusal) else { return false };
        let before = match current.clone() {
            Some(value) => self.0.insert(name, value),
            None => self.0.remove(&name),
        };
        before != current
    }

    /// Says what a queue with these arguments can lose, unless its configuration asks for the same.
    pub fn warning(
        &self,
        configured: &Self,
        defaults: BrokerDefaults,
        (vhost, queue): (&str, &str),
    ) -> Option<Finding> {
        let mut losses = self.losses(defaults);
        losses.retain(|loss| {
            configured.0.get(loss.preventing_argument().0).is_none_or(|value| loss.is_prevented_by(value))
        });
        if losses.is_empty() {
            return None;
        }
        let what: Vec<_> = losses.iter().map(|loss| loss.description()).collect();
        let keys: Vec<_> = losses.iter().map(|loss| loss.policy()).collect();
        let pattern: String =
            queue.chars().flat_map(|c| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c])).collect();
        Some(Finding::warning(
            format!(
                "the queue \"{queue}\" was declared earlier, and unless a policy prevents it, drops {}",
                what.join(" and ")
            ),
            format!(
                "run: rabbitmqctl set_policy -p {} --apply-to queues {} {} '{{{}}}'; if a policy matches the queue \
                 already, add those keys to it instead. AMQP does not show policies, so this warning stays until the \
                 queue is deleted and declared again",
                quoted(vhost),
                quoted(&format!("keep-{queue}")),
                quoted(&format!("^{pattern}$")),
                keys.join(",")
            ),
        ))
    }

    pub fn table(&self) -> FieldTable {
        let value = |argument: &Argument| match argument {
            Argument::Bool(value) => AMQPValue::Boolean(*value),
            Argument::Int(value) => AMQPValue::LongLongInt(*value),
            Argument::Text(value) => AMQPValue::LongString(value.as_str().into()),
        };
        self.0.iter().map(|(name, argument)| (name.clone(), value(argument))).collect::<BTreeMap<_, _>>().into()
    }

    fn losses(&self, defaults: BrokerDefaults) -> Vec<LossRisk> {
        let has = |name: &str| self.0.contains_key(name);
        let possible = [
            (LossRisk::Redeliveries, defaults.limits_deliveries && self.is_quorum()),
            (LossRisk::Overflow, LENGTH_LIMITS.into_iter().any(has)),
        ];
        let is_unasked = |loss: LossRisk| !has(loss.preventing_argument().0) && !has(DEAD_LETTER_EXCHANGE);
        possible.into_iter().filter(|&(loss, applies)| applies && is_unasked(loss)).map(|(loss, _)| loss).collect()
    }
}

impl LossRisk {
    fn preventing_argument(self) -> (&'static str, Argument) {
        match self {
            Self::Redeliveries => (DELIVERY_LIMIT, Argument::Int(NO_DELIVERY_LIMIT)),
            Self::Overflow => (OVERFLOW, Argument::Text(REJECT_PUBLISH.into())),
        }
    }

    fn is_prevented_by(self, value: &Argument) -> bool {
        *value == self.preventing_argument().1 || (self == Self::Redeliveries && matches!(value, Argument::Int(..0)))
    }

    fn description(self) -> &'static str {
        match self {
            Self::Redeliveries => "a message after 20 redeliveries",
            Self::Overflow => "its oldest messages when it is full",
        }
    }

    fn policy(self) -> String {
        match self {
            Self::Redeliveries => format!("\"delivery-limit\":{NO_DELIVERY_LIMIT}"),
            Self::Overflow => format!("\"overflow\":\"{REJECT_PUBLISH}\""),
        }
    }
}

/// The argument and the queue's own value in `inequivalent arg 'NAME' for queue …: received … but current is …`.
fn inequivalence(refusal: &str) -> Option<(ShortString, Option<Argument>)> {
    let (name, rest) = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?;
    let name = ShortString::try_new(name).ok().filter(|_| name.starts_with("x-"))?;
    let Some((_, current)) = rest.rsplit_once("but current is ").filter(|_| !rest.ends_with("...")) else {
        // A long queue name has pushed the value out of the reply. Whether the queue has none shows at the next try.
        return Some((name, None));
    };
    let Some(text) = current.split('\'').nth(1) else { return Some((name, None)) };
    let value = text.parse().map(Argument::Int).or_else(|_| text.parse().map(Argument::Bool));
    Some((name, Some(value.unwrap_or_else(|_| Argument::Text(text.into())))))
}

/// As one word for a shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn quorum(own: &Value) -> QueueArguments {
        let own: BTreeMap<String, Argument> = serde_json::from_value(own.clone()).unwrap();
        QueueArguments::new(QueueType::Quorum, own.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    #[test]
    fn only_what_the_user_has_left_open_is_made_lossless() {
        let asked = json!({"x-max-length": 1, "x-overflow": "drop-head", "x-delivery-limit": 3});
        let dead_lettered = json!({"x-max-length": 1, "x-dead-letter-exchange": "spill"});
        for (limits_deliveries, own, declared) in [
            (false, json!({}), json!({})),
            (true, json!({}), json!({"x-delivery-limit": i32::MAX})),
            (false, json!({"x-max-length-bytes": 1}), json!({"x-max-length-bytes": 1, "x-overflow": "reject-publish"})),
            (false, json!({"x-delivery-limit": -1}), json!({})),
            (true, json!({"x-delivery-limit": -1}), json!({"x-delivery-limit": -1})),
            (true, asked.clone(), asked),
            (true, dead_lettered.clone(), dead_lettered),
        ] {
            assert_eq!(quorum(&own).lossless(BrokerDefaults { limits_deliveries }), quorum(&declared));
        }
    }
}
