//! One entry of `cgroup` or `exclude`: an exact path, or a pattern with `*` and `**`.
//!
//! Glob libraries give `\`, `?` and brackets a meaning, which systemd's names need as plain text,
//! and cannot say whether a match may lie below a directory.

use rustc_hash::FxHashMap;

use crate::model::{CgroupPath, Problem};

const LONGEST_NAME: usize = 255;
const MOST_NAMES: usize = 64;
/// Each can add a state to every step of a match.
const MOST_WILDCARDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Token {
    Char(char),
    /// `*`
    Within,
    /// `**`
    Across,
}

const SLASH: Token = Token::Char('/');

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{text}")]
pub struct Pattern {
    text: CgroupPath,
    tokens: Vec<Token>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(format!("{text:?} {cause}"), remedy));
        let components: Vec<_> = text.split('/').filter(|name| !name.is_empty()).take(MOST_NAMES + 1).collect();
        if components.len() > MOST_NAMES {
            let cause = format!("the path is more than {MOST_NAMES} names deep");
            return Err(Problem::new(cause, "name a cgroup higher up, or let ** stand for the middle of the path"));
        }
        if text.is_empty() {
            return refuse("is empty", "give a path like \"apps/api\", or \"/\" for the whole host");
        }
        if components.iter().any(|component| matches!(*component, "." | "..")) {
            let remedy = "give a path that leads down from the cgroup2 mount, like \"apps/api\"";
            return refuse("has a \".\" or \"..\" in it", remedy);
        }
        if text.contains(['\0', '\n']) || components.iter().any(|component| component.len() > LONGEST_NAME) {
            return refuse("cannot name a cgroup", "use names of up to 255 bytes, with no line break or NUL");
        }
        if let ["sys", "fs", "cgroup", below @ ..] = components.as_slice() {
            return refuse("includes the mount point", &format!("write \"/{}\"", below.join("/")));
        }
        let text = CgroupPath::new(&components.join("/"));
        let mut tokens = Vec::new();
        for c in text.as_str().chars() {
            match (c, tokens.last_mut()) {
                ('*', Some(last @ (Token::Within | Token::Across))) => *last = Token::Across,
                ('*', _) => tokens.push(Token::Within),
                _ => tokens.push(Token::Char(c)),
            }
        }
        if tokens.iter().filter(|token| !matches!(token, Token::Char(_))).count() > MOST_WILDCARDS {
            let cause = format!("the pattern has more than {MOST_WILDCARDS} wildcards");
            return Err(Problem::new(cause, "let ** stand for the middle of the path"));
        }
        Ok(Self { text, tokens })
    }

    pub fn everything() -> Self {
        Self { text: CgroupPath::new("**"), tokens: vec![SLASH, Token::Across] }
    }

    pub fn exact(&self) -> Option<&CgroupPath> {
        self.tokens.iter().all(|token| matches!(token, Token::Char(_))).then_some(&self.text)
    }
}

/// Many patterns as one tree of tokens, so that matching a path takes about as long for thousands as for one.
#[derive(Debug, smart_default::SmartDefault)]
pub struct Patterns {
    /// The first is the start, and has no token of its own.
    #[default(vec![Node::new(Token::Char('\0'))])]
    nodes: Vec<Node>,
    /// The children that a node has besides its first.
    later_children: FxHashMap<(usize, Token), usize>,
    /// The numbers of the patterns that end at a node, in the order of their adding.
    ends: FxHashMap<usize, Vec<usize>>,
}

/// It is kept small, since there is one for each character of each pattern.
#[derive(Debug)]
struct Node {
    token: Token,
    /// Zero if it has none.
    first_child: u32,
    has_later_children: bool,
    has_wildcard_child: bool,
}

impl Node {
    fn new(token: Token) -> Self {
        Self { token, first_child: 0, has_later_children: false, has_wildcard_child: false }
    }
}

impl Patterns {
    pub fn add(&mut self, pattern: &Pattern, number: usize) {
        let end = pattern
            .tokens
            .iter()
            .fold(0, |at, token| self.child(at, *token).unwrap_or_else(|| self.add_child(at, *token)));
        let ends = self.ends.entry(end).or_default();
        ends.extend((ends.last() != Some(&number)).then_some(number));
    }

    fn add_child(&mut self, at: usize, token: Token) -> usize {
        let (new, parent) = (self.nodes.len(), &mut self.nodes[at]);
        parent.has_wildcard_child |= !matches!(token, Token::Char(_));
        if parent.first_child == 0 {
            parent.first_child = new as u32;
        } else {
            parent.has_later_children = true;
            self.later_children.insert((at, token), new);
        }
        self.nodes.push(Node::new(token));
        new
    }

    /// The numbers of those that match. No pattern matches the root.
    pub fn matching(&self, path: &CgroupPath) -> impl Iterator<Item = usize> {
        let reached = self.reach(chars(if path.is_root() { "" } else { path.as_str() }), &mut { usize::MAX });
        reached.into_iter().filter_map(|at| self.ends.get(&at)).flatten().copied()
    }

