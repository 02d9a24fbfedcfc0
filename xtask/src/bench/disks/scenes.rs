//! The scenes, and how many runs each rival makes of them.

use cgflex_tests::{
    Filesystem, Speed, Stream,
    bench::disks::{Client, Neighbour, Rival, Stage},
};

pub const KERNEL: &str = "6.12";
pub const CPUS: u32 = 2;
const FREE_MIB: u64 = 256;

pub struct Scene {
    pub name: String,
    /// The scenes of a family differ only in their neighbour, so they share a guest and the run alone.
    pub family: String,
    pub description: String,
    pub stage: Stage,
}

impl Scene {
    pub fn is_about_memory(&self) -> bool {
        self.stage.free_mib.is_some()
    }

    pub fn runs_of(&self, rival: Rival) -> usize {
        match rival {
            Rival::Cgflex => 3,
            Rival::Alone | Rival::NoAgent => 1,
            Rival::Fixed75 | Rival::Fixed50 | Rival::IoCost => usize::from(!self.is_about_memory()),
        }
    }
}

/// The dearest come first, so that the cores finish together.
pub fn all() -> Vec<Scene> {
    let on = |name, speed| [Filesystem::Ext4, Filesystem::Xfs].into_iter().flat_map(move |it| of_disk(it, name, speed));
    on("fast", Speed::FAST).chain(of_memory()).chain(on("slow", Speed::SLOW)).collect()
}

fn of_disk(filesystem: Filesystem, speed_name: &str, speed: Speed) -> [Scene; 3] {
    let (family, per_second, window) = (format!("{}-{speed_name}", filesystem.name()), 30.0, 25.0);
    let neighbours = [
        ("direct", Stream::DirectWrite, 16, 8, "rewrites a file past the cache, with 8 MiB in flight"),
        ("buffered", Stream::BufferedWrite, 256, 1, "writes 256 MiB through the cache, syncs and starts anew"),
        ("reader", Stream::DirectRead, 16, 8, "reads a file past the cache, with 8 MiB in flight"),
    ];
    neighbours.map(|(name, kind, file_mib, threads, deed)| Scene {
        name: format!("{family}-{name}"),
        family: family.clone(),
        description: format!(
            "PostgreSQL commits {per_second} small inserts a second on the {speed_name} disk. For {window} s, a \
             neighbour on the same {} {deed}.",
            filesystem.name()
        ),
        stage: Stage {
            filesystem,
            speed,
            client: Client::Commits,
            per_second,
            warm_up: 5.0,
            window,
            neighbour: Some(Neighbour::Stream { kind, file_mib, threads }),
            free_mib: None,
        },
    })
}

fn of_memory() -> [Scene; 2] {
    let (table_mib, file_mib, window) = (FREE_MIB / 4, FREE_MIB * 3 / 2, 60.0);
    let scanner = Neighbour::Stream { kind: Stream::CachedRead, file_mib, threads: 1 };
    let leak = Neighbour::Leak { mib_per_second: FREE_MIB as f64 / 30.0 };
    let neighbours = [
        ("scanner", scanner, format!("reads a file of {file_mib} MiB through the cache, over and over")),
        ("leak", leak, "leaks fast enough to use it all in 30 s".to_owned()),
    ];
    neighbours.map(|(name, neighbour, deed)| Scene {
        name: name.to_owned(),
        family: "memory".to_owned(),
        description: format!(
            "A client reads all over a table of {table_mib} MiB, on ext4 on the slow disk. The host has {FREE_MIB} MiB \
             to spare and no swap. For {window} s, a neighbour {deed}."
        ),
        stage: Stage {
            filesystem: Filesystem::Ext4,
            speed: Speed::SLOW,
            client: Client::Reads { table_mib },
            per_second: 20.0,
            warm_up: 10.0,
            window,
            neighbour: Some(neighbour),
            free_mib: Some(FREE_MIB),
        },
    })
}
