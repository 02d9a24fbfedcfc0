//! The kernel modules that `cargo xtask` puts into amd64 guests.

use std::{
    ffi::CStr,
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use nix::libc;

use crate::require_guest;

pub const DIRECTORY: &str = "/modules";
/// The file there that lists what needs no loading.
pub const BUILT_IN: &str = "modules.builtin";

/// Loads it after what it depends on, unless it is loaded or built in.
#[track_caller]
pub fn load_module(name: &str) {
    load_with(name, c"");
}

#[track_caller]
pub(crate) fn load_with(name: &str, parameters: &CStr) {
    require_guest();
    let (name, directory) = (name_of(name), Path::new(DIRECTORY));
    if Path::new("/sys/module").join(&name).exists() {
        return;
    }
    let Ok(image) = fs::read(directory.join(format!("{name}.ko"))) else {
        let built_in = fs::read_to_string(directory.join(BUILT_IN)).unwrap_or_default();
        let is_built_in = built_in.lines().any(|file| name_of(file) == name);
        return assert!(is_built_in, "this guest has no module {name}; xtask brings some for Debian's amd64 kernels");
    };
    dependencies(&image).iter().for_each(|dependency| load_module(dependency));
    // SAFETY: the call only reads the image and the parameters, which outlive it.
    let status = unsafe { libc::syscall(libc::SYS_init_module, image.as_ptr(), image.len(), parameters.as_ptr()) };
    let error = io::Error::last_os_error();
    assert!(status == 0 || error.kind() == ErrorKind::AlreadyExists, "cannot load {name}: {error}");
}

/// As the kernel spells it: `drivers/md/dm-mod.ko.xz` holds `dm_mod`.
pub fn name_of(file: &str) -> String {
    let file = file.rsplit_once('/').map_or(file, |(_, last)| last);
    file.split_once('.').map_or(file, |(stem, _)| stem).replace('-', "_")
}

/// From the `depends=` string of an uncompressed module.
pub fn dependencies(image: &[u8]) -> Vec<String> {
    let list = image.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    String::from_utf8_lossy(list.unwrap_or_default()).split_terminator(',').map(name_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_are_named_as_the_kernel_names_them() {
        assert_eq!(dependencies(b"license=GPL\0depends=md-mod,dax\0name=raid1\0"), ["md_mod", "dax"]);
        assert!(dependencies(b"\0depends=\0").is_empty());
        assert_eq!(name_of("kernel/drivers/md/dm-mod.ko.xz"), "dm_mod");
    }
}
