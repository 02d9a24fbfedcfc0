//! Finds the fields of kernel structures in BTF.
//!
//! aya keeps members private, and the other readers build every one of the kernel's 100,000
//! types in memory. This one only indexes them.

use std::collections::HashMap;

const MAGIC: u16 = 0xeb9f;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const DATA_SECTION: u32 = 15;
const TYPE_TAG: u32 = 18;
const HEAD_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
/// Only damaged BTF nests deeper.
const MOST_DEPTH: usize = 16;
/// Anonymous members that hold each other would take for ever to search.
const MOST_MEMBERS_SEARCHED: usize = 10_000;

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts, by its id less one.
    starts: Vec<u32>,
    structs: HashMap<&'a [u8], u32>,
    /// Where the list of each CPU's own variables starts.
    per_cpu: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: u64,
    pub size: u64,
    type_id: u32,
}

struct Head {
    start: usize,
    name: u32,
    kind: u32,
    members: usize,
    has_bitfields: bool,
    size_or_type: u32,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Head {
    fn at(types: &[u8], start: usize) -> Option<Self> {
        let info = word(types, start + 4)?;
        Some(Self {
            start,
            name: word(types, start)?,
            kind: (info >> 24) & 0x7f,
            members: (info & 0xff_ffff) as usize,
            has_bitfields: info >> 31 == 1,
            size_or_type: word(types, start + 8)?,
        })
    }

    /// The bytes that follow the head, by the kinds in the kernel's `uapi/linux/btf.h`.
    fn tail_bytes(&self) -> Option<usize> {
        Some(match self.kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * self.members,
            4 | 5 | 15 | 19 => 12 * self.members,
            _ => return None,
        })
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if u16::from_ne_bytes(*bytes.first_chunk()?) != MAGIC {
            return None;
        }
        let body = bytes.get(word(bytes, 4)? as usize..)?;
        let section = |at| body.get(word(bytes, at)? as usize..)?.get(..word(bytes, at + 4)? as usize);
        let mut btf = Self {
            types: section(8)?,
            strings: section(16)?,
            starts: Vec::new(),
            structs: HashMap::new(),
            per_cpu: None,
        };
        let mut start = 0;
        // Types after one of an unknown kind are out of reach, but may well not be needed.
        while let Some((head, tail)) =
            Head::at(btf.types, start).and_then(|head| head.tail_bytes().map(|tail| (head, tail)))
        {
            btf.starts.push(start as u32);
            if head.kind == STRUCT {
                btf.structs.entry(btf.name(head.name)?).or_insert(btf.starts.len() as u32);
            } else if head.kind == DATA_SECTION && btf.name(head.name)? == b".data..percpu" {
                btf.per_cpu = Some(start);
            }
            start += HEAD_BYTES + tail;
        }
        Some(btf)
    }

    /// `path` is like `task_struct.se.cfs_rq`. Anonymous members are searched too.
    pub fn field(&self, path: &str) -> Option<Field> {
        let mut names = path.split('.');
        let type_id = *self.structs.get(names.next()?.as_bytes())?;
        let whole = Field { offset: 0, size: self.resolve(type_id)?.size_or_type.into(), type_id };
        names.try_fold(whole, |outer, name| self.member(outer, name, 0, &mut { MOST_MEMBERS_SEARCHED }))
    }

    /// The offset of a variable that each CPU has, or of a field in one, like `kstat.irqs_sum`.
    pub fn per_cpu(&self, path: &str) -> Option<u64> {
        let (section, mut names) = (Head::at(self.types, self.per_cpu?)?, path.split('.'));
        let wanted = names.next()?.as_bytes();
        let whole = (0..section.members).find_map(|index| {
            let at = section.start + HEAD_BYTES + index * MEMBER_BYTES;
            let variable = self.resolve(word(self.types, at)?).filter(|head| self.name(head.name) == Some(wanted))?;
            Some(Field { offset: word(self.types, at + 4)?.into(), size: 0, type_id: variable.size_or_type })
        })?;
        names
            .try_fold(whole, |outer, name| self.member(outer, name, 0, &mut { MOST_MEMBERS_SEARCHED }))
            .map(|field| field.offset)
    }

