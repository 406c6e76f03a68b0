//! Downloads, against the behaviour that `huggingface_hub` documents. Only a server of the test's own is asked.

mod server;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use self::server::{Fault, Hub, MODEL, Request};
use super::*;

const WEIGHTS: &str = "model.safetensors";

fn weights() -> Vec<u8> {
    (0..200_000u64).map(|at| (at * at % 251) as u8).collect()
}

fn start() -> (Hub, User) {
    let files: [(_, &[u8]); 6] = [
        ("config.json", b"{}"),
        ("1_Pooling/config.json", b"{ }"),
        (WEIGHTS, &weights()),
        ("pytorch_model.bin", b"unwanted"),
        ("onnx/config.json", b"unwanted"),
        ("../config.json", b"unwanted"),
    ];
    let hub = Hub::start(&files);
    let user = User { home: tempdir().unwrap(), endpoint: hub.url.clone() };
    (hub, user)
}

fn is_for_weights(request: &Request) -> bool {
    request.path.starts_with("/store/")
}

struct User {
    home: TempDir,
    endpoint: String,
}

impl User {
    /// The folder and the warnings, or the error.
    fn fetch(
        &self,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<(PathBuf, String), String> {
        let mut command = Command::new(built("fetch"));
        let is_hubs = |name: &str| {
            ["HF_", "HUGGING", "XDG_", "TRANSFORMERS_"].iter().any(|start| name.starts_with(start))
        };
        for name in std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| is_hubs(name))
        {
            command.env_remove(name);
        }
        command
            .envs(["HOME", "USERPROFILE"].map(|name| (name, self.home.path())))
            .env("no_proxy", "*");
        let output = command
            .env("HF_ENDPOINT", &self.endpoint)
            .envs(variables.iter().copied())
            .args(arguments)
            .output()
            .unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|own| String::from_utf8(own).unwrap());
        if output.status.success() { Ok((out.trim_end().into(), err)) } else { Err(err) }
    }

    #[track_caller]
    fn gets(&self, variables: &[(&str, &str)], expected: &[u8]) -> (PathBuf, String) {
        let (folder, warnings) = self.fetch(&[MODEL], variables).unwrap();
        assert!(fs::read(folder.join(WEIGHTS)).unwrap() == expected);
        (folder, warnings)
    }

    #[track_caller]
    fn is_refused(&self, arguments: &[&str], variables: &[(&str, &str)], cause: &str) {
        let message = self.fetch(arguments, variables).unwrap_err();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }

    fn repository(&self) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--some--model")
    }
}

#[test]
fn a_download_has_the_layout_of_pythons_cache_and_is_not_repeated() {
    let (hub, user) = start();
    let (folder, progress) = user.gets(&[], &weights());
    assert_eq!(folder, user.repository().join("snapshots").join("a".repeat(40)));
    assert_eq!(
        progress,
        "downloading 1_Pooling/config.json\ndownloading config.json\ndownloading model.safetensors\n"
    );
    assert_eq!(fs::read_to_string(user.repository().join("refs/main")).unwrap(), "a".repeat(40));
    #[cfg(unix)]
    for (name, blob) in [
        (WEIGHTS, format!("../../blobs/{}", server::sha256(&weights()))),
        ("1_Pooling/config.json", format!("../../../blobs/{}", &server::sha256(b"{ }")[..40])),
    ] {
        assert_eq!(folder.join(name).read_link().unwrap(), Path::new(&blob));
    }
    hub.requests();
    assert_eq!(user.gets(&[], &weights()).1, "");
    assert_eq!(hub.requests().len(), 1);

    // A new commit with the same weights needs only links.
    hub.state().commit = "b".repeat(40);
    assert!(
        user.gets(&[("HF_HUB_DISABLE_PROGRESS_BARS", "1")], &weights()).0.ends_with("b".repeat(40))
    );
    assert!(cfg!(windows) || !hub.requests().iter().any(is_for_weights));
    for revision in ["refs/pr/1", &"b".repeat(40)] {
        let online = user.fetch(&[MODEL, revision], &[]).unwrap();
        assert_eq!(user.fetch(&[MODEL, revision], &[("HF_HUB_OFFLINE", "1")]).unwrap(), online);
    }
    user.is_refused(&[MODEL, "v9"], &[], "it has no revision \"v9\"");
    user.is_refused(&[MODEL, "../main"], &[], "not the name of a revision");
    user.is_refused(&["some/../model"], &[], "neither a folder nor a name");
}

