//! The console in a real browser, used by keyboard alone.

mod letters;
mod on_call;
mod sinks;

use crate::support::admin::{AdminProcess, TOKEN};
use crate::support::browser::{Browser, ENTER};

async fn open(admin: &AdminProcess) -> Browser {
    let browser = Browser::start().await;
    browser.open(&admin.url).await;
    browser
}

async fn give_token(browser: &Browser) {
    browser.wait_for("dialog", "Enter the admin token").await;
    browser.press(&format!("{TOKEN}{ENTER}")).await;
}

/// Nothing has gone wrong in the page so far, and it has asked nobody but the listener for anything.
async fn expect_clean(browser: &Browser, listener: &str) {
    assert_eq!(browser.errors().await, [""; 0]);
    let requests = browser.requests().await;
    assert!(requests.iter().any(|url| url.ends_with("/api/status")), "{requests:?}");
    assert!(requests.iter().all(|url| url.starts_with(listener)), "{requests:?}");
}
