//! The least `sched_ext` scheduler: it has a name, and leaves every callback at its default.

#[path = "../../agent/src/host/probe/btf.rs"]
mod btf;

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::btf::BtfKind;
use nix::{errno::Errno, libc};

const VALUE_TYPE: &str = "bpf_struct_ops_sched_ext_ops";
// From `uapi/linux/bpf.h`.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const BTF_LOAD: i32 = 18;
const LINK_CREATE: i32 = 28;
const MAP_TYPE_STRUCT_OPS: u32 = 26;
const ATTACH_STRUCT_OPS: u32 = 44;
const F_LINK: u32 = 1 << 13;
/// The kernel wants BTF of the scheduler's own: a header, one nameless `int`, and an empty string.
const LEAST_BTF: [u32; 11] = [0x0001_eb9f, 24, 0, 16, 16, 4, 0, 1 << 24, 4, 32, 0];

#[track_caller]
fn bpf(command: i32, attributes: &[u32]) -> i32 {
    // SAFETY: the kernel reads this many bytes, and what they point to outlives the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) };
    Errno::result(result).unwrap() as i32
}

#[track_caller]
fn open(command: i32, attributes: &[u32]) -> OwnedFd {
    // SAFETY: the descriptor is new.
    unsafe { OwnedFd::from_raw_fd(bpf(command, attributes)) }
}

fn address<T>(data: &[T]) -> [u32; 2] {
    [data.as_ptr() as u32, (data.as_ptr() as u64 >> 32) as u32]
}

/// It runs the host until the result is dropped.
pub fn load(name: &str) -> OwnedFd {
    cgflex_tests::require_guest();
    let vmlinux = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let types = aya_obj::btf::Btf::parse(&vmlinux, Default::default()).unwrap();
    let type_id = types.id_by_type_name_kind(VALUE_TYPE, BtfKind::Struct).expect("a kernel with sched_ext");
    let layout = btf::Btf::parse(&vmlinux).unwrap();
    let [data, name_field] = ["data", "data.name"].map(|path| layout.field(&format!("{VALUE_TYPE}.{path}")).unwrap());
    let mut value = vec![0; (data.offset + data.size).next_multiple_of(64) as usize];
    value[name_field.offset as usize..][..name.len()].copy_from_slice(name.as_bytes());

    let own_btf = open(BTF_LOAD, &[&address(&LEAST_BTF)[..], &[0, 0, size_of_val(&LEAST_BTF) as u32, 0, 0]].concat());
    let shape = [MAP_TYPE_STRUCT_OPS, 4, value.len() as u32, 1, F_LINK];
    let map = open(MAP_CREATE, &[&shape[..], &[0; 7], &[own_btf.as_raw_fd() as u32, 0, 0, type_id]].concat());
    let (map_number, key) = (map.as_raw_fd() as u32, [0u32]);
    bpf(MAP_UPDATE_ELEM, &[[map_number, 0], address(&key), address(&value), [0, 0]].concat());
    open(LINK_CREATE, &[map_number, 0, ATTACH_STRUCT_OPS, 0])
}