#[test]
fn only_one_form_of_the_weights_is_downloaded() {
    let index: &[u8] = br#"{"weight_map": {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}}"#;
    let shards = [
        ("model.safetensors.index.json", index),
        ("model-00001-of-00002.safetensors", b"1"),
        ("model-00002-of-00002.safetensors", b"2"),
    ];
    for (wanted, others) in [
        (
            &shards[..],
            &[
                "model.fp16-00001-of-00002.safetensors",
                "consolidated.safetensors",
                "pytorch_model.bin",
            ][..],
        ),
        (&[("pytorch_model.bin", b"3")], &["tf_model.h5", "training_args.bin"]),
    ] {
        let (hub, user) = start();
        let files = wanted
            .iter()
            .copied()
            .chain(["config.json"].iter().chain(others).map(|&name| (name, &b"{}"[..])));
        hub.state().files = files.map(|(name, bytes)| (name.into(), bytes.into())).collect();
        let (folder, _) = user.fetch(&[MODEL], &[]).unwrap();
        assert!(wanted.iter().all(|(name, bytes)| fs::read(folder.join(name)).unwrap() == *bytes));
        assert_eq!(folder.read_dir().unwrap().count(), wanted.len() + 1);
        user.fetch(&[MODEL], &[("HF_HUB_OFFLINE", "1")]).unwrap();
        fs::remove_file(folder.join(wanted[wanted.len() - 1].0)).unwrap();
        user.is_refused(
            &[MODEL],
            &[("HF_HUB_OFFLINE", "1")],
            "the cache has no whole copy, and HF_HUB_OFFLINE is set",
        );
    }
    let (hub, user) = start();
    hub.state().files = [("tiny.gguf".into(), Vec::new())].into();
    user.is_refused(&[MODEL], &[], "it holds [\"tiny.gguf\"]");
}

#[test]
fn a_transfer_that_is_cut_stalls_or_is_turned_away_goes_on_from_where_it_was() {
    use Fault::*;
    let (hub, user) = start();
    let mut faults = [
        Cut(1000),
        Status(503, ""),
        Stall(500),
        Status(429, "Retry-After: 1\r\n"),
        Cut(70_000),
        IgnoreRange,
    ]
    .into_iter();
    let mut at_first = Some(Status(502, ""));
    hub.fail(move |request| if is_for_weights(request) { faults.next() } else { at_first.take() });
    user.gets(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")], &weights());
    let requests = hub.requests().into_iter().filter(is_for_weights);
    let starts =
        Vec::from_iter(requests.map(|own| own.headers.get("range").cloned().unwrap_or_default()));
    assert_eq!(
        starts,
        ["", "bytes=1000-", "bytes=1000-", "bytes=1500-", "bytes=1500-", "bytes=71500-"]
    );
}

#[test]
fn a_failed_download_hides_no_whole_copy_and_a_later_one_resumes_it() {
    let (hub, user) = start();
    let (old, newer) = (user.gets(&[], &weights()).0, [&weights()[..], b"newer"].concat());
    hub.state().commit = "b".repeat(40);
    hub.state().files.insert(WEIGHTS.into(), newer.clone());
    let mut first = Some(Fault::Cut(5000));
    hub.fail(move |request| is_for_weights(request).then(|| first.take().unwrap_or(Fault::Cut(0))));
    let (folder, warnings) = user.gets(&[], &weights());
    assert!(
        folder == old
            && warnings.contains("using the cached copy")
            && warnings.contains("cut off after 5000 bytes"),
        "{warnings}"
    );
    assert_eq!(user.gets(&[("HF_HUB_OFFLINE", "1")], &weights()).0, old);
    // Other programs move the ref before they download.
    fs::write(user.repository().join("refs/main"), "b".repeat(40)).unwrap();
    let (folder, warnings) = user.gets(&[("HF_HUB_OFFLINE", "1")], &weights());
    assert!(folder == old && warnings.contains("another commit's cached copy"), "{warnings}");
    let other = user.repository().join("refs/refs/pr");
    fs::create_dir_all(&other).and_then(|()| fs::write(other.join("1"), "a".repeat(40))).unwrap();
    user.is_refused(&[MODEL], &[("HF_HUB_OFFLINE", "1")], "no whole copy");
    fs::write(user.repository().join("refs/main"), "a".repeat(40)).unwrap();

    hub.fail(|_| Some(Fault::Stall(0)));
    assert!(
        user.gets(&[("HF_HUB_ETAG_TIMEOUT", "1")], &weights()).1.contains("using the cached copy")
    );
    hub.fail(|_| None);
    hub.requests();
    user.gets(&[], &newer);
    assert_eq!(hub.requests().last().unwrap().headers["range"], "bytes=5000-");
}

#[test]
fn damaged_weights_never_enter_the_cache() {
    let (hub, user) = start();
    hub.fail(|request| is_for_weights(request).then_some(Fault::Garble));
    user.is_refused(&[MODEL], &[], "model.safetensors did not download: it arrived damaged");
    hub.fail(|_| None);
    user.gets(&[], &weights());
}

#[test]
fn programs_that_download_at_once_share_the_work() {
    let (hub, user) = start();
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| user.gets(&[], &weights()))));
    assert_eq!(hub.requests().into_iter().filter(is_for_weights).count(), 1);
}

