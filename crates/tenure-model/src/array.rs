//! A model as source code for firmware.

use std::fmt;
use std::path::Path;

use crate::Ram;
use crate::header::identifier;

/// A TFLite file as an aligned array, in source that is both C11 and C++11. It is displayed.
#[derive(Clone, Debug)]
pub struct CArray<'a> {
    name: String,
    is_header: bool,
    model: &'a [u8],
    ram: Option<&'a Ram>,
}

impl<'a> CArray<'a> {
    /// The source for a file of this name, after which its identifiers are named. With `ram` it
    /// has the arena's size too. `None` if the extension is not one of C's or C++'s.
    pub fn for_path(path: &Path, model: &'a [u8], ram: Option<&'a Ram>) -> Option<Self> {
        let is_header = match &path.extension()?.to_str()?.to_ascii_lowercase()[..] {
            "h" | "hh" | "hpp" | "hxx" | "h++" | "inc" => true,
            "c" | "cc" | "cpp" | "cxx" | "c++" => false,
            _ => return None,
        };
        Some(Self { name: identifier(&path.file_stem()?.to_string_lossy()), is_header, model, ram })
    }

    fn write_arena(&self, f: &mut fmt::Formatter<'_>, ram: &Ram) -> fmt::Result {
        let Ram { target, ram_bytes, unpriced, resolver, .. } = ram;
        writeln!(f, "/* Register its operators with a tflite::MicroMutableOpResolver<{}>:", resolver.len())?;
        resolver.iter().try_for_each(|call| writeln!(f, "       resolver.{call};"))?;
        writeln!(f, "   The size below is of the whole arena on {target}. Align the arena to 16 bytes.")?;
        let name = if unpriced.is_empty() {
            format!("{}_ram_bytes", self.name)
        } else {
            writeln!(f, "   It is a lower bound, since the needs of some operators are unknown.")?;
            format!("{}_least_ram_bytes", self.name)
        };
        writeln!(f, "*/\n#define {} {ram_bytes}u", name.to_ascii_uppercase())?;
        self.write_size(f, &name, *ram_bytes)?;
        writeln!(f)
    }

    /// A header's users have the macro and `sizeof`. Other files can only link to a constant.
    fn write_size(&self, f: &mut fmt::Formatter<'_>, name: &str, bytes: u64) -> fmt::Result {
        if self.is_header {
            return Ok(());
        }
        writeln!(f, "extern const unsigned int {name};\nconst unsigned int {name} = {bytes}u;")
    }
}

impl fmt::Display for CArray<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (array, guard) = (format!("{}_tflite", self.name), self.name.to_ascii_uppercase() + "_TFLITE_H");
        writeln!(f, "/* A TFLite model, written by tenure. */")?;
        if self.is_header {
            writeln!(f, "#ifndef {guard}\n#define {guard}")?;
        }
        writeln!(f, "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n")?;
        match self.ram {
            Some(ram) => self.write_arena(f, ram)?,
            None => writeln!(f, "/* With --target, the arena's size is here too. */\n")?,
        }
        self.write_size(f, &format!("{array}_len"), self.model.len() as u64)?;
        match self.is_header {
            true => write!(f, "alignas(16) static ")?,
            false => write!(f, "extern const unsigned char {array}[];\nalignas(16) ")?,
        }
        writeln!(f, "const unsigned char {array}[] = {{")?;
        for line in self.model.chunks(16) {
            f.write_str("   ")?;
            line.iter().try_for_each(|byte| write!(f, " {byte:#04x},"))?;
            writeln!(f)?;
        }
        writeln!(f, "}};{}", if self.is_header { "\n\n#endif" } else { "" })
    }
}
