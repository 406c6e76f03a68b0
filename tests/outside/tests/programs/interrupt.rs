//! Sending Ctrl-C to a child.

use std::process::{Child, Command};

pub use self::system::is_ready;

/// It is killed when dropped, so that a failed test leaves nothing running.
pub struct Interruptible(pub Child);

impl Drop for Interruptible {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}

#[cfg(unix)]
mod system {
    use super::*;

    /// Whether the test may go on in this process, as it always may here.
    pub fn is_ready(_test: &str) -> bool {
        true
    }

    impl Interruptible {
        pub fn interrupt(&self) {
            let kill = format!("kill -INT {}", self.0.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        }
    }
}

/// Ctrl-C goes to every process of a console, so the test needs a console of its own.
#[cfg(windows)]
mod system {
    use std::os::windows::process::CommandExt;

    use super::*;

    const HAS_OWN_CONSOLE: &str = "TAPEGRAD_TEST_CONSOLE";
    /// The process gets a new console, which is hidden.
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    const CTRL_C_EVENT: u32 = 0;
    const WHOLE_CONSOLE: u32 = 0;

    type Handler = extern "system" fn(event: u32) -> i32;

    // SAFETY: these are their signatures in kernel32, and no value of an argument is unsound.
    unsafe extern "system" {
        /// Without a handler, it sets whether this process and its later children ignore Ctrl-C.
        safe fn SetConsoleCtrlHandler(handler: Option<Handler>, add: i32) -> i32;
        safe fn GenerateConsoleCtrlEvent(event: u32, process_group: u32) -> i32;
    }

    #[track_caller]
    fn check(status: i32) {
        assert!(status != 0, "{}", std::io::Error::last_os_error());
    }

    /// Whether the test may go on in this process. If not, it has now passed in another.
    pub fn is_ready(test: &str) -> bool {
        if std::env::var_os(HAS_OWN_CONSOLE).is_some() {
            check(SetConsoleCtrlHandler(None, 0));
            return true;
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test]).env(HAS_OWN_CONSOLE, "1").creation_flags(CREATE_NO_WINDOW);
        let output = command.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        false
    }

    impl Interruptible {
        pub fn interrupt(&self) {
            check(SetConsoleCtrlHandler(None, 1));
            check(GenerateConsoleCtrlEvent(CTRL_C_EVENT, WHOLE_CONSOLE));
        }
    }
}
