//! Seeded fuzzing, and the limits. `TENURE_FUZZ_ROUNDS` lengthens the fuzzing.
// The allocator below is how the tests see a large allocation.
#![allow(unsafe_code)]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use common::{onnx, tflite};
use tenure_model::{Error, Format, Kernels, Model, Options, Target};
use tenure_plan::Planner;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watched;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Does everything that can be done with a file.
fn use_fully(bytes: &[u8]) -> Result<(), Error> {
    let model = Model::from_bytes(bytes.into())?;
    let is_tflite = model.format() == Format::Tflite;
    let options = Options::new().reorder(true).planner(Planner::new().steps(1000));
    let plan = model.plan(&options.kernels(if is_tflite { Kernels::Reference } else { Kernels::Any }))?;
    plan.c_header("model");
    plan.ordered_model()?;
    if is_tflite {
        plan.embed()?;
        for target in [Target::CortexM4, Target::CortexM55] {
            model.plan(&Options::new().target(target).planner(Planner::new().steps(1000)))?.embed()?;
        }
    }
    for options in
        [Options::new(), Options::new().unrolled(is_tflite)].iter().take(1 + usize::from(is_tflite))
    {
        if let Some(least) = model.tradeoffs(options)?.last() {
            model.fit(least.ram_bytes, options)?.write_to(std::io::sink()).unwrap();
        }
    }
    Ok(())
}

fn refusal(bytes: &[u8]) -> String {
    use_fully(bytes).unwrap_err().to_string()
}

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn list(&mut self, most: usize, items: &[i64]) -> Vec<i64> {
        (0..self.below(most + 1)).map(|_| self.pick(items)).collect()
    }
}

