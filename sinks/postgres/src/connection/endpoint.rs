//! Where one server is, and how far it is trusted.

use std::net::IpAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use deltafan_core::{Failure, Pem, Tls};
use percent_encoding::percent_decode_str;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use url::Url;

use super::hosts::with_parameters;
use super::tls_config::{self, names_the_system, parameter};
use super::tls_tunnel::{self, NO_TLS};
use crate::classify::classify;
use crate::code;
use crate::warnings::Warnings;

/// The driver would log any other parameter with its value, and then ignore it.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// A checked URL. It has no `Debug`, as the URL may hold a password.
pub struct Endpoint {
    url: Url,
    tls: Tls,
    tls_mode: TlsMode,
    /// Whether the server has turned out to offer no TLS, where none was asked for.
    is_unencrypted: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
enum TlsMode {
    Mode(PgSslMode),
    /// Nothing was asked for: a server that offers TLS is verified, and one that does not is warned of.
    VerifyIfOffered,
}

impl Endpoint {
    pub fn new(url: Url, tls: &Tls) -> Result<Self, Failure> {
        if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() || url.fragment().is_some() {
            return Err(malformed());
        }
        if url.query_pairs().any(|(key, _)| !PARAMETERS.contains(&&*key)) {
            return Err(Failure::blocked(code::CONFIG, "the url has a parameter that is not supported")
                .with_fix(format!("use only {} and target_session_attrs", PARAMETERS.join(", "))));
        }
        let options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
        let has = |name: &str| url.query_pairs().any(|(key, _)| key == name);
        let has_certificates = *tls != Tls::default() || has("sslrootcert") || has("sslcert");
        let tls_mode = match options.get_ssl_mode() {
            PgSslMode::Disable if has_certificates => {
                return Err(Failure::blocked(code::CONFIG, "certificates are set, but the url says sslmode=disable")
                    .with_fix("remove one or the other"));
            }
            mode @ PgSslMode::VerifyCa => TlsMode::Mode(mode),
            // The driver would verify nothing under `require`.
            PgSslMode::Require => TlsMode::Mode(PgSslMode::VerifyFull),
            _ if has_certificates => TlsMode::Mode(PgSslMode::VerifyFull),
            PgSslMode::Allow | PgSslMode::Prefer if names_the_system(&url) && !is_socket(&options) => {
                TlsMode::Mode(PgSslMode::VerifyFull)
            }
            PgSslMode::Prefer if !has("sslmode") && (has("hostaddr") || !is_local(&options)) => {
                TlsMode::VerifyIfOffered
            }
            mode => TlsMode::Mode(mode),
        };
        Ok(Self { url, tls: tls.clone(), tls_mode, is_unencrypted: AtomicBool::new(false) })
    }

    /// The files are read for each connection, so that rotated certificates are picked up.
    pub async fn connect(&self, warnings: &Warnings) -> Result<PgConnection, Failure> {
        let pem = self.tls.load()?;
        let options = self.options(&pem)?;
        let connected = match self.tls_mode {
            TlsMode::Mode(mode @ (PgSslMode::VerifyCa | PgSslMode::VerifyFull)) => {
                self.connect_verified(options.ssl_mode(mode), pem).await?
            }
            TlsMode::Mode(mode) => options.ssl_mode(mode).connect().await,
            TlsMode::VerifyIfOffered => {
                match self.connect_verified(options.clone().ssl_mode(PgSslMode::VerifyFull), pem).await? {
                    Err(sqlx::Error::Tls(cause)) if cause.to_string() == NO_TLS => {
                        warnings.once("PostgreSQL offers no TLS, so rows travel unencrypted; set sslmode in the url");
                        self.is_unencrypted.store(true, Ordering::Relaxed);
                        options.ssl_mode(PgSslMode::Disable).connect().await
                    }
                    connected => connected,
                }
            }
        };
        connected.map_err(classify)
    }

    /// Points a client of libpq's at the server, to be verified no less. The password stays out of the arguments, which
    /// other users can see.
    pub fn configure(&self, command: &mut Command) {
        let mode = match self.tls_mode {
            TlsMode::VerifyIfOffered if self.is_unencrypted.load(Ordering::Relaxed) => None,
            TlsMode::VerifyIfOffered | TlsMode::Mode(PgSslMode::VerifyFull) => Some("verify-full"),
            TlsMode::Mode(PgSslMode::VerifyCa) => Some("verify-ca"),
            TlsMode::Mode(_) => None,
        };
        let Tls { ca_file, cert_file, key_file } = &self.tls;
        let [ca, cert, key] = [ca_file, cert_file, key_file].map(|file| file.as_deref().and_then(|file| file.to_str()));
        let has_no_private_ca = || matches!(tls_config::private_authorities(&self.url, &Pem::default()), Ok(None));
        let ca = ca.or_else(|| (mode.is_some() && has_no_private_ca()).then_some(tls_config::SYSTEM));
        let mut changes = vec![("sslmode", mode), ("sslrootcert", ca), ("sslcert", cert), ("sslkey", key)];
        changes.retain(|(_, value)| value.is_some());
        changes.push(("password", None));

        let mut url = with_parameters(&self.url, &changes);
        url.set_password(None).ok();
        let in_authority =
            self.url.password().map(|encoded| percent_decode_str(encoded).decode_utf8_lossy().into_owned());
        let given =
            self.url.query_pairs().filter(|(key, _)| key == "password").last().map(|(_, value)| value.into_owned());
        command.arg(format!("--dbname={url}")).envs(given.or(in_authority).map(|password| ("PGPASSWORD", password)));
    }

