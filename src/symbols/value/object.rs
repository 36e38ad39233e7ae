//! Typed objects at their true locations: their members, their elements and their contents.

use wavestub_arch::AddressSpace;

use super::number::{Kind, Number};
use super::{Source, ValueError};
use crate::symbols::dwarf::{Entry, built_in_pack};
use crate::symbols::small_float::Pack;
use crate::symbols::{Loaded, Location};

/// The most members that the search for one name looks at.
const MOST_MEMBERS: usize = 4096;

/// A type without its typedefs.
#[derive(Clone, Copy, Debug)]
pub struct Type<'a> {
    pub entry: Entry<'a>,
    /// How many of an array's dimensions are already indexed.
    indexed: usize,
}

impl<'a> Type<'a> {
    /// The type of a variable or member, or the one that a pointer or array type is built on.
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        Self::new(entry.ty()?)
    }

    /// A type by its own entry.
    pub fn new(ty: Entry<'a>) -> Option<Self> {
        ty.peeled().map(|entry| Self { entry, indexed: 0 })
    }

    /// Whether this is an array, or a vector such as `float4`'s storage.
    pub fn is_array(self) -> bool {
        self.entry.tag() == gimli::DW_TAG_array_type
    }

    /// An array's length, if it is fixed.
    pub fn length(self) -> Option<u64> {
        self.entry.dimensions().nth(self.indexed)?
    }

    fn element(self) -> Option<Self> {
        let indexed = self.indexed + 1;
        match self.entry.dimensions().nth(indexed) {
            Some(_) => Some(Self { indexed, ..self }),
            None => Self::of(self.entry),
        }
    }

    fn size(self) -> Option<u64> {
        if self.indexed == 0 {
            return self.entry.size();
        }
        let mut lengths = self.entry.dimensions().skip(self.indexed);
        lengths.try_fold(self.entry.ty()?.size()?, |size, length| {
            size.checked_mul(length?)
        })
    }
}

/// A pointer's value. A generic one is resolved to the space that it leads to.
#[derive(Clone, Copy, Debug)]
pub struct Pointer<'a> {
    pub space: AddressSpace,
    pub address: u64,
    pub target: Option<Type<'a>>,
}

impl<'a> Pointer<'a> {
    /// Whether it is its space's null pointer.
    pub fn is_null(self) -> bool {
        self.address == self.space.null()
    }

    /// The size of what it points at.
    pub fn stride(self) -> Result<u64, ValueError> {
        self.target
            .and_then(Type::size)
            .filter(|size| *size > 0)
            .ok_or(ValueError::Incomplete)
    }

    /// The pointer `count` elements further on.
    pub fn add(self, count: i128) -> Result<Self, ValueError> {
        let address = self
            .address
            .wrapping_add((count as u64).wrapping_mul(self.stride()?));
        let mask = u64::MAX >> (64 - 8 * self.space.pointer_size());
        Ok(Self {
            address: address & mask,
            ..self
        })
    }

    /// What it points at.
    pub fn target(self) -> Result<Object<'a>, ValueError> {
        let Self {
            space,
            address,
            target,
        } = self;
        Object::new(target, Location::Memory { space, address })
    }
}

/// What an object that is neither a record nor an array holds.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Number(Number),
    Pointer(Pointer<'a>),
}

/// Where a bit-field lies, counting from its object's location.
#[derive(Clone, Copy, Debug)]
struct Bits {
    first: u32,
    count: u32,
}

/// A variable, or a part of one.
#[derive(Clone, Debug)]
pub struct Object<'a> {
    pub ty: Type<'a>,
    location: Location,
    bits: Option<Bits>,
}

impl<'a> Object<'a> {
    pub fn new(ty: Option<Type<'a>>, location: Location) -> Result<Self, ValueError> {
        Ok(Self {
            ty: ty.ok_or(ValueError::Incomplete)?,
            location,
            bits: None,
        })
    }

    /// A variable of `loaded`; for a reference, what it refers to.
    pub fn variable(
        scope: &dyn Source,
        loaded: &Loaded,
        entry: Entry<'a>,
    ) -> Result<Self, ValueError> {
        Self::new(Type::of(entry), scope.locate(loaded, entry)?)?.through_reference(scope)
    }

    /// A value of a variable's type that lies in global memory.
    pub fn in_global(entry: Entry<'a>, address: u64) -> Result<Self, ValueError> {
        let space = AddressSpace::Global;
        Self::new(Type::of(entry), Location::Memory { space, address })
    }

    /// What the object refers to, if it is a reference; else the object.
    pub fn through_reference(self, scope: &dyn Source) -> Result<Self, ValueError> {
        let entry = self.ty.entry;
        match entry.pointer_space() {
            Some(space) if entry.tag() != gimli::DW_TAG_pointer_type => {
                self.pointer(scope, space)?.target()
            }
            _ => Ok(self),
        }
    }

    /// The part of this record that one of its member entries describes.
    pub fn field(&self, member: Entry<'a>) -> Result<Self, ValueError> {
        let offset = member.member_offset().ok_or(ValueError::Incomplete)?;
        let mut field = Self::new(Type::of(member), self.location.offset(offset))?;
        if let Some(count) = member.number(gimli::DW_AT_bit_size) {
            // DWARF 4 counts from the top of the storage unit, and DWARF 5 from the record's start.
            let first = match member.number(gimli::DW_AT_bit_offset) {
                Some(above) => {
                    let unit = field.ty.size().unwrap_or(0).wrapping_mul(8);
                    unit.wrapping_sub(above).wrapping_sub(count)
                }
                None => member.number(gimli::DW_AT_data_bit_offset).unwrap_or(0) % 8,
            };
            if first >= 64 || !(1..=64).contains(&count) {
                return Err(ValueError::Incomplete);
            }
            field.bits = Some(Bits {
                first: first as u32,
                count: count as u32,
            });
        }
        Ok(field)
    }

