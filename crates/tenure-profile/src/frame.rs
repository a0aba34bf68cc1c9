//! One level of a call stack.

use serde::{Deserialize, Serialize};

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameKind {
    /// A line of Python.
    Python,
    /// A call of an `nn.Module`. The name is its class, and the detail its path in the model.
    Module,
    /// The backward pass of the operation that the outer frames recorded.
    Backward,
    /// The operation was recorded for a backward pass.
    Recorded,
    /// Any other heading, such as a native thread or a size of block.
    Label,
    /// What the blocks of the outer frames are.
    Content(Content),
    /// Native code that has no name yet. The file is its module, the name its address there in hexadecimal, and the
    /// detail the module's [`stamp`](crate::symbols::stamp).
    Address,
    /// A native function. Without debug information, the file is its module and the line is 0.
    Native,
    /// A line of Python in an installed package that its path does not show to be one.
    Package,
}

/// What a part of a process's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Blocks of a hooked framework.
    Tensors,
    /// Python's objects of up to 512 bytes, which are sampled.
    Objects,
    /// Small blocks of `malloc`, which are sampled.
    SmallBlocks,
    /// Large blocks of `malloc`.
    LargeBlocks,
    /// Private mappings, such as those of a library's own allocator.
    Pages,
    /// Shared memory.
    Shared,
    /// What libraries took as they were loaded.
    Libraries,
    /// Free memory that the pool keeps.
    Cache,
    /// What the process had before the recording.
    Earlier,
    /// The rest.
    Other,
}

impl Content {
    /// Whether its bytes, or the line that they count for, come from samples.
    pub fn is_estimate(self) -> bool {
        !matches!(self, Self::Tensors | Self::LargeBlocks | Self::Shared | Self::Cache)
    }

    /// For people.
    pub fn label(self) -> &'static str {
        match self {
            Self::Tensors => "tensors and arrays",
            Self::Objects => "small Python objects",
            Self::SmallBlocks => "small mallocs",
            Self::LargeBlocks => "large mallocs",
            Self::Pages => "mapped pages, as of a library's own allocator",
            Self::Shared => "shared memory",
            Self::Libraries => "libraries' data",
            Self::Cache => "tenure's cache",
            Self::Earlier => "older than the recording",
            Self::Other => "free in other allocators, threads' stacks, and this profile",
        }
    }
}

/// One level of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// What it stands for.
    pub kind: FrameKind,
    /// The function, class or heading.
    pub name: String,
    /// Empty unless it is a line of code.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// A line's source or a module's path. Empty if that is unknown.
    pub detail: String,
}

impl Frame {
    /// The most bytes in each text.
    pub const MAX_TEXT: usize = 1024;

    /// A frame that is not a line of Python.
    pub fn marker(kind: FrameKind, name: &str) -> Self {
        Self { kind, name: Self::clip(name), file: String::new(), line: 0, detail: String::new() }
    }

    /// A line of Python.
    pub fn python(function: &str, file: &str, line: u32) -> Self {
        Self { file: Self::clip(file), line, ..Self::marker(FrameKind::Python, function) }
    }

    /// As much of a text as a frame may hold.
    pub fn clip(text: &str) -> String {
        text[..text.floor_char_boundary(Self::MAX_TEXT)].to_owned()
    }

    /// Whether its source may be the argument of `python -c`, which is as secret as any other.
    pub fn is_from_command_line(&self) -> bool {
        self.file.starts_with("<string")
    }

    /// Whether it is a line of Python, whoever wrote it.
    pub fn is_python(&self) -> bool {
        matches!(self.kind, FrameKind::Python | FrameKind::Package)
    }

    /// Whether it is a frame of Python's `import`.
    pub fn is_import(&self) -> bool {
        self.file.starts_with("<frozen importlib")
    }

    /// Whether it is a line of the user's: not of an installed package, of the language's own library, or
    /// of code that one of those generated.
    pub fn is_own(&self) -> bool {
        match self.kind {
            FrameKind::Python => self.is_own_python(),
            FrameKind::Native => self.is_own_native(),
            _ => false,
        }
    }

    /// Whether it is code from a string, which a package may have generated, or a bare address in a stripped module.
    pub(crate) fn is_nameless(&self) -> bool {
        self.file == "<string>" || self.kind == FrameKind::Native && self.name.starts_with("0x")
    }

    fn is_own_native(&self) -> bool {
        const SOURCES: [&str; 5] =
            ["/usr/include/", "/include/c++/", "/rustc/", "/lib/rustlib/", "/registry/src/"];
        const MODULES: [&str; 7] =
            ["/libc.so", "/libc-", "/libstdc++", "/libc++", "/libpthread", "/libgomp", "/ld-"];
        const RUNTIMES: [&str; 7] =
            ["alloc::", "core::", "std::", "hashbrown::", "__rust", "__gnu_cxx::", "operator new"];
        let path = self.name.split('(').next().unwrap_or_default();
        let is_runtime = |word: &str| RUNTIMES.iter().any(|it| word.trim_start_matches('<').starts_with(it));
        // A template's name comes after its result's type.
        if is_runtime(path)
            || path.split('<').next().and_then(|it| it.rsplit(' ').next()).is_some_and(is_runtime)
        {
            return false;
        }
        if self.line > 0 {
            // The C library's debug information has relative paths.
            return !SOURCES.iter().any(|it| self.file.contains(it)) && !self.file.starts_with('.');
        }
        // A wrapper such as `xmalloc` says no more than `malloc` would.
        !MODULES.iter().any(|it| self.file.contains(it)) && !path.ends_with("alloc")
    }

    fn is_own_python(&self) -> bool {
        let file = &self.file;
        if file.starts_with('<') {
            let is_typed =
                ["<stdin>", "<python-input", "<ipython-input"].iter().any(|it| file.starts_with(it));
            // `python -c` shares its name with generated methods, such as a dataclass's `__init__`.
            return is_typed || file == "<string>" && !self.name.ends_with("__");
        }
        let mut before = "";
        let is_library = file.split(['/', '\\']).any(|part| {
            let parent = std::mem::replace(&mut before, part);
            matches!(part, "site-packages" | "dist-packages")
                || part.starts_with("torchinductor_")
                || matches!(parent, "lib" | "lib64") && part.starts_with("python3")
        });
        !is_library
    }
}
