//! The sliding window of a convolution or a pool. An image is batches, rows, columns and channels.

use crate::graph::{Dim, Sharing, product};
use crate::splitting::{Rule, Window};
use crate::tflite::kernels::Kernel;

pub struct Sliding {
    pub input: [Dim; 4],
    pub output: [Dim; 4],
    /// Down and across.
    pub sides: [Side; 2],
}

#[derive(Clone, Copy)]
pub struct Side {
    pub input: Dim,
    pub output: Dim,
    /// The filter's.
    pub size: Dim,
    pub stride: Dim,
    pub dilation: Dim,
    is_padded: bool,
}

/// Two options, the first for across and the next for down, as down and across.
pub fn pair(kernel: &Kernel, field: usize, default: i32) -> Option<[Dim; 2]> {
    Some([kernel.option(field + 1, default)?, kernel.option(field, default)?])
}

/// By sample, and along each side that has a window.
pub fn image_rules(windows: [Option<Window>; 2]) -> Vec<Rule> {
    let sides = (1..).zip(windows).filter_map(|(axis, window)| Some(Rule::of_first(axis, axis, window?)));
    [Rule::same(0)].into_iter().chain(sides).collect()
}

impl Sliding {
    /// Every such operator's options start with the padding and the strides.
    pub fn new(kernel: &Kernel, images: [&[Dim]; 2], size: [Dim; 2], dilation: [Dim; 2]) -> Option<Self> {
        let (input, output): ([Dim; 4], [Dim; 4]) = (images[0].try_into().ok()?, images[1].try_into().ok()?);
        let (stride, is_padded) = (pair(kernel, 1, 0)?, !kernel.flag(0));
        let sides = [0, 1].map(|at| Side {
            input: input[at + 1],
            output: output[at + 1],
            size: size[at],
            stride: stride[at],
            dilation: dilation[at],
            is_padded,
        });
        [size, stride, dilation].as_flattened().iter().all(|&it| it > 0).then_some(Self {
            input,
            output,
            sides,
        })
    }

    pub fn rules(&self) -> Vec<Rule> {
        image_rules(self.sides.map(|side| side.window()))
    }

    /// The reference kernels run over batches, rows, columns and output channels, outermost first. `lead` is how
    /// many elements a pixel's writes get ahead of its reads.
    pub fn overlap(&self, kernel: &Kernel, lead: Dim) -> Option<Sharing> {
        let Self { input, output, sides: [rows, columns] } = self;
        if input[0] != output[0] || !rows.is_consistent() || !columns.is_consistent() {
            return None;
        }
        let images = (input[0] - 1) * (product(&output[1..]) - product(&input[1..])).max(0);
        let rows = rows.lead(product(&output[2..]), product(&input[2..]));
        kernel.overlap_by_elements(images + rows + columns.lead(output[3], input[3]) + lead)
    }
}

impl Side {
    pub fn reach(&self) -> Dim {
        (self.size - 1) * self.dilation + 1
    }

    /// How far the windows reach beyond the input, at both ends together. It may be negative.
    pub fn overhang(&self) -> Dim {
        (self.output - 1) * self.stride + self.reach() - self.input
    }

    /// At the front.
    pub fn padding(&self) -> Dim {
        self.overhang().max(0) / 2
    }

    /// Whether the stored sizes are those that the options give.
    pub fn is_consistent(&self) -> bool {
        self.output
            == (self.input + self.stride - if self.is_padded { 1 } else { self.reach() }) / self.stride
    }

    fn window(&self) -> Option<Window> {
        let padding = [self.padding(), self.overhang() - self.padding()];
        self.is_consistent().then(|| Window::sliding(self.stride, padding))
    }

    /// The most that an output position's address exceeds that of the first input it reads. It is
    /// linear on each side of where the window leaves the padding, so only the ends can be highest.
    fn lead(&self, output_pitch: Dim, input_pitch: Dim) -> Dim {
        let (bend, last) = (self.padding() / self.stride, self.output - 1);
        let lead = |at: Dim| at * output_pitch - (at * self.stride - self.padding()).max(0) * input_pitch;
        [bend, bend + 1, last].into_iter().map(|at| lead(at.min(last))).fold(0, Dim::max)
    }
}
