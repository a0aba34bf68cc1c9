use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;
use crate::{Error, Format, onnx, tflite};

/// Protocol buffers end at 2 GiB, and a TFLite file's own offsets at 4 GiB.
const MAX_FILE_BYTES: u64 = 1 << 32;
/// Enough bytes to tell the formats apart.
const SIGNATURE_BYTES: u64 = 8;

/// A model file of at most 4 GiB. Cloning it copies nothing.
#[derive(Clone)]
pub struct Model {
    pub(crate) bytes: Arc<Vec<u8>>,
    /// The file, if `bytes` lacks its weights.
    unread: Option<Arc<Mutex<File>>>,
    format: Format,
    /// Absolute. Its external weights are found from there.
    pub(crate) path: Option<PathBuf>,
}

impl Model {
    /// Reads a file, but for ONNX's large and external weights. Its content tells the format.
    ///
    /// # Errors
    /// If the file cannot be read, is too large, or is in neither format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let model = Self::read(File::open(&path).map_err(Error::io)?)?;
        Ok(Self { path: Some(std::path::absolute(path).map_err(Error::io)?), ..model })
    }

    fn read(file: File) -> Result<Self> {
        let mut start = Vec::new();
        (&file).take(SIGNATURE_BYTES).read_to_end(&mut start).map_err(Error::io)?;
        let (format, length) = (format_of(&start)?, file.metadata().map_err(Error::io)?.len());
        check_length(length)?;
        // A pipe cannot be rewound, and is read whole.
        if format == Format::Onnx && (&file).rewind().is_ok() {
            if let Some(bytes) = onnx::without_weights(&file, length) {
                return Ok(Self {
                    bytes: bytes.into(),
                    unread: Some(Mutex::new(file).into()),
                    format,
                    path: None,
                });
            }
            return Self::from_bytes(read_again(&file)?);
        }
        Self::from_bytes(read_rest(&file, start)?)
    }

    /// Takes a file's content.
    ///
    /// # Errors
    /// If it is too large, or in neither format.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        check_length(bytes.len() as u64)?;
        Ok(Self { format: format_of(&bytes)?, bytes: bytes.into(), unread: None, path: None })
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The model's own file, and then those of its external weights. Empty if it was given as bytes.
    #[doc(hidden)]
    pub fn files(&self) -> Vec<PathBuf> {
        let Some(path) = &self.path else { return Vec::new() };
        let weights =
            self.weight_files().unwrap_or_default().into_iter().map(|file| path.with_file_name(file));
        [path.clone()].into_iter().chain(weights).collect()
    }

    /// Whether it is more than a file that begins as a model does.
    #[doc(hidden)]
    pub fn is_well_formed(&self) -> bool {
        self.format == Format::Tflite || onnx::parse(&self.bytes).is_ok()
    }

    /// The paths of its external weights, from its folder.
    pub(crate) fn weight_files(&self) -> Result<Vec<PathBuf>> {
        match self.format {
            Format::Onnx => onnx::parse(&self.bytes).map(drop).and_then(|()| onnx::weight_files(&self.bytes)),
            Format::Tflite => Ok(Vec::new()),
        }
    }

    /// The model with all of its file's bytes.
    pub(crate) fn whole(&self) -> Result<Self> {
        let Some(file) = &self.unread else { return Ok(self.clone()) };
        let bytes = read_again(&file.lock().unwrap_or_else(PoisonError::into_inner))?;
        Ok(Self { path: self.path.clone(), ..Self::from_bytes(bytes)? })
    }

    pub(crate) fn copy(&self) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(self.bytes.len()).map_err(Error::io)?;
        copy.extend_from_slice(&self.bytes);
        Ok(copy)
    }
}

fn format_of(bytes: &[u8]) -> Result<Format> {
    if tflite::has_signature(bytes) {
        Ok(Format::Tflite)
    } else if bytes.get(4..8) == Some(b"ORTM") {
        Err(Error::bad_input("this is ONNX Runtime's own .ort format; plan the .onnx file that it came from"))
    } else if onnx::has_signature(bytes) {
        Ok(Format::Onnx)
    } else if bytes.starts_with(b"version ") {
        Err(Error::bad_input("this looks like a Git LFS pointer, not a model; run `git lfs pull`"))
    } else if bytes.len() < SIGNATURE_BYTES as usize {
        Err(Error::damaged(format_args!("it has only {} bytes", bytes.len())))
    } else {
        Err(Error::bad_input("this is neither an ONNX nor a TFLite model"))
    }
}

fn read_again(mut file: &File) -> Result<Vec<u8>> {
    file.rewind().map_err(Error::io)?;
    read_rest(file, Vec::new())
}

fn read_rest(file: &File, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let length = file.metadata().map_err(Error::io)?.len().min(MAX_FILE_BYTES);
    bytes.try_reserve_exact(length as usize).map_err(Error::io)?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(Error::io)?;
    Ok(bytes)
}

fn check_length(length: u64) -> Result<()> {
    if length > MAX_FILE_BYTES {
        return Err(Error::bad_input("the model exceeds the limit of 4 GiB"));
    }
    Ok(())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format).field("bytes", &self.bytes.len()).finish()
    }
}
