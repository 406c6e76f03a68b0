//! The environment variables of `huggingface_hub`, as it reads them.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
/// So that no deadline overflows.
const MAX_TIMEOUT_SECONDS: u64 = 86_400;

pub(super) fn endpoint() -> String {
    text("HF_ENDPOINT")
        .map_or("https://huggingface.co".into(), |url| url.trim_end_matches('/').into())
}

pub(super) fn cache() -> Option<PathBuf> {
    path("HF_HUB_CACHE")
        .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(home()?.join("hub")))
}

pub(super) fn token() -> Option<String> {
    let saved = || {
        std::fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok()
    };
    let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved)?;
    Some(token.trim().to_owned())
        .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

/// The variable that forbids the network, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| text(name).is_some())
        .filter(|name| is_on(name))
}

pub(super) fn shows_progress() -> bool {
    !is_on("HF_HUB_DISABLE_PROGRESS_BARS")
}

/// How long a server may be silent: about a file, and while it sends one.
pub(super) fn timeouts() -> [Duration; 2] {
    ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"].map(|name| {
        let seconds =
            text(name).and_then(|seconds| seconds.parse().ok()).filter(|&seconds| seconds > 0);
        Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS))
    })
}

/// Whether `NO_PROXY` lists `host`, or a domain above it.
pub(super) fn bypasses_proxy(host: &str) -> bool {
    let listed = text("no_proxy").or_else(|| text("NO_PROXY")).unwrap_or_default();
    let mut domains = listed.split(',').map(|domain| domain.trim().trim_start_matches('.'));
    domains.any(|domain| domain == "*" || format!(".{host}").ends_with(&format!(".{domain}")))
}

/// `~/.cache` on every system, as in Python.
fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

/// A blank one counts as unset.
fn text(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(
        path.strip_prefix("~")
            .ok()
            .zip(env::home_dir())
            .map_or(path.clone(), |(rest, home)| home.join(rest)),
    )
}