    /// Trusts the private authorities if any are named, and else the system's. The outer error is one of the settings.
    async fn connect_verified(
        &self,
        options: PgConnectOptions,
        pem: Pem,
    ) -> Result<sqlx::Result<PgConnection>, Failure> {
        if is_socket(&options) {
            return Ok(Err(sqlx::Error::Tls(NO_TLS.into())));
        }
        let checks_name = matches!(options.get_ssl_mode(), PgSslMode::VerifyFull);
        match tls_config::private_authorities(&self.url, &pem)? {
            Some(authorities) => {
                let config = tls_config::client_config(&self.url, pem, &authorities, checks_name)?;
                let address = parameter(&self.url, "hostaddr").and_then(|address| address.parse().ok());
                Ok(tls_tunnel::connect(options, address, config).await)
            }
            // The driver would take `sslrootcert=system` for a file's name.
            None if checks_name => Ok(options.ssl_root_cert_from_pem(Vec::new()).connect().await),
            None => Err(Failure::blocked(
                deltafan_core::code::TLS,
                "sslmode=verify-ca has no private authority to trust, and anyone can get a public one's certificate",
            )
            .with_fix("name the authority in tls.ca_file or sslrootcert, or write sslmode=verify-full")),
        }
    }

    fn options(&self, pem: &Pem) -> Result<PgConnectOptions, Failure> {
        // PgBouncer loses named statements between transactions, and refuses `extra_float_digits` at startup.
        let mut options = PgConnectOptions::from_url(&self.url)
            .map_err(|_| malformed())?
            .statement_cache_capacity(0)
            .extra_float_digits(None)
            .disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("deltafan");
        }
        if let Some((certificate, key)) = &pem.identity {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        Ok(options)
    }
}

fn is_local(options: &PgConnectOptions) -> bool {
    let host = options.get_host().trim_matches(['[', ']']);
    is_socket(options) || host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn is_socket(options: &PgConnectOptions) -> bool {
    options.get_socket().is_some() || options.get_host().starts_with('/')
}

pub fn malformed() -> Failure {
    Failure::blocked(code::CONFIG, "the url is not a PostgreSQL URL")
        .with_fix("write postgres://user:password@host:port/database, with special characters percent-encoded")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_verified_unless_local_or_the_url_says_less() {
        let private = Tls { ca_file: Some("ca.pem".into()), ..Tls::default() };
        for (url, tls, tls_mode) in [
            ("postgres://db.example/x", &Tls::default(), "VerifyIfOffered"),
            ("postgres://127.0.0.1/x", &Tls::default(), "Mode(Prefer)"),
            ("postgres://127.0.0.1/x?sslmode=require", &Tls::default(), "Mode(VerifyFull)"),
            ("postgres://db.example/x?sslmode=prefer", &Tls::default(), "Mode(Prefer)"),
            ("postgres://db.example/x?sslmode=disable", &Tls::default(), "Mode(Disable)"),
            ("postgres://localhost/x?sslmode=prefer", &private, "Mode(VerifyFull)"),
            ("postgres://localhost/x?sslmode=verify-ca", &private, "Mode(VerifyCa)"),
        ] {
            assert_eq!(format!("{:?}", Endpoint::new(url.parse().unwrap(), tls).unwrap().tls_mode), tls_mode, "{url}");
        }
    }

    #[test]
    fn libpq_verifies_as_much_and_gets_the_password_in_its_environment() {
        let url = "postgres://u:p%40+@db.example/x?sslmode=require&options=-c%20a".parse().unwrap();
        let mut command = Command::new("pg_dump");
        Endpoint::new(url, &Tls { ca_file: Some("ca.pem".into()), ..Tls::default() }).unwrap().configure(&mut command);
        let argument = "--dbname=postgres://u@db.example/x?options=-c%20a&sslmode=verify-full&sslrootcert=ca.pem";
        assert_eq!(Vec::from_iter(command.get_args()), [argument]);
        assert_eq!(Vec::from_iter(command.get_envs()), [("PGPASSWORD".as_ref(), Some("p@+".as_ref()))]);
    }
}
