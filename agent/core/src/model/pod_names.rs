//! The path of a pod's cgroup runs to 200 characters and says nothing, so messages give the pod's name instead.

use std::collections::BTreeMap;

use super::{CgroupPath, Time, layout, printable};

/// What follows a path in a sentence.
const PUNCTUATION: [char; 8] = [':', ',', ';', '.', ')', '`', '"', '\''];

#[derive(Default)]
pub struct PodNames {
    /// With the time at which it is forgotten, once its cgroup has gone.
    by_path: BTreeMap<CgroupPath, (String, Option<Time>)>,
}

impl PodNames {
    /// `title` is a container's `namespace/pod/container`. Its pod's cgroup gets the first two parts.
    pub fn learn(&mut self, container: &CgroupPath, title: &str) {
        let Some((pod, (pods_name, _))) = layout::pod_of(container).zip(title.rsplit_once('/')) else { return };
        self.by_path.insert(pod, (printable(pods_name), None));
        self.by_path.insert(container.clone(), (printable(title), None));
    }

    /// A name outlasts its cgroup, since a kill is found out afterwards. A pod's goes with its last container's.
    pub fn forget_at(&mut self, container: &CgroupPath, time: Time) {
        let Some(((_, end), pod)) = self.by_path.get_mut(container).zip(layout::pod_of(container)) else { return };
        *end = Some(time);
        let mut of_pod = self.by_path.range(pod.clone()..).take_while(|(it, _)| it.as_str().starts_with(pod.as_str()));
        if !of_pod.any(|(path, (_, end))| path.is_below(&pod) && end.is_none()) {
            self.by_path.entry(pod).and_modify(|(_, end)| *end = Some(time));
        }
    }

    pub fn expire(&mut self, now: Time) {
        self.by_path.retain(|_, (_, end)| end.is_none_or(|end| now < end));
    }

    /// Whatever else lies in a pod, such as its pause container, keeps the end of its path.
    pub fn name_of(&self, path: &CgroupPath) -> Option<String> {
        let mut lineage = layout::is_kubelets(path).then(|| [path.clone()].into_iter().chain(path.ancestors()))?;
        lineage.find_map(|known| {
            let (name, _) = self.by_path.get(&known)?;
            Some(name.clone() + &printable(&path.as_str()[known.as_str().len()..]))
        })
    }

    /// The text, with a name for each path of a known pod or container.
    pub fn put_into(&self, text: String) -> String {
        if self.by_path.is_empty() || !text.contains("kubepods") {
            return text;
        }
        let named = |word: &str| {
            let path = word.trim_matches(|c| c == '(' || PUNCTUATION.contains(&c));
            let name = path.starts_with('/').then(|| self.name_of(&CgroupPath::new(path))).flatten();
            name.map_or_else(|| word.to_owned(), |name| word.replacen(path, &name, 1))
        };
        text.split(' ').map(named).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "/kubepods.slice/kubepods-pod12.slice";

    fn container(name: &str) -> CgroupPath {
        CgroupPath::new(&format!("{POD}/crio-{name}.scope"))
    }

    #[test]
    fn paths_in_a_sentence_become_names_and_others_stay() {
        let mut names = PodNames::default();
        names.learn(&container("a"), "shop/web/main");
        let [main, pause] = ["a", "b"].map(container);
        let text = format!("{main}: below {POD}, ({pause}) and /kubepods.slice wait for `resume {main}`.");
        let named = "shop/web/main: below shop/web, (shop/web/crio-b.scope) and /kubepods.slice wait for \
                     `resume shop/web/main`.";
        assert_eq!(names.put_into(text), named);
    }

    #[test]
    fn a_pod_is_forgotten_with_its_last_container() {
        let mut names = PodNames::default();
        ["a", "b"].into_iter().for_each(|name| names.learn(&container(name), &format!("shop/web/{name}")));
        let mut left_after = |name, now| {
            names.forget_at(&container(name), Time::from_secs(10));
            names.expire(Time::from_secs(now));
            names.by_path.len()
        };
        assert_eq!([left_after("a", 9), left_after("a", 10), left_after("b", 10)], [3, 2, 0]);
    }
}
