//! The manual, held against the checkout.

mod codes;
mod links;
