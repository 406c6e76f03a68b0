//! Requests to the hub: its token, its redirects, its refusals, and trying again.

use std::time::Duration;

use ureq::{AgentBuilder, Response};
use url::Url;

use super::environment;
use crate::Error;
use crate::io::file::shown;

const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 5;
/// Each wait is twice the last, unless the server asks for a longer one.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// Another try may succeed, after at least this wait.
    Passing(String, Duration),
    Lasting(String),
    /// The hub knows the model but not the revision, so no cached copy can be the right one.
    NoRevision,
}

impl Failure {
    pub fn passing(reason: impl ToString) -> Self {
        Self::Passing(reason.to_string(), Duration::ZERO)
    }

    pub fn reason(self) -> String {
        match self {
            Self::Passing(reason, _) | Self::Lasting(reason) => reason,
            Self::NoRevision => "it has no such revision".into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error.to_string())
    }
}

/// Repeats `attempt` after a passing failure. The count starts again whenever `progress` has grown.
pub(super) fn retrying<T>(
    progress: impl Fn() -> u64,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (mut failures, mut furthest) = (0, progress());
    loop {
        let outcome = attempt();
        if progress() > furthest {
            (failures, furthest) = (0, progress());
        }
        match outcome {
            Err(Failure::Passing(_, least)) if failures < RETRIES => {
                std::thread::sleep((FIRST_WAIT * 2u32.pow(failures)).max(least).min(MAX_WAIT));
                failures += 1;
            }
            outcome => return outcome,
        }
    }
}

pub(super) struct Client {
    endpoint: Url,
    token: Option<String>,
    /// The model's page.
    page: Url,
}

impl Client {
    pub fn new(model: &str) -> Result<Self, Failure> {
        let text = environment::endpoint();
        let endpoint =
            Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let endpoint = endpoint.ok_or_else(|| {
            Failure::Lasting(format!("HF_ENDPOINT is {text:?}, which is not a URL"))
        })?;
        let token = environment::token();
        if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Failure::Lasting(
                "the token has characters that no token has; check HF_TOKEN".into(),
            ));
        }
        Ok(Self { page: under(&endpoint, model.split('/')), endpoint, token })
    }

    /// Where the hub describes a revision.
    pub fn description_url(&self, model: &str, revision: &str) -> Url {
        under(
            &self.endpoint,
            ["api", "models"].into_iter().chain(model.split('/')).chain(["revision", revision]),
        )
    }

    pub fn file_url(&self, commit: &str, file: &str) -> Url {
        under(&self.page, ["resolve", commit].into_iter().chain(file.split('/')))
    }

    /// The hub's own answer, which for a large file is a redirect to another host.
    pub fn head(&self, url: &Url) -> Result<Response, Failure> {
        let is_final = |response: &Response| response.has("x-linked-etag");
        self.send("HEAD", url, 0, environment::timeouts()[0], is_final)
    }

    /// It asks for the bytes from `start` on, which a server may ignore.
    pub fn get(&self, url: &Url, start: u64, timeout: Duration) -> Result<Response, Failure> {
        self.send("GET", url, start, timeout, |_| false)
    }

    fn send(
        &self,
        method: &str,
        url: &Url,
        start: u64,
        timeout: Duration,
        is_final: impl Fn(&Response) -> bool,
    ) -> Result<Response, Failure> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let (host, is_hub) =
                (url.host_str().unwrap_or_default(), url.origin() == self.endpoint.origin());
            let agent = AgentBuilder::new()
                .redirects(0)
                .timeout_connect(timeout)
                .timeout_read(timeout)
                .timeout_write(timeout)
                .user_agent(concat!("tapegrad/", env!("CARGO_PKG_VERSION")))
                .try_proxy_from_env(!environment::bypasses_proxy(host));
            let mut request =
                agent.build().request_url(method, &url).set("Accept-Encoding", "identity");
            if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
                request = request.set("Authorization", &format!("Bearer {token}"));
            }
            if start > 0 {
                request = request.set("Range", &format!("bytes={start}-"));
            }
            let response = match request.call() {
                Ok(response) => response,
                Err(ureq::Error::Status(_, response)) => {
                    return Err(self.refusal(&response, is_hub));
                }
                // Not the error's own text, which has the URL and so its signature.
                Err(ureq::Error::Transport(error)) => {
                    let cause = std::error::Error::source(&error)
                        .map_or(error.kind().to_string(), ToString::to_string);
                    return Err(Failure::passing(format!("{host} cannot be reached: {cause}")));
                }
            };
            let next = response.header("location").and_then(|location| url.join(location).ok());
            match next.filter(|_| response.status() / 100 == 3 && !is_final(&response)) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Failure::Lasting(format!("the hub redirects more than {MAX_REDIRECTS} times")))
    }

    fn refusal(&self, response: &Response, is_hub: bool) -> Failure {
        let status = response.status();
        let message = response
            .header("x-error-message")
            .map(|message| format!(", {}", shown(&message.into())));
        let answer = format!("the hub answers {status}{}", message.unwrap_or_default());
        let token = match self.token {
            Some(_) => {
                "check that the token in HF_TOKEN or from `hf auth login` is valid and may read it"
            }
            None => "set HF_TOKEN to a token from your account's settings",
        };
        Failure::Lasting(match (status, response.header("x-error-code")) {
            (_, Some("RevisionNotFound")) => return Failure::NoRevision,
            (_, Some("GatedRepo")) => {
                format!("it is gated: accept its terms at {}, and {token}", self.page)
            }
            (401 | 403 | 404, None | Some("RepoNotFound")) if is_hub => {
                format!("{answer}: check the name, and if the model is private, {token}")
            }
            (408 | 429 | 500 | 502..=504, _) => {
                let seconds =
                    response.header("retry-after").and_then(|seconds| seconds.parse().ok());
                return Failure::Passing(answer, Duration::from_secs(seconds.unwrap_or(0)));
            }
            _ => answer,
        })
    }
}

fn under<'a>(base: &Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("HTTP has paths").pop_if_empty().extend(parts);
    url
}
