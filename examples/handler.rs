//! Prints each payment, as the sink `[sinks.billing]` with `type = "handler"`.
//!
//! Try `cargo run --example handler -- run --config deltafan.toml`. All of deltafan's commands work.

use deltafan::{App, Change, Handler, HandlerError};
use serde::Deserialize;

#[derive(Deserialize)]
struct Key {
    id: i64,
}

#[derive(Deserialize)]
struct Payment {
    id: i64,
    amount: i64,
}

struct Billing;

impl Handler for Billing {
    async fn created(&self, change: &Change) -> Result<(), HandlerError> {
        let Payment { id, amount } = change.after()?;
        if amount < 0 {
            return Err(HandlerError::rejected("the amount is negative"));
        }
        println!("payment {id} is {amount}");
        Ok(())
    }

    async fn updated(&self, change: &Change) -> Result<(), HandlerError> {
        self.created(change).await
    }

    async fn deleted(&self, change: &Change) -> Result<(), HandlerError> {
        let Key { id } = change.key()?;
        println!("payment {id} is gone");
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    App::new().handler("billing", Billing).main()
}
