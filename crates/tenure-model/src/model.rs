use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;
use crate::{Error, Kernels, ModelPlan, Options, onnx, tflite};

/// Protocol buffers end at 2 GiB, and a TFLite file's own offsets at 4 GiB.
const MAX_FILE_BYTES: u64 = 1 << 32;
const MAX_ALIGNMENT: u64 = 1 << 30;
/// Enough bytes to tell the formats apart.
const SIGNATURE_BYTES: u64 = 8;

/// The kinds of model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// ONNX's protocol buffer.
    Onnx,
    /// TFLite's flatbuffer.
    Tflite,
}

impl Format {
    fn of(bytes: &[u8]) -> Result<Self> {
        if tflite::has_signature(bytes) {
            Ok(Self::Tflite)
        } else if bytes.get(4..8) == Some(b"ORTM") {
            Err(Error::bad_input(
                "this is ONNX Runtime's own .ort format; plan the .onnx file that it came from",
            ))
        } else if onnx::has_signature(bytes) {
            Ok(Self::Onnx)
        } else if bytes.starts_with(b"version ") {
            Err(Error::bad_input("this looks like a Git LFS pointer, not a model; run `git lfs pull`"))
        } else if bytes.len() < SIGNATURE_BYTES as usize {
            Err(Error::damaged(format_args!("it has only {} bytes", bytes.len())))
        } else {
            Err(Error::bad_input("this is neither an ONNX nor a TFLite model"))
        }
    }
}

/// A model file of at most 4 GiB. Cloning it copies nothing.
#[derive(Clone)]
pub struct Model {
    pub(crate) bytes: Arc<Vec<u8>>,
    /// The file, if `bytes` lacks its weights.
    unread: Option<Arc<Mutex<File>>>,
    format: Format,
}

impl Model {
    /// Reads a file, but for ONNX's large and external weights. Its content tells the format.
    ///
    /// # Errors
    /// If the file cannot be read, is too large, or is in neither format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(path).map_err(Error::io)?;
        let mut start = Vec::new();
        (&file).take(SIGNATURE_BYTES).read_to_end(&mut start).map_err(Error::io)?;
        let (format, length) = (Format::of(&start)?, file.metadata().map_err(Error::io)?.len());
        check_length(length)?;
        // A pipe cannot be rewound, and is read whole.
        if format == Format::Onnx && (&file).rewind().is_ok() {
            if let Some(bytes) = onnx::without_weights(&file, length) {
                return Ok(Self { bytes: bytes.into(), unread: Some(Mutex::new(file).into()), format });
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
        Ok(Self { format: Format::of(&bytes)?, bytes: bytes.into(), unread: None })
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Finds every tensor's size and lifetime, and places it in one arena.
    ///
    /// # Errors
    /// If the model is damaged, a size is unknown, or no plan fits the planner's capacity.
    pub fn plan(&self, options: &Options) -> Result<ModelPlan> {
        let (graph, usual_alignment) = match self.format {
            Format::Onnx if options.kernels == Kernels::Reference => {
                return Err(Error::bad_input("--kernels reference applies only to TFLite models"));
            }
            Format::Onnx if options.target.is_some() => {
                return Err(Error::bad_input("--target applies only to TFLite models"));
            }
            Format::Tflite if !(options.dims.is_empty() && options.shapes.is_empty()) => {
                return Err(Error::bad_input(
                    "--dim and --shape apply only to ONNX models: TFLite Micro runs the stored shapes",
                ));
            }
            Format::Tflite if !(options.values.is_empty() && options.outside.is_empty()) => {
                return Err(Error::bad_input("--value and --outside apply only to ONNX models"));
            }
            Format::Onnx => {
                (onnx::leave_outside(onnx::read(&self.bytes, options)?, &options.outside)?, onnx::ALIGNMENT)
            }
            Format::Tflite => (tflite::read_with(&self.bytes, options)?, tflite::ALIGNMENT),
        };
        let alignment = options.alignment.unwrap_or(usual_alignment);
        if !(1..=MAX_ALIGNMENT).contains(&alignment) {
            return Err(Error::bad_input(format!(
                "the alignment must be from 1 to {MAX_ALIGNMENT}, not {alignment}"
            )));
        }
        ModelPlan::new(self.clone(), graph, alignment, options)
    }

    /// The model with all of its file's bytes.
    pub(crate) fn whole(&self) -> Result<Self> {
        let Some(file) = &self.unread else { return Ok(self.clone()) };
        Self::from_bytes(read_again(&file.lock().unwrap_or_else(PoisonError::into_inner))?)
    }

    /// A copy of the bytes after `room` zero bytes.
    pub(crate) fn copy_after(&self, room: usize) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(room + self.bytes.len()).map_err(Error::io)?;
        copy.resize(room, 0);
        copy.extend_from_slice(&self.bytes);
        Ok(copy)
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
