"""What the hooks wrap or stand in for looks the same to the program."""

import pytest


@pytest.fixture
def alike(program):
    """Checks that source text prints the same with and without tenure."""

    def check(source):
        plain, hooked = [program(source, "--report", plain=plain) for plain in (True, False)]
        assert hooked.stdout == plain.stdout
        return hooked

    return check


def test_functions_keep_their_description_and_pickle(alike):
    alike(
        """
        import inspect, numpy, onnxruntime, pickle, posix
        error_type = numpy._core._exceptions._ArrayMemoryError
        for function in os._exit, posix._exit, error_type.__init__, error_type.__str__:
            assert pickle.loads(pickle.dumps(function)) is function
            print(function.__qualname__, function.__doc__, inspect.signature(function))
        for name in "create_and_register_allocator", "create_and_register_allocator_v2":
            function = getattr(onnxruntime, name)
            assert pickle.loads(pickle.dumps(function)) is function
            print(function.__name__, function.__module__, function.__doc__)
        session_type = onnxruntime.capi._pybind_state.InferenceSession
        for function in session_type.__init__, session_type.initialize_session, session_type.run:
            print(function.__name__, function.__module__, function.__doc__)
        print(error_type(shape=(3,), dtype=numpy.dtype("f")))
        """
    )


def test_exit_takes_the_same_arguments_and_reports_once_it_succeeds(program):
    source = """
        class Holder:
            leave = os._exit
        raised(TypeError, lambda: os._exit("now"))
        import numpy
        Holder().leave(status=numpy.int8(7))
        """
    assert "numpy: hooked" in program(source, "--report", status=7).stderr


def test_a_python_without_the_hooks_reads_our_pickles(program):
    source = """
        import importlib.util, pickle
        spec = importlib.util.find_spec("torch")
        import numpy
        try:
            numpy.ones(128 * MIB, "u1")
        except MemoryError as error:
            assert "the pool's limit" in str(pickle.loads(pickle.dumps(error)))
            with open("pickle", "wb") as file:
                pickle.dump([error, os._exit, spec], file)
        """
    program(source, "--report", "--limit=64MiB")
    source = """
        import pickle
        del sys.modules["tenure"]
        error, leave, spec = pickle.load(open("pickle", "rb"))
        assert isinstance(error, MemoryError) and leave is os._exit and spec.name == "torch"
        assert "tenure" not in sys.modules
        """
    program(source, plain=True)


def test_a_spec_is_the_usual_one(alike):
    result = alike(
        """
        import copy, importlib.machinery, importlib.util, pickle, pkgutil
        spec = importlib.util.find_spec("numpy")
        print(isinstance(spec.loader, importlib.machinery.SourceFileLoader), spec.loader.get_filename())
        print(spec == importlib.util.find_spec("numpy") == pickle.loads(pickle.dumps(spec)))
        print(type(copy.deepcopy(spec).loader), "numpy" in sys.modules)
        print(len(pkgutil.get_data("numpy", "version.py")))
        import numpy
        print(type(numpy.__loader__), type(numpy.__spec__.loader))
        """
    )
    assert "numpy: hooked" in result.stderr


@pytest.mark.parametrize("plain", [False, True], ids=["hooked first", "hooked later"])
def test_a_lazy_import_stays_lazy_and_is_hooked(program, plain):
    source = """
        import importlib.util
        spec = importlib.util.find_spec("numpy")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        numpy = sys.modules["numpy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(numpy)
        tenure.install()
        assert "numpy._core" not in sys.modules
        numpy.ones(MIB, "u1")
        assert through("numpy") >= MIB
        """
    program(source, plain=plain)


def test_a_new_limit_on_addresses_holds_at_once(alike):
    alike(
        """
        import numpy, pickle, resource
        for _ in range(3):
            arrays = [numpy.empty(64 * MIB, "u1") for _ in range(8)]
            del arrays
        resource.setrlimit(resource.RLIMIT_DATA, (500 * MIB, 500 * MIB))
        print(len(bytes(300 * MIB)), resource.prlimit(0, resource.RLIMIT_DATA), resource.setrlimit)
        assert pickle.loads(pickle.dumps(resource.setrlimit)) is resource.setrlimit
        print(raised(ValueError, lambda: resource.setrlimit(-5, (0, 0))))
        """
    )
