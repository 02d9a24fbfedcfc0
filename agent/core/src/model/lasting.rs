//! Which names outlast a restart or a deploy, so that a rule can go by them.

use super::CgroupPath;

/// Docker and Podman give a container with no name one of these words, an underscore and a surname.
const RANDOM_NAMES: &str = "admiring adoring affectionate agitated amazing angry awesome beautiful blissful bold boring \
    brave busy charming clever compassionate competent condescending confident cool cranky crazy dazzling determined \
    distracted dreamy eager ecstatic elastic elated elegant eloquent epic exciting fervent festive flamboyant focused \
    friendly frosty funny gallant gifted goofy gracious great happy hardcore heuristic hopeful hungry infallible \
    inspiring intelligent interesting jolly jovial keen kind laughing loving lucid magical modest musing mystifying \
    naughty nervous nice nifty nostalgic objective optimistic peaceful pedantic pensive practical priceless quirky \
    quizzical recursing relaxed reverent romantic sad serene sharp silly sleepy stoic strange stupefied suspicious sweet \
    tender thirsty trusting unruffled upbeat vibrant vigilant vigorous wizardly wonderful xenodochial youthful zealous zen";

/// Whether some word of it is an id, the end of a UUID, or a long number.
fn has_an_id(name: &str) -> bool {
    name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| {
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        digits >= 6
            || (word.len() >= 12 && word.bytes().all(|it| it.is_ascii_hexdigit()))
            || (word.len() >= 24 && digits > 0)
    })
}

pub fn is_lasting_name(container: &str) -> bool {
    let is_random = container.split_once('_').is_some_and(|(first, surname)| {
        RANDOM_NAMES.split_whitespace().any(|word| word == first) && !surname.contains(['_', '-', '.'])
    });
    // A rule cannot spell a star.
    !(is_random || has_an_id(container) || container.contains('*'))
}

pub fn is_lasting_path(path: &CgroupPath) -> bool {
    path.as_str().split('/').all(|name| {
        // systemd names the service for one connection after its addresses.
        let is_transient =
            (name.ends_with(".scope") && name != "init.scope") || name.starts_with("run-") || name.contains(':');
        !is_transient && !has_an_id(name) && !name.contains('*') && name.trim() == name
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_random_names_and_scopes_do_not_last() {
        assert!(["db", "shop_db_1", "happy_hour_api", "redis-6379"].into_iter().all(is_lasting_name));
        let passing = ["brave_turing", "web.1.x9kq2m7zt0c4hw8fj3rnb6ylp", "api-0f8fad5b-d9cb-469f-a165-70867728950e"];
        assert!(!passing.into_iter().any(is_lasting_name));
        let lasts = |path| is_lasting_path(&CgroupPath::new(path));
        assert!(["system.slice/postgresql@15-main.service", "user.slice/user-1000.slice"].into_iter().all(lasts));
        let passing =
            ["a.slice/session-3.scope", "run-u7.service", "default/0123456789abcdef/app", "ftp@2-10.0.0.1:21.service"];
        assert!(!passing.into_iter().any(lasts));
    }
}
