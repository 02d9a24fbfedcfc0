//! The `cgroup` key: an exact path, or a pattern with `*` and `**`.
//!
//! Glob libraries give `\`, `?` and brackets a meaning, which systemd's names need as plain text,
//! and cannot say whether a match may lie below a directory.

use std::fmt;

use crate::model::{path::CgroupPath, problem::Problem};

const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Char(char),
    /// `*`
    Within,
    /// `**`
    Across,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: CgroupPath,
    tokens: Vec<Token>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(format!("{text:?} {cause}"), remedy));
        let components: Vec<_> = text.split('/').filter(|component| !component.is_empty()).collect();
        if text.is_empty() {
            return refuse("is empty", "give a path like \"apps/api\", or \"/\" for the whole host");
        }
        if components.iter().any(|component| matches!(*component, "." | "..")) {
            return refuse(
                "has a \".\" or \"..\" in it",
                "give a path that leads down from the cgroup2 mount, like \"apps/api\"",
            );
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
        Ok(Self { text, tokens })
    }

    pub fn exact(&self) -> Option<&CgroupPath> {
        self.tokens.iter().all(|token| matches!(token, Token::Char(_))).then_some(&self.text)
    }

    /// Only `/` itself names the root.
    pub fn matches(&self, path: &CgroupPath) -> bool {
        path.is_root() == self.text.is_root() && self.reach(chars(path.as_str()))[self.tokens.len()]
    }

    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        self.reach(chars(&path.prefix()))[..self.tokens.len()].contains(&true)
    }

    /// Whether this surely matches everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        other.text.is_root() == self.text.is_root() && self.reach(other.tokens.iter().copied())[self.tokens.len()]
    }

    /// For each position in the pattern, whether `input` can lead there.
    fn reach(&self, input: impl Iterator<Item = Token>) -> Vec<bool> {
        let mut reached = vec![false; self.tokens.len() + 1];
        let mut next = reached.clone();
        reached[0] = true;
        for seen in input {
            next.fill(false);
            for (at, token) in self.tokens.iter().enumerate().filter(|(at, _)| reached[*at]) {
                match token {
                    Token::Char(_) if *token == seen => self.enter(at + 1, &mut next),
                    Token::Char(_) => {}
                    Token::Within if matches!(seen, Token::Char('/') | Token::Across) => {}
                    Token::Within | Token::Across => {
                        next[at] = true;
                        self.enter(at + 1, &mut next);
                    }
                }
            }
            std::mem::swap(&mut reached, &mut next);
            if !reached.contains(&true) {
                break;
            }
        }
        reached
    }

    /// Marks `at`, and what follows it if wildcards match nothing.
    fn enter(&self, mut at: usize, reached: &mut [bool]) {
        const SLASH: Token = Token::Char('/');
        loop {
            reached[at] = true;
            match self.tokens[at - 1..] {
                [SLASH, Token::Across, SLASH, ..] => at += 2,
                [_, Token::Within | Token::Across, ..] => at += 1,
                _ => return,
            }
        }
    }
}

fn chars(text: &str) -> impl Iterator<Item = Token> {
    text.chars().map(Token::Char)
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::parse(text).unwrap()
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
            ("/", "/", true),
            ("/", "a", false),
            (r"a\x2d*", r"a\x2db", true),
            ("a?[b]", "a?[b]", true),
            ("a?", "ab", false),
        ];
        for (text, path, matches) in cases {
            assert_eq!(pattern(text).matches(&CgroupPath::new(path)), matches, "{text} on {path}");
        }
    }

    #[test]
    fn only_branches_that_can_match_are_searched() {
        let below = |text, path| pattern(text).may_match_below(&CgroupPath::new(path));
        assert!(below("a/*/c", "/") && below("a/*/c", "a/b") && below("a/**", "a/b/c"));
        assert!(!below("a/*/c", "a/b/c") && !below("a/*", "b") && !below("/", "/"));
    }

    #[test]
    fn covering() {
        let covers = |earlier, later| pattern(earlier).covers(&pattern(later));
        assert!(covers("a/*", "a/b") && covers("a/*", "a/b*") && covers("**", "a/*/c") && covers("a/*", "a/*"));
        assert!(!covers("a/b*", "a/*") && !covers("a/*", "a/**") && !covers("*", "/"));
    }
}
