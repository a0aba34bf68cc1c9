//! Element types.

/// A code from `TensorProto.DataType`. A map counts as one element, whose code is its values' negated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Element(pub i64);

impl Element {
    pub const FLOAT: Self = Self(1);
    pub const UINT8: Self = Self(2);
    pub const INT8: Self = Self(3);
    pub const UINT16: Self = Self(4);
    pub const INT16: Self = Self(5);
    pub const INT32: Self = Self(6);
    pub const INT64: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    pub const FLOAT16: Self = Self(10);
    pub const DOUBLE: Self = Self(11);
    pub const UINT32: Self = Self(12);
    pub const UINT64: Self = Self(13);

    pub fn in_map(self) -> Self {
        Self(-self.0.saturating_abs())
    }

    pub fn map_value(self) -> Option<Self> {
        (self.0 < 0).then_some(Self(self.0.saturating_neg()))
    }

    /// Strings and maps, which runtimes keep on the heap.
    pub fn is_object(self) -> bool {
        self == Self::STRING || self.0 < 0
    }

    /// `None` for objects, and for types newer than this code.
    pub fn bits(self) -> Option<u64> {
        Some(match self.0 {
            25 | 26 => 2,
            21..=23 => 4,
            27 | 28 => 6,
            2 | 3 | 9 | 17..=20 | 24 => 8,
            4 | 5 | 10 | 16 => 16,
            1 | 6 | 12 => 32,
            7 | 11 | 13 | 14 => 64,
            15 => 128,
            _ => return None,
        })
    }

    pub fn is_integer(self) -> bool {
        matches!(self.0, 2..=7 | 12 | 13)
    }

    /// The number that these bits stand for, in the types that shapes are computed in.
    pub fn value_of(self, bits: u64) -> Option<f64> {
        Some(match self {
            Self::FLOAT => f32::from_bits(bits as u32).into(),
            Self::DOUBLE => f64::from_bits(bits),
            Self::FLOAT16 => {
                let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
                let size = match exponent {
                    0 => fraction * 2f64.powi(-24),
                    31 => return None,
                    _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
                };
                if bits & 0x8000 == 0 { size } else { -size }
            }
            Self::INT8 => (bits as i8).into(),
            Self::INT16 => (bits as i16).into(),
            Self::INT32 => (bits as i32).into(),
            Self::INT64 => bits as i64 as f64,
            Self::BOOL | Self::UINT8 | Self::UINT16 | Self::UINT32 | Self::UINT64 => bits as f64,
            _ => return None,
        })
    }

    /// What a computed number becomes in this type. `None` if a runtime might round or wrap it otherwise.
    pub fn convert(self, value: f64) -> Option<f64> {
        match self {
            Self::DOUBLE => Some(value),
            Self::FLOAT => Some((value as f32).into()),
            Self::BOOL => Some((value != 0.0).into()),
            Self::FLOAT16 => ((value * 8.0).fract() == 0.0 && value.abs() <= 256.0
                || value.fract() == 0.0 && value.abs() <= 2048.0)
                .then_some(value),
            Self::INT64 => (value.abs() <= i64::MAX as f64).then_some(value.trunc()),
            _ if self.is_integer() => {
                self.value_of(value as i64 as u64).filter(|&kept| kept == value.trunc())
            }
            _ => None,
        }
    }
}
