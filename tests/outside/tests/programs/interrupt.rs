//! Interrupting a child as its user would from the keyboard.

use std::process::{Child, Command};

/// It is killed when dropped, so that a failed test leaves nothing running.
pub struct Interruptible(pub Child);

impl Drop for Interruptible {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}

#[cfg(unix)]
impl Interruptible {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn interrupt(&self) {
        let kill = format!("kill -INT {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

// SAFETY: these are their signatures in Windows's `consoleapi.h` and `consoleapi2.h`, and neither takes a pointer.
#[cfg(windows)]
unsafe extern "system" {
    safe fn AllocConsole() -> i32;
    safe fn GenerateConsoleCtrlEvent(event: u32, process_group: u32) -> i32;
}

#[cfg(windows)]
impl Interruptible {
    pub fn spawn(command: &mut Command) -> Self {
        use std::os::windows::process::CommandExt;

        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        // The event travels through a console that both share. This does nothing if there is one.
        AllocConsole();
        Self(command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn().unwrap())
    }

    /// With Ctrl-Break, since Ctrl-C would reach the tests too.
    pub fn interrupt(&self) {
        const CTRL_BREAK_EVENT: u32 = 1;
        let is_sent = GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, self.0.id()) != 0;
        assert!(is_sent, "{}", std::io::Error::last_os_error());
    }
}
