"""Looking at a program's variables runs none of its code, and changes nothing."""

TRAPS = """
    import codecs, gc, sys, threading, time, weakref, numpy as np, torch
    from torch import nn
    main = threading.get_ident()

    def trap(name, function, anywhere=True):
        def trapped(*arguments, **keywords):
            if anywhere or threading.get_ident() != main:
                print(name)
            return function(*arguments, **keywords)
        return trapped

    for name in ("element_size", "data_ptr", "storage_offset", "untyped_storage", "numel"):
        setattr(torch.Tensor, name, trap(name, getattr(torch.Tensor, name)))
    for name in ("nbytes", "requires_grad", "_cdata"):
        setattr(torch.Tensor, name, property(trap(name, getattr(torch.Tensor, name).__get__, False)))
    torch.Tensor.__getattribute__ = trap("getattribute", object.__getattribute__, False)
    torch.Tensor.__del__ = trap("del", lambda self: None, False)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if has_ended:
                print("mode")
            return function(*arguments, **(keywords or {}))

    class Subclass(torch.Tensor):
        __torch_function__ = classmethod(trap("function", torch.Tensor.__torch_function__.__func__, False))

    class Key(str):
        __hash__, __eq__ = str.__hash__, trap("eq", lambda *_: False, False)

    class Model(nn.Linear):
        __getattribute__ = trap("module", nn.Linear.__getattribute__, False)

    class Fake:
        base = nbytes = property(trap("fake", lambda self: None))

    codecs.register_error("strict", trap("codec", codecs.strict_errors))
    globals()["\\udc80"] = 1
    gc.callbacks.append(trap("collection", lambda *_: None, False))
    gc.set_threshold(1)
    sys.addaudithook(trap("audit", lambda *_: None, False))
    threading.setprofile(trap("profile", lambda *_: None, False))

    has_ended, model, subclass, fake = False, Model(64, 4096), torch.ones(9).as_subclass(Subclass), Fake()
    attributes = dict(vars(model))
    model.__dict__ = {Key("_modules"): None} | attributes
    Mode().__enter__()
    without_memory = [torch.ones(3).to_sparse(), torch.ones(3, device="meta")]
    firsts = []
    for step in range(16):
        with torch.no_grad():
            hidden = model(torch.ones(64, 64))
        firsts.append(hidden[:, 0])
        weakref.finalize(hidden, trap("callback", lambda: None, False))
        time.sleep(0.03)
    np.ndarray = Fake
    has_ended = True
"""


def test_none_of_the_programs_code_runs(profiled):
    job = profiled(TRAPS)
    assert job.result.stdout == ""
    assert [hint["kind"] for hint in job["hints"]] == ["small_view"]
    assert "`firsts`" in job["hints"][0]["text"]


def test_tensors_are_not_asked_for_their_data_while_other_threads_replace_it(program):
    """Asking would also copy a tensor that is shared until it is written."""
    source = """
        import threading, torch
        original = torch.ones(MIB)
        lazy, changing, is_running = original._lazy_clone(), [torch.ones(1) for _ in range(100)], True

        def change():
            while is_running:
                for tensor in changing:
                    tensor.set_(torch.ones(1000))

        thread = threading.Thread(target=change)
        thread.start()
        for _ in range(20):
            with tenure.profile():
                pile = [torch.ones(100_000) for _ in range(16)]
        is_running = False
        thread.join()
        assert torch._C._is_cow_tensor(lazy)
    """
    program(source, plain=True, env={"MALLOC_PERTURB_": "165"})
