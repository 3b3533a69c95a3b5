//! Headless Chromium, driven through ChromeDriver by WebDriver's JSON.

use std::env;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Client;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{MAX_WAIT, clean_up, eventually};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// More than any page under test has places for the focus.
const MOST_TABS: usize = 100;

/// One window, closed when dropped.
pub struct Browser {
    session: String,
    client: Client,
    _driver: Child,
    _folder: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let output = folder.path().join("driver.out");
        let mut driver = Command::new(program("CHROMEDRIVER", "chromedriver"));
        driver.arg("--port=0").stdin(Stdio::null()).stdout(File::create(&output).unwrap()).stderr(Stdio::null());
        let driver = driver.kill_on_drop(true).spawn().unwrap();
        let port = || {
            let output = std::fs::read_to_string(&output).unwrap();
            Some(output.split_once("started successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        eventually("ChromeDriver listens", async || port().is_some()).await;

        let capabilities = json!({
            "goog:chromeOptions": {"binary": program("CHROMIUM", "chromium"), "args": flags(&folder)},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        });
        let (client, sessions) = (client(), format!("http://127.0.0.1:{}/session", port().unwrap()));
        let created = call(&client, &sessions, json!({"capabilities": {"alwaysMatch": capabilities}})).await;
        let session = format!("{sessions}/{}", created["sessionId"].as_str().unwrap());
        let browser = Self { session, client, _driver: driver, _folder: folder };
        // What Chromium's own first page has loaded is no part of a test.
        browser.open("about:blank").await;
        browser.requests().await;
        browser.errors().await;
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        call(&self.client, &format!("{}/{path}", self.session), body).await
    }

    pub async fn open(&self, url: &str) {
        self.command("url", json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text of each element that matches and is rendered, with its white space collapsed.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let shown = format!("[...document.querySelectorAll({})].filter((it) => it.checkVisibility())", json!(selector));
        let texts = self.evaluate(&format!(r"{shown}.map((it) => it.innerText.replace(/\s+/g, ' ').trim())")).await;
        serde_json::from_value(texts).unwrap()
    }

    pub async fn wait_for(&self, selector: &str, text: &str) {
        let is_shown = async || self.texts(selector).await.iter().any(|shown| shown.contains(text));
        eventually(&format!("{selector} shows {text:?}"), is_shown).await;
    }

    pub async fn wait_for_none(&self, selector: &str) {
        eventually(&format!("{selector} is gone"), async || self.texts(selector).await.is_empty()).await;
    }

    /// Presses the keys one by one, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.command("actions", json!({"actions": [keyboard]})).await;
    }

    /// Clicks the middle of an element twice, as slowly as still counts as a double click.
    pub async fn double_click(&self, selector: &str) {
        let origin = self.command("element", json!({"using": "css selector", "value": selector})).await;
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let (go, wait) = (
            json!({"type": "pointerMove", "origin": origin, "x": 0, "y": 0}),
            json!({"type": "pause", "duration": 300}),
        );
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": [go, down, up, wait, down, up]});
        self.command("actions", json!({"actions": [mouse]})).await;
    }

    /// Saves the window in both colour schemes, if `SCREENSHOTS` names a folder.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("SCREENSHOTS").map(PathBuf::from) else { return };
        for scheme in ["dark", "light"] {
            self.prefer(scheme).await;
            let image = self.command("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}})).await;
            let bytes = STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
            std::fs::write(folder.join(format!("{name}-{scheme}.png")), bytes).unwrap();
        }
    }

    /// The label of the button that has the focus.
    pub async fn focused_button(&self) -> Option<String> {
        let label = "[document.querySelector('button:focus')].map((it) => it && (it.ariaLabel ?? it.innerText))[0]";
        self.evaluate(label).await.as_str().map(String::from)
    }

    /// Goes by Tab to the button whose label begins so, and presses Enter.
    pub async fn activate(&self, label: &str) {
        for _ in 0..MOST_TABS {
            if self.focused_button().await.is_some_and(|focused| focused.starts_with(label)) {
                return self.press(ENTER).await;
            }
            self.press(TAB).await;
        }
        panic!("the keyboard does not reach {label:?} in: {:?}", self.texts("body").await);
    }

    /// Sets the system's colour scheme, `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params})).await;
    }

    /// Uncaught exceptions, breaches of the content security policy and failed requests, since the last call.
    pub async fn errors(&self) -> Vec<String> {
        let errors = self.log("browser").await.into_iter().filter(|entry| entry["level"] == "SEVERE");
        errors.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    /// The URLs requested since the last call.
    pub async fn requests(&self) -> Vec<String> {
        let url = |entry: Value| {
            let event = serde_json::from_str::<Value>(entry["message"].as_str()?).ok()?["message"].take();
            let url = event["params"]["request"]["url"].as_str()?;
            (event["method"] == "Network.requestWillBeSent").then(|| url.to_owned())
        };
        self.log("performance").await.into_iter().filter_map(url).collect()
    }

    async fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", json!({"type": kind})).await).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium would outlive a driver that was only killed.
        clean_up(async || drop(client().delete(&self.session).send().await));
    }
}

fn program(variable: &str, name: &str) -> PathBuf {
    let on_path = || env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|it| it.is_file());
    let found = env::var_os(variable).map(PathBuf::from).or_else(on_path);
    found.unwrap_or_else(|| panic!("{name} is not on PATH; set {variable}, or run the tests with scripts/test"))
}

fn flags(folder: &TempDir) -> Vec<String> {
    let mut flags = Vec::from(
        [
            "--headless",
            "--window-size=1280,1000",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]
        .map(String::from),
    );
    flags.push(format!("--user-data-dir={}", folder.path().join("profile").display()));
    // Chromium refuses to start as root with its sandbox. We made the folder, so its owner is our user.
    if folder.path().metadata().unwrap().uid() == 0 {
        flags.push("--no-sandbox".into());
    }
    flags
}

fn client() -> Client {
    Client::builder().no_proxy().timeout(MAX_WAIT).build().unwrap()
}

async fn call(client: &Client, url: &str, body: Value) -> Value {
    let response = client.post(url).json(&body).send().await.unwrap();
    let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap());
    assert!(status.is_success(), "{url}: {}", answer["value"]["message"]);
    answer["value"].take()
}
