//! What becomes of a message that no queue takes.

use std::collections::HashSet;

use deltafan_core::Failure;

use crate::OnUnroutable;
use crate::amqp_message::AmqpMessage;

/// The most routing keys that are remembered, and so warned about.
const MAX_WARNINGS: usize = 1000;

pub(crate) struct Unroutable {
    policy: OnUnroutable,
    exchange: String,
    warned: HashSet<String>,
}

impl Unroutable {
    pub fn new(policy: OnUnroutable, exchange: String) -> Self {
        Self { policy, exchange, warned: HashSet::new() }
    }

    /// The result for a message that came back.
    pub fn apply_policy(&mut self, message: &AmqpMessage<'_>) -> Result<(), Failure> {
        let routing_key = message.logged_key();
        if self.policy == OnUnroutable::DeadLetter {
            let problem = format!("no queue is bound to the exchange \"{}\" for {routing_key}", self.exchange);
            let detail =
                message.key_placeholders.map(|_| format!("the routing key is {:?}", message.routing_key.as_str()));
            let failure = Failure { detail, ..Failure::rejected("unroutable", problem) };
            return Err(failure.with_fix("bind one, list one in queues, or set on_unroutable = \"drop\""));
        }
        if self.is_first_warning(&routing_key) {
            tracing::warn!(exchange = self.exchange, "no queue is bound for {routing_key}; dropping its messages");
        }
        Ok(())
    }

    fn is_first_warning(&mut self, routing_key: &str) -> bool {
        self.warned.len() < MAX_WARNINGS && self.warned.insert(routing_key.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_warned_about_once_up_to_a_bound() {
        let mut unroutable = Unroutable::new(OnUnroutable::Drop, "payments".to_owned());
        assert!(unroutable.is_first_warning("a"));
        assert!(!unroutable.is_first_warning("a"));
        let warnings = (0..2 * MAX_WARNINGS).filter(|number| unroutable.is_first_warning(&number.to_string())).count();
        assert_eq!(warnings, MAX_WARNINGS - 1);
    }
}