    /// The member of this name, which may be in a base class or an anonymous member.
    pub fn member(&self, name: &str) -> Result<Self, ValueError> {
        if let Some(number) = self.packed_number(name) {
            return Ok(number);
        }
        let mut records = vec![self.clone()];
        let mut looks = 0..MOST_MEMBERS;
        while let Some(record) = records.pop() {
            for (_, member) in looks.by_ref().zip(record.ty.entry.members()) {
                match member.name() {
                    Some(found) if found == name => return record.field(member),
                    Some(_) => {}
                    None => records.extend(record.field(member)),
                }
            }
        }
        Err(ValueError::NoMember(name.into()))
    }

    /// One of the small floats in a packed type.
    fn packed_number(&self, name: &str) -> Option<Self> {
        let pack = self.ty.entry.pack().filter(|it| it.count > 1)?;
        let (index, _) = (0..pack.count)
            .zip(Pack::MEMBERS)
            .find(|(_, own)| *own == name)?;
        let (first, count) = (index * pack.format.stride(), pack.format.stride());
        Some(Self {
            ty: Type::new(built_in_pack(Pack { count: 1, ..pack })?)?,
            location: self.location.offset((first / 8).into()),
            bits: (count < 8).then_some(Bits {
                first: first % 8,
                count,
            }),
        })
    }

    /// An element of this array. Past its end is allowed only in memory, as in the program.
    pub fn element(&self, index: i128) -> Result<Self, ValueError> {
        if let Ok(first) = self.decayed() {
            return first.add(index)?.target();
        }
        let element = self.ty.element();
        let stride = element.and_then(Type::size).ok_or(ValueError::Incomplete)?;
        let inside = u64::try_from(index)
            .ok()
            .filter(|index| Some(*index) < self.ty.length());
        let offset = inside.and_then(|index| index.checked_mul(stride));
        Object::new(
            element,
            self.location
                .offset(offset.ok_or(ValueError::Index(index))?),
        )
    }

    /// Unary `&`.
    pub fn address(&self) -> Result<Pointer<'a>, ValueError> {
        match (&self.location, self.bits) {
            (&Location::Memory { space, address }, None) => Ok(Pointer {
                space,
                address,
                target: Some(self.ty),
            }),
            _ => Err(ValueError::Needs("a value that is in memory")),
        }
    }

    fn decayed(&self) -> Result<Pointer<'a>, ValueError> {
        Ok(Pointer {
            target: self.ty.element(),
            ..self.address()?
        })
    }

    /// All its bytes, for a call.
    pub fn bytes(&self, scope: &dyn Source) -> Result<Vec<u8>, ValueError> {
        let size = self
            .ty
            .size()
            .filter(|size| *size <= 1 << 16 && self.bits.is_none());
        let mut bytes = vec![0; size.ok_or(ValueError::Incomplete)? as usize];
        scope.read(&self.location, &mut bytes)?;
        Ok(bytes)
    }

    fn read(&self, scope: &dyn Source, size: usize) -> Result<u128, ValueError> {
        let mut bytes = [0; 16];
        scope.read(&self.location, &mut bytes[..size])?;
        Ok(u128::from_le_bytes(bytes))
    }

    fn pointer(&self, scope: &dyn Source, space: AddressSpace) -> Result<Pointer<'a>, ValueError> {
        let address = self.read(scope, space.pointer_size())? as u64;
        let (space, address) = match space {
            AddressSpace::Generic => scope.resolve(address)?,
            _ => (space, address),
        };
        Ok(Pointer {
            space,
            address,
            target: Type::of(self.ty.entry),
        })
    }

    /// The contents. An array gives a pointer to its first element.
    pub fn load(&self, scope: &dyn Source) -> Result<Scalar<'a>, ValueError> {
        if self.ty.is_array() {
            return self.decayed().map(Scalar::Pointer);
        }
        match self.ty.entry.pointer_space() {
            Some(space) => self.pointer(scope, space).map(Scalar::Pointer),
            None => self.number(scope).map(Scalar::Number),
        }
    }

    fn number(&self, scope: &dyn Source) -> Result<Number, ValueError> {
        let ty = self.ty.entry;
        let width = 8 * ty.size().unwrap_or(0).min(8) as u32;
        let Bits { first, count } = self.bits.unwrap_or(Bits {
            first: 0,
            count: width,
        });
        let raw = || {
            Ok::<_, ValueError>(
                (self.read(scope, (first + count).div_ceil(8) as usize)? >> first) as u64,
            )
        };
        if let Some(Pack { format, count: 1 }) = ty.pack() {
            return Ok(Number::Float(format.value(raw()? as u32)));
        }
        Ok(
            match Kind::of(ty).ok_or(ValueError::Needs(
                "a number of at most 64 bits, or a pointer",
            ))? {
                // A bit-field narrower than int is promoted to int, whatever its declared type.
                Kind::Integer { signed, .. } if count < 32 => Number::from_bits(
                    raw()?,
                    Kind::Integer {
                        bits: count,
                        signed,
                    },
                ),
                kind @ Kind::Integer { signed, .. } => Number::from_bits(
                    raw()?,
                    Kind::Integer {
                        bits: count,
                        signed,
                    },
                )
                .to(kind),
                kind => Number::from_bits(raw()? & (u64::MAX >> (64 - count)), kind),
            },
        )
    }
}