/// No file may cause a panic or a large allocation, and enough must get past the readers.
fn fuzz(mut file: impl FnMut(&mut Random) -> Vec<u8>, rounds: usize) {
    let rounds = std::env::var("TENURE_FUZZ_ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted) = (Random(1), 0);
    for round in 0..rounds {
        let bytes = file(&mut random);
        let outcome = std::panic::catch_unwind(|| use_fully(&bytes).is_ok());
        accepted +=
            usize::from(outcome.unwrap_or_else(|_| panic!("round {round}: {}", bytes.escape_ascii())));
        assert!(LARGEST.get() < 16 << 20, "round {round} allocated {} bytes", LARGEST.get());
    }
    assert!((rounds / 50..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

fn damaged(random: &mut Random, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=random.below(3) {
        let at = random.below(bytes.len() - 4);
        match random.below(4) {
            0 => bytes[at] = random.below(256) as u8,
            1 => bytes[at] = bytes[at].wrapping_add(random.pick(&[1, 255, 4, 252])),
            2 => bytes[at & !3..][..4]
                .copy_from_slice(&random.pick(&[0, -1, i32::MAX, i32::MIN]).to_le_bytes()),
            _ => bytes[at] = original[random.below(original.len())],
        }
    }
    bytes
}

#[test]
fn damaged_onnx_files() {
    let sample = onnx::sample();
    fuzz(|random| damaged(random, &sample), 5000);
}

#[test]
fn tflite_kernels_with_absurd_operands_and_options() {
    let file = |random: &mut Random| {
        let sizes = [0, 1, 1, 1, 2, 3, 3, 20, i32::MAX];
        let tensor = |random: &mut Random| {
            let rank = random.pick(&[0, 1, 2, 4, 4, 4, 4, 5]);
            ((0..rank).map(|_| random.pick(&sizes)).collect(), random.pick(&[0, 7, 9, 9, 17]))
        };
        let tensors: Vec<_> = (0..=random.below(5)).map(|_| tensor(random)).collect();
        let options: Vec<_> = (0..7).map(|_| random.pick(&[0, 1, 1, 1, 2, -1, i32::MAX, i32::MIN])).collect();
        // The kernels whose needs take the most arithmetic, or any other.
        let (intricate, any) = (random.pick(&[3, 4, 9, 27, 67, 126]), random.below(162) as i32);
        tflite::lone_operator(random.pick(&[intricate, any]), &tensors, &options)
    };
    fuzz(file, 3000);
}

#[test]
fn damaged_tflite_files() {
    let plain = tflite::sample();
    let planned =
        Model::from_bytes(plain.clone()).unwrap().plan(&Options::new()).unwrap().embed().unwrap().model;
    fuzz(
        |random| if random.below(2) == 0 { damaged(random, &plain) } else { damaged(random, &planned) },
        3000,
    );
}

#[test]
fn operators_with_absurd_operands_and_attributes() {
    let kinds: Vec<_> = "Add AffineGrid ArgMax Attention BatchNormalization Cast CenterCropPad Clip Col2Im Compress \
        Concat ConstantOfShape Conv ConvTranspose CumSum DFT DepthToSpace Det Div Dropout Expand Flatten Gather \
        GatherElements GatherND Gemm GlobalMaxPool GridSample HannWindow If LSTM LayerNormalization Loop MatMul \
        MaxPool MaxRoiPool MaxUnpool MelWeightMatrix Mod NonMaxSuppression NonZero OneHot Pad Pow Range \
        ReduceProd Reshape Resize RoiAlign STFT Scan ScatterND Shape Size Slice SpaceToDepth Split Squeeze Sum \
        Tile TopK Transpose Unsqueeze Where ConcatFromSequence SequenceAt SequenceErase SequenceInsert \
        SequenceLength SequenceMap SplitToSequence TfIdfVectorizer ai.onnx.ml.ArrayFeatureExtractor \
        ai.onnx.ml.FeatureVectorizer ai.onnx.ml.LinearRegressor com.microsoft.ExpandDims \
        com.microsoft.FusedMatMul com.microsoft.GatherBlockQuantized com.microsoft.NhwcMaxPool \
        com.microsoft.QLinearConv com.microsoft.nchwc.ReorderInput com.microsoft.nchwc.ReorderOutput \
        com.microsoft.nchwc.Upsample"
        .split_whitespace()
        .collect();
    let names: Vec<_> =
        "axes axis batch_dims blocksize ceil_mode dilations end group k keepdims kernel_shape \
        kv_num_heads num_scan_inputs output_padding output_shape pads perm q_num_heads split start strides to \
        bits channels channels_last new_axis scales targets transBatchA"
            .split_whitespace()
            .collect();
    let numbers = [0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, 1 << 31, 1 << 39, i64::MAX, i64::MIN];
    let file = |random: &mut Random| {
        let mut graph = vec![onnx::output("z")];
        graph.extend(
            ["a", "b"].map(|name| onnx::input(name, &random.list(4, &[1, 1, 2, 2, 2, 3, 0, 1 << 13]))),
        );
        graph.extend(["c", "d", "e"].map(|name| onnx::constant(name, &random.list(4, &numbers))));
        graph.push(onnx::node(
            random.pick(&[
                "Unsqueeze",
                "Expand",
                "Identity",
                "Identity",
                "SplitToSequence",
                "SequenceConstruct",
            ]),
            "c,d",
            "f",
            &[],
        ));
        let operands = ["a,", "a,", "b,", "c,", "d,", "e,", "f,", "f,", ","];
        let inputs: String = (0..=random.below(5)).map(|_| random.pick(&operands)).collect();
        let mut attributes: Vec<_> = (0..random.below(8))
            .map(|_| onnx::ints(random.pick(&names), &random.list(2, &numbers)))
            .collect();
        let body = [onnx::input("i", &[]), onnx::input("j", &[]), onnx::output("j"), onnx::output("a")];
        attributes.push(onnx::subgraph("body", &body));
        graph.push(onnx::node(random.pick(&kinds), &inputs, random.pick(&["z", "z", "z,y"]), &attributes));
        onnx::model(&graph)
    };
    fuzz(file, 20_000);
}

#[test]
fn a_model_cut_at_any_byte_is_refused() {
    for sample in [onnx::sample(), tflite::sample()] {
        use_fully(&sample).unwrap();
        for length in 0..sample.len() {
            let message = refusal(&sample[..length]);
            assert!(message.contains("truncated"), "at {length}: {message}");
        }
    }
}

#[test]
fn other_files_are_named_as_such() {
    assert!(refusal(b"\x89PNG\r\n\x1a\n and so on").contains("neither an ONNX nor a TFLite"));
    assert!(refusal(b"version https://git-lfs.example/spec/v1").contains("Git LFS"));
}

#[test]
fn deep_nesting_is_refused() {
    let nest = |inner, _| onnx::node("If", "x", "y", &[onnx::subgraph("then_branch", &[inner])]);
    assert!(refusal(&onnx::model(&[(0..2000).fold(Vec::new(), nest)])).contains("32 nested subgraphs"));
}

#[test]
fn calls_that_never_end_or_multiply_are_refused() {
    let calling = |callee: i32| {
        let call = tflite::operator(tflite::IF, &[0], &[1], &[callee, callee]);
        tflite::subgraph(vec![tflite::tensor("x", &[1], 0); 2], vec![call])
    };
    assert!(refusal(&tflite::model(vec![calling(0)])).contains("calls itself"));
    let last = tflite::subgraph(vec![tflite::tensor("x", &[1], 0)], vec![]);
    assert!(refusal(&tflite::model((1..30).map(calling).chain([last]).collect())).contains("1048576 steps"));
}

#[test]
fn damaged_models_that_are_worth_fitting() {
    let classifier = include_bytes!("../../../models/classifier.tflite");
    fuzz(|random| damaged(random, classifier), 60);

    let convolve = |from, to| onnx::node("Conv", from, to, &[onnx::ints("pads", &[1; 4])]);
    let filter = onnx::model(&[
        onnx::input("image", &[1, 1, 640, 480]),
        onnx::input("out", &[32, 1, 3, 3]),
        onnx::input("in", &[1, 32, 3, 3]),
        convolve("image,out", "wide"),
        onnx::node("Softmax", "wide", "soft", &[onnx::ints("axis", &[1])]),
        convolve("soft,in", "result"),
        onnx::output("result"),
    ]);
    assert!(Model::from_bytes(filter.clone()).unwrap().tradeoffs(&Options::new()).unwrap().len() > 2);
    fuzz(|random| damaged(random, &filter), 500);
}