    fn name(&self, offset: u32) -> Option<&'a [u8]> {
        self.strings.get(offset as usize..)?.split(|byte| *byte == 0).next()
    }

    /// Sees through typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Head> {
        for _ in 0..MOST_DEPTH {
            let head = Head::at(self.types, *self.starts.get(id.checked_sub(1)? as usize)? as usize)?;
            if !matches!(head.kind, TYPEDEF..=RESTRICT | TYPE_TAG) {
                return Some(head);
            }
            id = head.size_or_type;
        }
        None
    }

    fn member(&self, outer: Field, wanted: &str, depth: usize, steps: &mut usize) -> Option<Field> {
        let head =
            self.resolve(outer.type_id).filter(|head| matches!(head.kind, STRUCT | UNION) && depth < MOST_DEPTH)?;
        *steps = steps.checked_sub(head.members.max(1))?;
        (0..head.members).find_map(|index| {
            let at = head.start + HEAD_BYTES + index * MEMBER_BYTES;
            let (name, type_id) = (self.name(word(self.types, at)?)?, word(self.types, at + 4)?);
            let place = word(self.types, at + 8)?;
            let is_bitfield = head.has_bitfields && place >> 24 != 0;
            if is_bitfield || (!name.is_empty() && name != wanted.as_bytes()) {
                return None;
            }
            let inner = self.resolve(type_id)?;
            let size = if inner.kind == POINTER { size_of::<usize>() as u64 } else { inner.size_or_type.into() };
            let field = Field { offset: outer.offset + u64::from(place / 8), size, type_id };
            if name.is_empty() { self.member(field, wanted, depth + 1, steps) } else { Some(field) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct s { int bits: 3; union { const int a; }; }`, with the union at byte 8. Each CPU has one, `v`, at byte 64.
    fn sample() -> Vec<u8> {
        let strings = b"\0s\0a\0bits\0v\0.data..percpu\0";
        let int = [0, 1 << 24, 4, 32];
        let constant = [0, 10 << 24, 1];
        let union = [0, UNION << 24 | 1, 4, 3, 2, 0];
        let outer = [1, 1 << 31 | STRUCT << 24 | 2, 16, 5, 1, 3 << 24, 0, 3, 64];
        let variable = [10, 14 << 24, 4, 1];
        let section = [12, DATA_SECTION << 24 | 1, 80, 5, 64, 16];
        let types = [&int[..], &constant, &union, &outer, &variable, &section].concat();
        let length = 4 * types.len() as u32;
        let header = [24, 0, length, length, strings.len() as u32];
        let words = header.iter().chain(&types).flat_map(|word| word.to_ne_bytes());
        MAGIC.to_ne_bytes().into_iter().chain([1, 0]).chain(words).chain(*strings).collect()
    }

    #[test]
    fn a_field_is_found_inside_an_anonymous_member() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.field("s.a").map(|field| (field.offset, field.size)), Some((8, 4)));
        assert_eq!((btf.field("s.bits"), btf.field("s.b"), btf.field("t.a")), (None, None, None));
    }

    #[test]
    fn a_variable_of_each_cpu_is_found_and_so_is_a_field_in_it() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(["v", "v.a", "v.b", "s"].map(|path| btf.per_cpu(path)), [Some(64), Some(72), None, None]);
    }

    #[test]
    fn a_structure_that_holds_itself_many_times_over_is_given_up_on() {
        let types = [&[1, STRUCT << 24 | 8, 4][..], &[0, 1, 0].repeat(8)].concat();
        let header = [24, 0, 4 * types.len() as u32, 4 * types.len() as u32, 3];
        let words = header.iter().chain(&types).flat_map(|word| word.to_ne_bytes());
        let bytes = Vec::from_iter(MAGIC.to_ne_bytes().into_iter().chain([1, 0]).chain(words).chain(*b"\0s\0"));
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!((btf.field("s").is_some(), btf.field("s.a")), (true, None));
    }

    #[test]
    fn btf_that_is_cut_short_is_refused() {
        let bytes = sample();
        assert!((0..bytes.len()).all(|length| Btf::parse(&bytes[..length]).is_none()));
    }
}