#[test]
fn the_variables_mean_what_they_do_in_python() {
    let (hub, user) = start();
    let [xdg, home, cache] = ["xdg", "home", "cache"].map(|name| user.home.path().join(name));
    let variables =
        [("XDG_CACHE_HOME", text(&xdg)), ("HF_HOME", "~/home"), ("HF_HUB_CACHE", text(&cache))];
    for (count, root) in (1..).zip([xdg.join("huggingface/hub"), home.join("hub"), cache.clone()]) {
        assert!(user.gets(&variables[..count], &weights()).0.starts_with(root));
    }
    user.gets(&[], &weights());
    for (value, is_offline) in [
        ("1", true),
        ("true", true),
        ("ON", true),
        ("Yes", true),
        ("False", false),
        ("0", false),
        ("", false),
        ("off", false),
    ] {
        hub.requests();
        user.gets(&[("HF_HUB_OFFLINE", value)], &weights());
        assert_eq!(hub.requests().is_empty(), is_offline, "{value:?}");
    }
}

#[test]
fn a_token_goes_to_the_hub_alone_and_only_if_there_is_one() {
    for (saved, variables, expected) in [
        (None, &[("HF_TOKEN", "")][..], None),
        (None, &[("HF_TOKEN", "given\n")], Some("Bearer given")),
        (Some("saved\r\n"), &[("HF_TOKEN", "")], Some("Bearer saved")),
        (Some("saved"), &[("HF_TOKEN", "given")], Some("Bearer given")),
        (Some("saved"), &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        let (hub, user) = start();
        let folder = user.home.path().join(".cache/huggingface");
        fs::create_dir_all(&folder).unwrap();
        saved.iter().for_each(|token| fs::write(folder.join("token"), token).unwrap());
        user.gets(variables, &weights());
        for request in hub.requests() {
            let sent = request.headers.get("authorization").map(String::as_str);
            assert_eq!(sent, expected.filter(|_| !is_for_weights(&request)), "{request:?}");
        }
    }
}

#[test]
fn a_refusal_says_what_to_do() {
    let (hub, user) = start();
    user.is_refused(
        &["some/other"],
        &[],
        "check the name, and if the model is private, set HF_TOKEN",
    );
    hub.fail(|request| {
        request
            .path
            .contains("/resolve/")
            .then_some(Fault::Status(401, "X-Error-Code: GatedRepo\r\n"))
    });
    user.is_refused(
        &[MODEL],
        &[],
        &format!("it is gated: accept its terms at {}/{MODEL}, and set HF_TOKEN", hub.url),
    );
    user.is_refused(&[MODEL], &[("HF_TOKEN", "given")], "is valid and may read it");
    user.is_refused(&[MODEL], &[("HF_TOKEN", "two words")], "characters that no token has");
    hub.fail(|_| Some(Fault::Status(200, "")));
    user.is_refused(&[MODEL], &[], "does not answer as the hub does");
    user.is_refused(
        &[MODEL],
        &[("HF_ENDPOINT", "mirror")],
        "HF_ENDPOINT is \"mirror\", which is not a URL",
    );
}
