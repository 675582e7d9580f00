import ctypes

from capi.binding import c, fails, types
from capi.session import session


def test_a_profile_must_be_started_and_has_an_end(model):
    op = types["llama_op_profile"]()
    with session(model) as current:
        with fails(c.STATUS_INVALID_ARGUMENT, "llama_set_profiling"):
            assert c.n_op_profiles(current.context) == -1
        assert c.set_profiling(current.context, True) == c.STATUS_OK
        current.extend([1, 2])
        count = c.n_op_profiles(current.context)
        assert c.get_op_profile(current.context, count - 1, ctypes.byref(op)) == c.STATUS_OK
        assert op.calls == 1
        with fails(c.STATUS_INVALID_ARGUMENT, f"index {count}"):
            c.get_op_profile(current.context, count, ctypes.byref(op))
        with fails(c.STATUS_INVALID_ARGUMENT, "out is NULL"):
            c.measure_limits(current.context, None)
        with fails(c.STATUS_INVALID_ARGUMENT, "device is NULL"):
            c.probe_device(current.context, None, ctypes.byref(types["llama_device_probe"]()))
