//! What one image shows of its code object: all of it, or a part.

use std::ops::Range;

use bytes::Bytes;

use crate::symbols::{ElfAddress, Loaded, Part, Section, Symbol};

/// The sections and symbols of an image, each by address.
pub struct Contents<'a> {
    pub loaded: &'a Loaded,
    pub part: Option<&'a Part>,
    pub sections: Vec<Section>,
    pub functions: &'a [Symbol],
    pub variables: &'a [Symbol],
}

impl<'a> Contents<'a> {
    /// A part has no data sections, since clients want each address in one image only.
    pub fn new(loaded: &'a Loaded, part: Option<&'a Part>) -> Self {
        let object = &loaded.object;
        let section_of = |function: &Symbol| Section {
            range: function.range.clone(),
            code: (object.code(function.range.clone()))
                .map(|code| Bytes::slice_ref(object.bytes(), code)),
        };
        let (sections, functions, variables) = match part.map(Part::functions) {
            Some(some) => (some.iter().map(section_of).collect(), some, &[][..]),
            None => (
                object.sections().to_vec(),
                object.functions(),
                object.variables(),
            ),
        };
        Self {
            loaded,
            part,
            sections,
            functions,
            variables,
        }
    }

    /// What the image shows of these stretches of code.
    pub fn clip(&self, code: &[Range<ElfAddress>]) -> Vec<Range<ElfAddress>> {
        match self.part {
            Some(part) => code.iter().flat_map(|range| part.clip(range)).collect(),
            None => code.to_vec(),
        }
    }
}
