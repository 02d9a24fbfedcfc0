//! What the suites share: choosing scenes and rivals, and keeping runs so that a suite can be stopped and taken up.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

/// Naming no scene chooses them all, and so does naming no rival.
pub fn choose<'a, S, R: Copy>(
    (scenes, scene_name): (&'a [S], fn(&S) -> &str),
    (rivals, rival_name): (&[R], fn(R) -> &'static str),
    words: &[String],
) -> Result<(Vec<&'a S>, Vec<R>)> {
    let scene_names = Vec::from_iter(scenes.iter().map(scene_name));
    let rival_names = Vec::from_iter(rivals.iter().copied().map(rival_name));
    if let Some(word) = words.iter().find(|word| !scene_names.iter().chain(&rival_names).any(|name| name == word)) {
        let (scenes, rivals) = (scene_names.join(", "), rival_names.join(", "));
        bail!("{word:?} is neither a scene nor a rival\n  scenes: {scenes}\n  rivals: {rivals}");
    }
    let is_named = |name: &str| words.iter().any(|word| word == name);
    let is_chosen = |name, names: &[&str]| is_named(name) || !names.iter().any(|name| is_named(name));
    Ok((
        scenes.iter().filter(|scene| is_chosen(scene_name(scene), &scene_names)).collect(),
        rivals.iter().copied().filter(|rival| is_chosen(rival_name(*rival), &rival_names)).collect(),
    ))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run<O> {
    pub scene: String,
    /// Of the scene, and for cgflex of its binary too. A run counts only while those stay as they were.
    pub fingerprint: String,
    #[serde(flatten)]
    pub outcome: O,
}

/// A file with a line for each run that was made.
pub struct RunFile {
    pub path: PathBuf,
    pub agent_digest: String,
}

impl RunFile {
    pub fn new(path: PathBuf, agent: &Path) -> Result<Self> {
        let agent = fs::read(agent).with_context(|| format!("cannot read {}", agent.display()))?;
        Ok(Self { path, agent_digest: digest(&agent) })
    }

    pub fn add(&self, run: &Run<impl Serialize>) -> Result<()> {
        // In one write, since guests end their runs side by side.
        let line = serde_json::to_string(run)? + "\n";
        let written = File::options().create(true).append(true).open(&self.path)?.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn read<O: DeserializeOwned>(&self) -> Result<Vec<Run<O>>> {
        let text = if self.path.exists() { fs::read_to_string(&self.path)? } else { String::new() };
        let all: Result<_, _> = text.lines().map(serde_json::from_str).collect();
        all.with_context(|| format!("cannot understand {}; delete it to start afresh", self.path.display()))
    }
}

pub fn fingerprint(facts: &impl Serialize) -> String {
    digest(&serde_json::to_vec(facts).expect("plain data"))
}

fn digest(bytes: &[u8]) -> String {
    format!("{:.16x}", Sha256::digest(bytes))
}
