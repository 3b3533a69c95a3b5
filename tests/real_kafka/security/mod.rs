//! TLS, SASL, ACLs and secrets, against a broker of the tests' own.

mod acls;
mod broker;
mod hosted;
mod logins;
mod rotation;
mod secrecy;
mod tokens;
