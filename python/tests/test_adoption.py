"""Plain Python cannot make a buffer touch freed memory, or forge a pointer."""

import array
import ctypes
import pickle

import numpy
import pytest
import torch

import tenure

CHANGES = """
import contextlib, gc, numpy, torch

def swap(tensor):
    with contextlib.suppress(RuntimeError):
        torch.utils.swap_tensors(tensor, torch.ones(1))

class Subclass(torch.Tensor):
    untyped_storage = lambda self: torch.UntypedStorage(1)

changes = [
    lambda tensor: tensor.resize_(1 << 24),
    lambda tensor: tensor.set_(torch.ones(1)),
    lambda tensor: tensor.set_(),
    lambda tensor: setattr(tensor, "data", torch.ones(1)),
    lambda tensor: torch.Tensor.untyped_storage(tensor).resize_(0),
    lambda tensor: torch.ones(1 << 24, out=tensor.resize_(0)),
    lambda tensor: tensor.share_memory_(),
    swap,
]
makers = [
    lambda: torch.ones(MIB),
    lambda: torch.ones(2 * MIB)[MIB:],
    lambda: torch.ones(MIB).as_subclass(Subclass),
]
before = tenure.stats().live_bytes
for make in makers:
    for change in changes:
        tensor = make()
        buffer, again = tenure.Buffer.from_dlpack(tensor), tenure.Buffer.from_dlpack(tensor)
        view = numpy.asarray(buffer)
        change(tensor)
        del tensor, buffer
        assert tenure.stats().live_bytes >= before + 3.5 * MIB
        bystander = torch.ones(MIB)
        again.fill(b"\\0")
        del again
        view += 2
        assert view.min() == view.max() == 2 and bystander.min() == bystander.max() == 1
        del view, bystander
        gc.collect(0)
        assert tenure.stats().live_bytes < before + MIB

numpy.ones(MIB, "float32").tofile("values")
torch.multiprocessing.set_sharing_strategy("file_descriptor")
mapped = [torch.ones(MIB).share_memory_(), *(torch.from_file("values", it, MIB) for it in (False, True))]
buffers = [tenure.Buffer.from_dlpack(tensor[3:]) for tensor in mapped]
assert mapped[0].is_shared()
torch.multiprocessing.set_sharing_strategy("file_system")
for tensor, buffer in zip(mapped, buffers):
    buffer.fill(b"\\0")
    assert tensor.sum() == 3
    tensor.untyped_storage()._share_filename_cpu_()
    buffer.fill(b"\\1")
    assert tensor.sum() == 3
"""


def test_a_buffer_keeps_its_memory_whatever_becomes_of_the_tensor(program):
    program(CHANGES)


@pytest.mark.parametrize(("size", "cause"), [(0, "no memory"), (4, "within its storage")])
def test_a_tensor_that_has_lost_its_memory_is_refused(size, cause):
    tensor = torch.ones(1 << 20)
    tensor.untyped_storage().resize_(size)
    try:
        tenure.Buffer.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        message = str(error)
    # A failure would print the tensor.
    del tensor
    assert cause in message


def test_a_tensor_whose_bytes_are_not_its_values_is_refused():
    for tensor in (torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag):
        with pytest.raises((BufferError, RuntimeError), match=r"conjugate|other sign"):
            tenure.Buffer.from_dlpack(tensor)


def c_type(base, *fields, **options):
    return type("Record", (base,), options | {"_fields_": [(f"O{id(it)}", it) for it in fields]})


OBJECTS = numpy.array([[], None], dtype=object)
RECORDS = numpy.zeros(2, [("a", "i8"), ("b", [("c", "O")]), ("d", "i8")])
POINTERS = {
    "objects": OBJECTS,
    "records": RECORDS,
    "one record": RECORDS[0],
    "fields around an object": RECORDS[["a", "d"]],
    "a cast view": memoryview(OBJECTS).cast("B"),
    "a cast view of records": memoryview(RECORDS[["a", "d"]]).cast("B"),
    "a union": (c_type(ctypes.Union, ctypes.c_long, ctypes.py_object) * 2)(),
    "a packed structure": (c_type(ctypes.Structure, ctypes.c_char_p, _pack_=1, _layout_="ms") * 2)(),
    "a base class": (c_type(c_type(ctypes.Structure, ctypes.py_object), ctypes.c_long) * 2)(),
} | {
    kind.__name__: (kind * 2)()
    for kind in (
        ctypes.py_object,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.c_wchar_p,
        ctypes.POINTER(ctypes.c_int),
        ctypes.CFUNCTYPE(None),
    )
}


@pytest.mark.parametrize("name", POINTERS)
@pytest.mark.parametrize(
    "through",
    [lambda owner: owner, memoryview, lambda owner: pickle.PickleBuffer(memoryview(owner))],
    ids=["itself", "a view", "a view of a view"],
)
def test_objects_and_pointers_are_refused(name, through):
    with pytest.raises(BufferError, match="objects or pointers"):
        tenure.Buffer.adopt(through(POINTERS[name]))


def test_plain_values_of_every_kind_are_adopted():
    owners = [
        numpy.ones(2, [("Opz&", "c8"), ("Z", "S3"), ("X", "U2", 2)]),
        numpy.ones(2, "clongdouble"),
        array.array("d", [1]),
        (c_type(ctypes.Union, ctypes.c_long, ctypes.c_char * 3) * 2)((1,), (2,)),
        memoryview(bytearray(b"12345678")).cast("f"),
    ]
    for owner in owners:
        tenure.Buffer.adopt(owner).fill(b"\0")
        assert not any(bytes(owner))
