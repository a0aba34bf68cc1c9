"""What we declare of the driver and of PyTorch is what their headers declare."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

CRATES = Path(__file__).parents[3] / "crates"
SCALARS = {
    "AllocFlags": "decltype(CUmemAllocationProp::allocFlags)",
    "c_char": "char",
    "c_int": "int",
    "c_uchar": "unsigned char",
    "c_uint": "unsigned",
    "c_ulonglong": "unsigned long long",
    "c_void": "void",
    "usize": "size_t",
}
PRELUDE = """
#include <cuda.h>
#include <cstddef>
#include <string_view>
#include <type_traits>
#define TEXT(name) #name
#define EXPANDED(name) std::string_view(TEXT(name))
"""


def compile_errors(headers, source, *options):
    command = ["c++", "-std=c++17", "-fsyntax-only", *options, "-isystem", headers, "-xc++", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True).stderr


def in_c(rust):
    if pointer := re.fullmatch(r"\*(mut|const) (.*)", rust):
        return f"{in_c(pointer[2])} {pointer[1].replace('mut', '')}*"
    return SCALARS.get(rust, rust)


def claims(rust):
    """Everything that a Rust file says of the driver, as C++ conditions."""
    for name, kind in re.findall(r"type (CU\w+) = (\w+);", rust):
        yield f"sizeof({name}) == sizeof({in_c(kind)})"
    for name, value in re.findall(r"const (CU\w+): \w+ = (\d+);", rust):
        # A pointer is no constant, so the special streams are compared as text.
        is_stream = f"{name}: CUstream =" in rust
        yield f'EXPANDED({name}) == "((CUstream)0x{value})"' if is_stream else f"{name} == {value}"
    for name, body in re.findall(r"struct (CU\w+) \{(.*?)\}", rust, re.DOTALL):
        fields = re.findall(r"pub (?:r#)?(\w+): (\w+),", body)
        mirror = "struct Ours { " + " ".join(f"{in_c(kind)} {field};" for field, kind in fields) + " };"
        offsets = " && ".join(f"offsetof(Ours, {field}) == offsetof({name}, {field})" for field, _ in fields)
        yield f"[] {{ {mirror} return sizeof(Ours) == sizeof({name}) && {offsets}; }}()"
    for name, parameters in re.findall(r"fn (cu[A-Z]\w+)\((.*?)\);", rust):
        kinds = ", ".join(in_c(parameter.split(": ")[-1]) for parameter in parameters.split(", "))
        yield f"std::is_same_v<decltype(&{name}), CUresult (*)({kinds})>"
        yield f'EXPANDED({re.sub(r"_v[0-9]$", "", name)}) == "{name}"'


def assertions(conditions):
    return PRELUDE + "".join(f"static_assert({condition});\n" for condition in conditions)


@pytest.mark.parametrize("path", ["tenure/src/backend/cuda/api.rs", "tenure-cli/src/replay/cuda.rs"])
def test_our_declarations(nvidia_headers, path):
    rust = (CRATES / path).read_text()
    assert sum("decltype(&" in claim for claim in claims(rust)) == rust.count("fn cu") > 10
    assert compile_errors(nvidia_headers, assertions(claims(rust))) == ""
    for right, wrong in [("cuMemFree_v2", "cuMemFree"), ("MEMORY: CUresult = 2", "MEMORY: CUresult = 3")]:
        assert compile_errors(nvidia_headers, assertions(claims(rust.replace(right, wrong))))


def test_pytorchs_types():
    """The plug-in's structs, against the installed PyTorch's headers."""
    packages = Path(sysconfig.get_path("purelib"))
    rust = (CRATES / "tenure-runtime/src/hooks/torch_cuda/abi.rs").read_text()
    entry = re.search(r"struct TraceEntry \{(.*?)\}", rust, re.DOTALL)[1]
    kinds = {"c_int": "int", "DeviceIndex": "signed char", "[usize; 2]": "std::array<size_t, 2>"}
    fields = re.findall(r"pub (\w+): (.*),", entry)
    ours = " ".join(f"{kinds.get(kind, 'size_t')} {name};" for name, kind in fields)
    conditions = [
        *(f"offsetof(Ours, {name}) == offsetof(TraceEntry, {name})" for name, _ in fields),
        *(
            f"TraceEntry::{name} == {value}"
            for name, value in re.findall(r"pub const (\w+): c_int = (\d)", rust)
        ),
        "sizeof(DataPtr) == 32 && offsetof(DataPtr, device_) == 24",
        "offsetof(detail::UniqueVoidPtr, ctx_) == 8",
        "sizeof(Device) == 2 && offsetof(Device, index_) == 1 && int(DeviceType::CUDA) == 1",
        "sizeof(Stream) == 16 && offsetof(Stream, id_) == 8 && std::is_trivially_copyable_v<Stream>",
        "sizeof(MempoolId_t) == 16 && sizeof(AllocatorTraceTracker) == 32",
    ]
    source = f"""
        #include <c10/core/CachingDeviceAllocator.h>
        using namespace c10;
        using namespace c10::CachingDeviceAllocator;
        struct Ours {{ {ours} }};
    """ + "".join(f"static_assert({condition});\n" for condition in conditions)
    options = "-std=c++20", "-fno-access-control", "-Wno-invalid-offsetof"
    assert len(conditions) > 15
    assert compile_errors(packages / "torch/include", source, *options) == ""


def test_the_stand_ins_signatures_and_constants(nvidia_headers, sources):
    constants = re.findall(r"\b(CU\w+) = (\d+)", (sources / "abi.h").read_text())
    checks = assertions(f"{name} == {value}" for name, value in constants)
    source = f'#define NVIDIA_HEADER\n#include "{sources}/driver.cpp"\n{checks}'
    assert len(constants) > 20
    assert compile_errors(nvidia_headers, source) == ""
