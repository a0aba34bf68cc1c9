//! The Rust interface. `python/tests/models` checks plans in the real runtimes.

#[allow(dead_code)]
mod common;

use std::time::Duration;

use common::{onnx, tflite};
use tenure_model::{ErrorKind, Format, Kernels, Model, ModelPlan, Options, Rule};
use tenure_plan::Planner;

fn plan(bytes: Vec<u8>, options: Options) -> ModelPlan {
    Model::from_bytes(bytes).unwrap().plan(&options).unwrap()
}

#[test]
fn an_onnx_model_gets_its_shapes_and_shares_its_bytes() {
    let plan = plan(onnx::sample(), Options::new());
    let report = plan.report();
    let find = |name| report.tensors.iter().find(|tensor| tensor.name == name);
    let offset = |name| find(name).unwrap().offset;
    assert_eq!((report.format, report.alignment, report.subgraphs.len()), (Format::Onnx, 64, 2));
    assert_eq!(find("rows").unwrap().shape, [1, 4, 16]);
    assert_eq!(find("target"), None);
    assert_eq!(offset("active"), offset("features"));
    assert_eq!(offset("rows"), offset("joined"));
    assert_eq!(report.peak.operator.as_deref(), Some("Conv #0"));
    assert_eq!(
        plan.problem().verify(plan.plan().offsets().into()).unwrap().arena_bytes(),
        report.arena_bytes
    );
    assert_eq!(plan.embed().unwrap_err().kind(), ErrorKind::BadInput);
}

#[test]
fn each_assumption_shrinks_a_tflite_arena() {
    let arena = |options| plan(tflite::sample(), options).report().arena_bytes;
    assert_eq!(arena(Options::new().without(Rule::InPlace)), 2 * 400);
    assert_eq!(arena(Options::new()), 400 + 256);
    assert_eq!(arena(Options::new().kernels(Kernels::Reference)), 400);
}

#[test]
fn an_embedded_plan_is_read_back() {
    let embedded = plan(tflite::sample(), Options::new()).embed().unwrap();
    assert!(embedded.changed && embedded.model.ends_with(&tflite::sample()));
    let again = plan(embedded.model.clone(), Options::new()).embed().unwrap();
    assert_eq!(again.explanation, "the model has a plan as good, of 656 bytes");
    assert_eq!((again.changed, again.model), (false, embedded.model));
}

#[test]
fn a_tflite_models_capacity_is_that_of_the_whole_arena() {
    let within = |bytes| {
        Model::from_bytes(tflite::sample())?.plan(&Options::new().planner(Planner::new().capacity(bytes)))
    };
    let roomy = within(1 << 20).unwrap();
    let whole = roomy.whole_arena(Some(&roomy.embed().unwrap())).unwrap().ram_bytes;
    assert!(within(whole).unwrap().report().arena_bytes < whole - 1);
    assert!(matches!(within(whole - 1).unwrap_err().kind(), ErrorKind::Planner(_)));
}

#[test]
fn errors_have_kinds() {
    let kind = |bytes, options| Model::from_bytes(bytes).unwrap().plan(&options).unwrap_err().kind();
    let tight = Options::new().planner(Planner::new().capacity(100));
    assert!(matches!(
        kind(onnx::sample(), tight),
        ErrorKind::Planner(tenure_plan::ErrorKind::Impossible { .. })
    ));
    assert_eq!(kind(onnx::model(&[onnx::input("x", &[-1])]), Options::new()), ErrorKind::UnknownShape);
    assert_eq!(kind(onnx::sample(), Options::new().alignment(0)), ErrorKind::BadInput);
    assert_eq!(kind(onnx::sample(), Options::new().kernels(Kernels::Reference)), ErrorKind::BadInput);
    assert_eq!(kind(tflite::sample(), Options::new().dim("batch", 1)), ErrorKind::BadInput);
    assert_eq!(Model::open("no such file").unwrap_err().kind(), ErrorKind::Io(std::io::ErrorKind::NotFound));
}

#[test]
fn a_long_chain_and_a_wide_fan_are_planned_and_reordered() {
    let mut graph = vec![onnx::input("t0", &[16]), onnx::output("all")];
    graph.extend((0..20_000).map(|at| onnx::node("Neg", &format!("t{at}"), &format!("t{}", at + 1), &[])));
    graph.extend((0..300).map(|at| onnx::node("Softsign", "t20000", &format!("u{at}"), &[])));
    let fan: String = (0..300).map(|at| format!("u{at},")).collect();
    graph.push(onnx::node("Concat", &fan, "all", &[onnx::ints("axis", &[0])]));
    let plan = plan(onnx::model(&graph), Options::new().reorder(true));
    assert_eq!((plan.report().arena_bytes, &plan.report().order), (301 * 64, &None));
}

fn chain(length: usize) -> Vec<u8> {
    let link =
        |at: usize| onnx::node(["Softsign", "Neg"][at % 2], &format!("t{at}"), &format!("t{}", at + 1), &[]);
    let ends = [onnx::input("t0", &[16]), onnx::output(&format!("t{length}"))];
    onnx::model(&(0..length).map(link).chain(ends).collect::<Vec<_>>())
}

#[test]
fn a_short_budget_keeps_the_plan_of_an_earlier_stage() {
    let plan = plan(chain(10_000), Options::new().planner(Planner::new().steps(100_000)));
    let sizes: Vec<_> = plan.report().stages.iter().map(|stage| stage.arena_bytes).collect();
    assert_eq!((plan.report().arena_bytes, sizes), (128, vec![128; 4]));
}

#[test]
fn without_time_a_large_model_gets_only_its_last_stage() {
    let stages = |length| {
        let plan = plan(chain(length), Options::new().planner(Planner::new().time_limit(Duration::ZERO)));
        assert_eq!(plan.report().arena_bytes, 128);
        plan.report().stages.iter().map(|stage| stage.name).collect::<Vec<_>>()
    };
    assert_eq!((stages(10_000), stages(100).len()), (vec!["concatenation"], 4));
}

#[test]
fn a_plan_becomes_an_arena_with_named_tensors() {
    let options = Options::new().without(tenure_model::Rule::InPlace);
    let plan = Model::from_bytes(onnx::sample()).unwrap().plan(&options).unwrap();
    let pool = tenure::PoolBuilder::default().build().unwrap();
    let mut arena = tenure::Arena::new(&pool, &plan.layout().unwrap()).unwrap();
    assert_eq!(arena.size() as u64, plan.report().arena_bytes);
    let offset = |name| arena.address(arena.tensor(name).unwrap()).unwrap().addr().get() as u64;
    let first = &plan.report().tensors[0];
    for tensor in &plan.report().tensors {
        assert_eq!(offset(&tensor.name) + first.offset, offset(&first.name) + tensor.offset);
    }
    let [features, active] = ["features", "active"].map(|name| arena.tensor(name).unwrap());
    let ([x], [y]) = arena.operands::<f32, 1, 1>([features], [active]).unwrap();
    assert_eq!((x.len(), y.len()), (64, 64));
    assert!(arena.tensor("Features").unwrap_err().to_string().contains("Features"));
    assert!(
        Model::from_bytes(onnx::sample()).unwrap().plan(&options.alignment(24)).unwrap().layout().is_err()
    );
}
