//! What type entries say: sizes, members, array bounds and where pointers lead.

use gimli::DwAt;
use wavestub_arch::AddressSpace;

use super::{Attribute, Entry};

/// The address space of a pointer type, as AMD's compilers state it.
const DW_AT_LLVM_ADDRESS_SPACE: DwAt = DwAt(0x3e10);

/// A pointer within a value.
#[derive(Clone, Copy, Debug)]
pub struct Pointer<'a> {
    /// Where it lies in the value, in bytes.
    pub offset: u64,
    /// The space that it points into, which decides its size.
    pub space: AddressSpace,
    /// The type that it points at; none for `void`.
    pub target: Option<Entry<'a>>,
}

impl<'a> Entry<'a> {
    /// The type of a variable or member, a function's result, or what a type is built on.
    pub fn ty(self) -> Option<Self> {
        let ty = self.reference(gimli::DW_AT_type)?;
        Some(ty.definition().unwrap_or(ty))
    }

    /// This type without its typedefs and qualifiers; none for `void`.
    pub fn peeled(self) -> Option<Self> {
        std::iter::successors(Some(self), |ty| ty.ty()).find(|ty| !ty.is_alias())
    }

    /// The entry's type, [peeled](Self::peeled).
    pub fn value_type(self) -> Option<Self> {
        self.ty()?.peeled()
    }

    /// Whether this is a typedef or a qualifier.
    pub fn is_alias(self) -> bool {
        matches!(
            self.tag(),
            gimli::DW_TAG_typedef
                | gimli::DW_TAG_template_alias
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type
        )
    }

    /// Whether this is a pointer or reference type.
    pub fn is_indirection(self) -> bool {
        matches!(
            self.tag(),
            gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type
        )
    }

    /// Whether this is a struct, class or union.
    pub fn is_record(self) -> bool {
        matches!(
            self.tag(),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type
        )
    }

    /// This is asked while an entry is decoded, so it must decode none.
    pub(super) fn is_type(self) -> bool {
        if self.node().tag == gimli::DW_TAG_inlined_subroutine {
            return false;
        }
        self.is_alias()
            || self.is_indirection()
            || self.is_record()
            || matches!(
                self.tag(),
                gimli::DW_TAG_base_type
                    | gimli::DW_TAG_array_type
                    | gimli::DW_TAG_enumeration_type
                    | gimli::DW_TAG_subroutine_type
                    | gimli::DW_TAG_ptr_to_member_type
                    | gimli::DW_TAG_unspecified_type
                    | gimli::DW_TAG_string_type
                    | gimli::DW_TAG_subrange_type
            )
    }

    /// How a base type's bits are read.
    pub fn encoding(self) -> Option<gimli::DwAte> {
        let encoding = self.number(gimli::DW_AT_encoding)?;
        Some(gimli::DwAte(encoding.try_into().ok()?))
    }

    /// The space that a pointer or reference type points into. One that names none is generic,
    /// which includes global.
    pub fn pointer_space(self) -> Option<AddressSpace> {
        if !self.is_indirection() {
            return None;
        }
        let number = (self.number(DW_AT_LLVM_ADDRESS_SPACE))
            .or_else(|| self.number(gimli::DW_AT_address_class));
        match number.and_then(AddressSpace::from_dwarf) {
            None | Some(AddressSpace::Global) => Some(AddressSpace::Generic),
            space => space,
        }
    }

    /// A type's size in bytes.
    pub fn size(self) -> Option<u64> {
        let ty = self.peeled()?;
        if let Some(space) = ty.pointer_space() {
            return Some(space.pointer_size() as u64);
        }
        ty.number(gimli::DW_AT_byte_size)
            .or_else(|| match ty.tag() {
                gimli::DW_TAG_array_type => ty.element_count()?.checked_mul(ty.ty()?.size()?),
                gimli::DW_TAG_enumeration_type => ty.ty()?.size(),
                gimli::DW_TAG_unspecified_type => Some(8),
                gimli::DW_TAG_ptr_to_member_type => Some(match ty.value_type()?.tag() {
                    gimli::DW_TAG_subroutine_type => 16,
                    _ => 8,
                }),
                _ => Some(ty.pack()?.bytes()),
            })
    }

