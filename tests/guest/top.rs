//! `cgflex top`, in a real terminal.

use std::process::Command;

use cgflex_tests::*;

/// A tmux server of its own, with `top` in its one window.
struct Terminal(tempfile::TempDir);

impl Terminal {
    fn open(agent: &Agent, environment: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let command =
            format!("{environment} cgflex top --config {}; echo ended with $?; sleep 60", agent.config_file());
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &command]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let output = Command::new("tmux")
            .env("LANG", "C.UTF-8")
            .arg("-uS")
            .arg(self.0.path().join("socket"))
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "tmux {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    #[track_caller]
    fn wait_until(&self, claim: &str, holds: impl Fn(&[&str]) -> bool) {
        let mut screen = String::new();
        let shown = within(PATIENCE, || {
            screen = self.tmux(&["capture-pane", "-p"]);
            holds(&screen.lines().collect::<Vec<_>>())
        });
        assert!(shown, "{claim}:\n{screen}");
        println!("{screen}");
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        self.wait_until(text, |lines| lines.iter().any(|line| line.contains(text)));
    }

    fn has_colour(&self) -> bool {
        let screen = self.tmux(&["capture-pane", "-p", "-e"]);
        (30..=38).any(|code| screen.contains(&format!("\x1b[{code}")))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = Command::new("tmux").arg("-S").arg(self.0.path().join("socket")).arg("kill-server").output();
    }
}

#[test]
fn it_sorts_explains_resizes_and_outlives_the_agent() {
    let [_idle, busy, _odd] = ["apps/a-idle", "apps/z-busy", "apps/m\x1b[2J\x07"].map(Cgroup::create);
    let mut agent = Agent::start(&rule("apps/*", "cpu.limit = 0.3"));
    let _load = busy.spawn(Load::Spin { threads: 2 });
    let terminal = Terminal::open(&agent, "");
    terminal.wait_until("the busiest is first", |lines| {
        lines[3].starts_with("/apps/z-busy") && lines[3].contains("own limit")
    });
    terminal.wait_until("it fits, with control characters as text", |lines| {
        lines[2].contains("HISTORY") && lines[5].starts_with(r"/apps/m\u{1b}[2J\u{7}") && lines[23].ends_with("i disk")
    });
    assert!(terminal.has_colour());
    terminal.wait_for("/apps/z-busy (hungry)");
    terminal.wait_for("/apps/z-busy is hungry: its threads");

    terminal.press("n");
    terminal.wait_until("it sorts by name", |lines| lines[3].starts_with("/apps/a-idle"));
    terminal.press("End");
    terminal.press("Enter");
    terminal.wait_for("held back by its own limit");
    terminal.press("Enter");
    terminal.tmux(&["resize-window", "-x", "120", "-y", "10"]);
    terminal.wait_until("it fills the new size", |lines| lines[2].contains("LIMIT") && lines[9].starts_with("q quit"));

    agent.stop();
    terminal.wait_for("STALE: no agent is running");
    agent.restart();
    terminal.wait_for("CPU in cores");
    terminal.press("q");
    terminal.wait_for("ended with 0");
}

#[test]
fn it_obeys_no_color() {
    let group = Cgroup::create("plain");
    let agent = Agent::start(&rule("plain", "cpu.limit = 0.3"));
    // A group that is held back gives it something to colour.
    let _load = group.spawn(Load::Spin { threads: 2 });
    for (environment, has_colour) in [("", true), ("NO_COLOR=1", false)] {
        let terminal = Terminal::open(&agent, environment);
        terminal.wait_for("own limit");
        assert_eq!(terminal.has_colour(), has_colour, "with {environment:?}");
    }
}