    /// The first that surely matches everything that `other` does. It gives up once it has used all the `steps`.
    pub fn first_to_cover(&self, other: &Pattern, steps: &mut usize) -> Option<usize> {
        let reached = self.reach(other.tokens.iter().copied(), steps);
        reached
            .into_iter()
            .filter_map(|at| self.ends.get(&at)?.first().copied())
            .min()
            .filter(|_| !other.text.is_root())
    }

    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        let goes_on = |node: &Node| node.first_child != 0 || !matches!(node.token, Token::Char(_));
        self.reach(chars(&path.prefix()), &mut { usize::MAX }).into_iter().any(|at| goes_on(&self.nodes[at]))
    }

    fn child(&self, at: usize, token: Token) -> Option<usize> {
        let Node { first_child, has_later_children, .. } = self.nodes[at];
        let first = Some(first_child as usize).filter(|first| *first != 0 && self.nodes[*first].token == token);
        first.or_else(|| has_later_children.then(|| self.later_children.get(&(at, token)).copied())?)
    }

    /// The nodes that `input` can lead to.
    fn reach(&self, input: impl Iterator<Item = Token>, steps: &mut usize) -> Vec<usize> {
        let (mut reached, mut next) = (vec![0], Vec::new());
        for seen in input {
            *steps = steps.saturating_sub(reached.len());
            if *steps == 0 || reached.is_empty() {
                return Vec::new();
            }
            for at in reached.drain(..) {
                let stays = match self.nodes[at].token {
                    Token::Within => !matches!(seen, SLASH | Token::Across),
                    token => token == Token::Across,
                };
                let onward = self.child(at, seen).filter(|_| matches!(seen, Token::Char(_)));
                stays.then_some(at).into_iter().chain(onward).for_each(|at| self.enter(at, &mut next));
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut reached, &mut next);
        }
        reached
    }

    /// Adds `at`, and what follows it if wildcards match nothing.
    fn enter(&self, at: usize, reached: &mut Vec<usize>) {
        reached.push(at);
        if !self.nodes[at].has_wildcard_child {
            return;
        }
        let across = self.child(at, Token::Across);
        reached.extend(across.into_iter().chain(self.child(at, Token::Within)));
        if let Some(past) = across.filter(|_| self.nodes[at].token == SLASH).and_then(|it| self.child(it, SLASH)) {
            self.enter(past, reached);
        }
    }
}

fn chars(text: &str) -> impl Iterator<Item = Token> {
    text.chars().map(Token::Char)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::parse(text).unwrap()
    }

    fn set(texts: &[&str]) -> Patterns {
        let mut patterns = Patterns::default();
        texts.iter().enumerate().for_each(|(number, text)| patterns.add(&pattern(text), number));
        patterns
    }

    #[test]
    fn the_first_of_several_wins_whatever_they_have_in_common() {
        let patterns = set(&["a/b*c", "a/*", "a/b*", "**/c", "a/*"]);
        let first = |path| patterns.matching(&CgroupPath::new(path)).min();
        assert_eq!(["a/bc", "a/b", "a/c", "a/b/c", "a/b/d"].map(first), [Some(0), Some(1), Some(1), Some(3), None]);
    }

    #[test]
    fn matching() {
        let cases = [
            ("apps/api", "apps/api", true),
            ("/apps//api/", "apps/api", true),
            ("apps/*", "apps/api", true),
            ("apps/*", "apps/api/worker", false),
            ("apps/*", "apps", false),
            ("apps/**", "apps/api/worker", true),
            ("apps/**", "apps", false),
            ("**/docker-*.scope", "docker-1.scope", true),
            ("**/docker-*.scope", "a/b/docker-1.scope", true),
            ("**/docker-*.scope", "a/mydocker-1.scope", false),
            ("a/**/b", "a/xb", false),
            ("**", "/", false),
            ("*", "/", false),
            ("/", "a", false),
            (r"a\x2d*", r"a\x2db", true),
            ("a?[b]", "a?[b]", true),
            ("a?", "ab", false),
        ];
        for (text, path, matches) in cases {
            assert_eq!(set(&[text]).matching(&CgroupPath::new(path)).next().is_some(), matches, "{text} on {path}");
        }
    }

    #[test]
    fn only_branches_that_can_match_are_searched() {
        let below = |text, path| set(&[text]).may_match_below(&CgroupPath::new(path));
        assert!(below("a/*/c", "/") && below("a/*/c", "a/b") && below("a/**", "a/b/c"));
        assert!(!below("a/*/c", "a/b/c") && !below("a/*", "b") && !below("/", "/"));
    }

    #[test]
    fn covering() {
        let covers = |earlier, later| set(&[earlier]).first_to_cover(&pattern(later), &mut 1000).is_some();
        assert!(covers("a/*", "a/b") && covers("a/*", "a/b*") && covers("**", "a/*/c") && covers("a/*", "a/*"));
        assert!(!covers("a/b*", "a/*") && !covers("a/*", "a/**") && !covers("*", "/"));
    }
}