    /// The length of each of an array type's dimensions, outermost first, where it is fixed.
    pub fn dimensions(self) -> impl Iterator<Item = Option<u64>> + use<'a> {
        let ranges = self.children();
        let ranges = ranges.filter(|child| child.tag() == gimli::DW_TAG_subrange_type);
        ranges.map(|range| {
            range.number(gimli::DW_AT_count).or_else(|| {
                let lower = range.number(gimli::DW_AT_lower_bound).unwrap_or(0);
                let upper = range.number(gimli::DW_AT_upper_bound)?;
                Some(upper.wrapping_sub(lower).wrapping_add(1))
            })
        })
    }

    /// How many elements an array type has in all.
    pub fn element_count(self) -> Option<u64> {
        self.dimensions()
            .try_fold(1u64, |count, length| count.checked_mul(length?))
    }

    /// A record's base classes and data members, without the static ones.
    pub fn members(self) -> impl Iterator<Item = Self> {
        self.children().filter(|child| {
            matches!(
                child.tag(),
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance
            ) && !child.is_declaration()
        })
    }

    /// The byte at which a member or base class starts; none for a virtual base.
    pub fn member_offset(self) -> Option<u64> {
        if self.own(gimli::DW_AT_data_member_location).is_some() {
            return self.number(gimli::DW_AT_data_member_location);
        }
        Some(self.number(gimli::DW_AT_data_bit_offset).unwrap_or(0) / 8)
    }

    /// The bytes of a variable that the compiler replaced by a constant of `size` bytes.
    pub fn constant(self, size: usize) -> Option<Vec<u8>> {
        let mut bytes = match self.attribute(gimli::DW_AT_const_value)? {
            Attribute::Block(bytes) => return Some(bytes.to_vec()),
            Attribute::Signed(value) => i128::from(*value).to_le_bytes().to_vec(),
            Attribute::Unsigned(value) | Attribute::Data { value, .. } => {
                u128::from(*value).to_le_bytes().to_vec()
            }
            _ => return None,
        };
        bytes.truncate(size);
        Some(bytes)
    }

    /// The scalars that make up a value of this type, with their offsets, by offset. Those of a
    /// union overlap. None if the walk takes more than `most` steps or a layout is unknown.
    pub fn scalars(self, most: usize) -> Option<Vec<(u64, Self)>> {
        self.leaves(most, |_| false)
    }

    /// The same, where some records and arrays count as scalars.
    pub fn leaves(self, most: usize, is_leaf: fn(Self) -> bool) -> Option<Vec<(u64, Self)>> {
        let mut found = Vec::new();
        self.collect_scalars(0, is_leaf, &mut { most }, &mut found)?;
        found.sort_by_key(|&(offset, _)| offset);
        Some(found)
    }

    fn collect_scalars(
        self,
        at: u64,
        is_leaf: fn(Self) -> bool,
        steps: &mut usize,
        found: &mut Vec<(u64, Self)>,
    ) -> Option<()> {
        *steps = steps.checked_sub(1)?;
        let ty = self.peeled()?;
        match ty.tag() {
            _ if is_leaf(ty) => found.push((at, ty)),
            _ if ty.is_record() => {
                for member in ty.members() {
                    let at = at.checked_add(member.member_offset()?)?;
                    member.ty()?.collect_scalars(at, is_leaf, steps, found)?;
                }
            }
            gimli::DW_TAG_array_type => {
                let (element, stride) = (ty.ty()?, ty.ty()?.size()?);
                for index in 0..ty.element_count()? {
                    let at = at.checked_add(index.checked_mul(stride)?)?;
                    element.collect_scalars(at, is_leaf, steps, found)?;
                }
            }
            _ => found.push((at, ty)),
        }
        Some(())
    }

    /// The pointers in a value of this type, as far as a bounded walk finds them. Those in a
    /// union are left out, since nothing says which member is in use.
    pub fn pointers(self) -> Vec<Pointer<'a>> {
        const MOST_STEPS: usize = 1 << 16;
        self.collect_pointers(&mut { MOST_STEPS })
    }

    fn collect_pointers(self, steps: &mut usize) -> Vec<Pointer<'a>> {
        let mut found = Vec::new();
        let Some(ty) = self.peeled().filter(|_| *steps > 0) else {
            return found;
        };
        *steps -= 1;
        let mut add = |inner: &[Pointer<'a>], at: u64, steps: &mut usize| {
            *steps = steps.saturating_sub(inner.len());
            found.extend(inner.iter().map(|&pointer| Pointer {
                offset: pointer.offset.saturating_add(at),
                ..pointer
            }));
        };
        if let Some(space) = ty.pointer_space() {
            let target = ty.ty();
            return vec![Pointer {
                offset: 0,
                space,
                target,
            }];
        } else if ty.tag() == gimli::DW_TAG_array_type {
            if let Some(element) = ty.ty()
                && let (Some(stride), Some(count)) = (element.size(), ty.element_count())
            {
                let inner = element.collect_pointers(steps);
                let count = count.min(steps.checked_div(inner.len()).unwrap_or(0) as u64);
                (0..count).for_each(|index| add(&inner, index.saturating_mul(stride), steps));
            }
        } else if ty.tag() != gimli::DW_TAG_union_type {
            for member in ty.members() {
                if let (Some(at), Some(ty)) = (member.member_offset(), member.ty()) {
                    add(&ty.collect_pointers(steps), at, steps);
                }
            }
        }
        found
    }
}
