//! `cargo web`: builds the page's wasm, and serves `web/static` on this machine.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;
use tiny_http::{Header, Request, Response, Server};
use wasm_bindgen_cli_support::Bindgen;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const WEB: &str = env!("CARGO_MANIFEST_DIR");
const TARGET: &str = "wasm32-unknown-unknown";
/// Browsers refuse a module or a stylesheet that comes as another type.
const TYPES: [(&str, &str); 4] = [
    ("html", "text/html; charset=utf-8"),
    ("css", "text/css"),
    ("js", "text/javascript"),
    ("wasm", "application/wasm"),
];

/// Builds the page that trains on handwritten digits, and serves it on this machine.
#[derive(Parser)]
#[command(name = "cargo web", bin_name = "cargo web")]
struct Arguments {
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Only build. Any web server can then serve web/static
    #[arg(long)]
    build: bool,
    /// Also build the tests that run in a browser
    #[arg(long)]
    tests: bool,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { port, build: only_builds, tests }: Arguments) -> Result<()> {
    build(&["tapegrad-web", "tapegrad-web-tests"][..1 + usize::from(tests)])?;
    if only_builds {
        return Ok(());
    }
    let server = Server::http(("127.0.0.1", port)).map_err(|error| {
        format!("cannot listen on port {port}: {error}; choose another with --port")
    })?;
    println!("Open http://{}/", server.server_addr());
    // A browser that has gone away is no reason to stop.
    server.incoming_requests().for_each(|request| _ = respond(request));
    Ok(())
}

/// Compiles `packages`, and writes their wasm and its JavaScript to `static/pkg`.
fn build(packages: &[&str]) -> Result<()> {
    let (web, target_dir) = (Path::new(WEB), Path::new(WEB).with_file_name("target").join("web"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(web).args(["build", "--lib", "--profile", "web", "--target", TARGET]);
    cargo.arg("--target-dir").arg(&target_dir);
    if !cargo.args(packages.iter().flat_map(|package| ["--package", package])).status()?.success() {
        let advice = format!("if Rust lacks its target, run `rustup target add {TARGET}`");
        return Err(format!("the wasm did not build; {advice}").into());
    }
    for name in packages.iter().map(|package| package.replace('-', "_")) {
        let wasm = target_dir.join(TARGET).join("web").join(name).with_extension("wasm");
        let mut bindgen = Bindgen::new();
        bindgen.input_path(wasm).web(true)?.typescript(true).omit_default_module_path(false);
        bindgen.generate(web.join("static/pkg"))?;
    }
    Ok(())
}

fn respond(request: Request) -> std::io::Result<()> {
    let name = match request.url().split('?').next().unwrap_or_default() {
        "/" => "index.html",
        path => path.trim_start_matches('/'),
    };
    // Only plain names, so that no path leaves the folder.
    let is_plain = |part: &str| {
        !part.starts_with('.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let kind = TYPES.iter().find(|(extension, _)| name.ends_with(&format!(".{extension}")));
    let found = kind.filter(|_| name.split('/').all(is_plain)).and_then(|(_, kind)| {
        let header = Header::from_bytes("Content-Type", *kind).ok()?;
        Some((File::open(Path::new(WEB).join("static").join(name)).ok()?, header))
    });
    match found {
        Some((file, header)) => request.respond(Response::from_file(file).with_header(header)),
        None => request.respond(Response::empty(404)),
    }
}
