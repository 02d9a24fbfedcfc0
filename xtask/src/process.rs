//! Running other programs, with errors that name them.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Announces a step.
pub fn say(step: impl AsRef<str>) {
    println!("==> {}", step.as_ref());
}

pub trait Run {
    /// Runs to the end, with its output shown.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output. What it printed is shown only if it fails.
    fn read(&mut self) -> Result<String>;
    /// Hands over each line of standard output as it comes.
    fn follow(&mut self, each_line: impl FnMut(&str)) -> Result<ExitStatus>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` ended with {status}", spelled(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "`{}` ended with {}\n{out}{}", spelled(self), output.status, errors.trim());
        Ok(out.into_owned())
    }

    fn follow(&mut self, mut each_line: impl FnMut(&str)) -> Result<ExitStatus> {
        let mut child = self.stdout(Stdio::piped()).spawn().with_context(|| cannot_start(self))?;
        lines(child.stdout.take().expect("piped above")).for_each(|line| each_line(&line));
        Ok(child.wait()?)
    }
}

/// Lines without their endings. A serial console may send carriage returns and broken UTF-8.
pub fn lines(source: impl Read) -> impl Iterator<Item = String> {
    let raw = BufReader::new(source).split(b'\n').map_while(Result::ok);
    raw.map(|line| String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned())
}

/// Looks on PATH, and in the places that an ordinary user's PATH leaves out.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let places = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    places.map(|place| place.join(name)).find(|file| file.is_file())
}

/// A command that runs through sudo, unless we are root already.
pub fn as_root(program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
    if nix::unistd::geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let sudo = find_program("sudo").context("this step needs root and sudo is missing; run it again as root")?;
    let mut command = Command::new(sudo);
    command.arg(program);
    Ok(command)
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn spelled(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
