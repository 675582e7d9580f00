"""The targets whose readers are in Python: importance matrices and traces of routes. It takes the fuzzer's flags."""

import json
import logging
import os
import random
import sys
import traceback
import warnings
import zlib
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path

del os.environ["LD_PRELOAD"]  # The symbolizer could not load those. It sees only the environment's first form.

import atheris
import numpy as np

with atheris.instrument_imports(include=["llama.tools", "llama.cli.route_tables", "llama.gguf"]):
    import llama
    from llama import gguf
    from llama.cli.route_tables import tables
    from llama.tools import routes
    from llama.tools.imatrix_file import read_statistics, write_statistics
    from llama.tools.quantize import quantize

FLAGS = dict(argument[2:].split("=", 1) for argument in sys.argv if argument.startswith("--"))
WORK, SCRATCH = Path(FLAGS["work"]), Path(FLAGS["scratch"])
TRACE_ARRAYS = "tokens", "experts", "early", "step_sizes", "is_prompt", "expert_bytes"
INTEGERS = 0, 1, 2, 3, 5, 8, 32, -1, -2, 4096, 2**15 - 1, 2**31 - 1, 2**32, 2**62, 2**63 - 1
FLOATS = 0, 1, 0.5, -1, 1e-45, 1e-30, 1e30, 3e38, np.inf, np.nan
DTYPES = "i1", "i2", "i4", "i8", "f2", "f4", "f8"


def written(data):
    (path := SCRATCH / "input").unlink(missing_ok=True)  # The last one may still be mapped.
    path.write_bytes(data)
    return path


def run_imatrix(data):
    path = written(data)
    try:
        statistics = read_statistics(path)
    except llama.ModelFormatError:
        return
    importance = statistics.imatrix().importance
    assert all((np.isfinite(values) & (values >= 0)).all() for values in importance.values())

    write_statistics(statistics, SCRATCH / "copy")
    again = read_statistics(SCRATCH / "copy").imatrix().importance
    assert again.keys() == importance.keys()
    assert all(np.allclose(again[name], values, atol=1e-30) for name, values in importance.items())

    mix = ["Q4_0", "Q5_1", "IQ4_NL"][len(data) % 3]
    try:
        quantize(
            WORK / "seeds/quantized/model.gguf", SCRATCH / "out.gguf", mix, imatrix=path, n_threads=1, progress=False
        )
    except (llama.ModelFormatError, ValueError) as error:
        assert "importance" in str(error), error  # noqa: PT017
    else:
        assert all(np.isfinite(tensor.decode()).all() for tensor in gguf.read(SCRATCH / "out.gguf").tensors.values())


def with_checksum(data):
    key = b"routes.checksum\4\0\0\0"
    try:
        tensors = gguf.read(written(data), all_parts=False).tensors
    except llama.ModelFormatError:
        return data
    checksum = zlib.crc32(b"".join(tensors[name].data.tobytes() for name in TRACE_ARRAYS if name in tensors))
    start, found, rest = data.partition(key)
    return start + key + checksum.to_bytes(4, "little") + rest[4:] if found else data


def run_trace(data):
    try:
        trace = routes.read_trace(written(with_checksum(data)))
    except llama.ModelFormatError:
        return
    routes.write_trace(trace, SCRATCH / "copy")
    again = routes.read_trace(SCRATCH / "copy")
    assert all(np.array_equal(getattr(again, each.name), getattr(trace, each.name)) for each in fields(trace))
    if trace.is_decoded.any():
        cache, machine = routes.Cache(shared=len(data) % 64 == 0), routes.Machine(card=1e12, host=1e11, link=1e10)
        analysis = routes.analyze(trace, [1], cache=cache, depths=[1, 2], guesses=[2], machine=machine)
        json.dumps(asdict(analysis), allow_nan=False)
        tables(analysis)
        assert all(0 <= share <= 1 for share in analysis.predictors.values()), analysis.predictors


def changed_array(array, chance):
    array = np.array(array)
    with np.errstate(all="ignore"):
        value = np.array(chance.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
        match chance.randrange(8):
            case 0:
                return array.astype(chance.choice(DTYPES))
            case 1:
                return np.resize(array, [chance.randrange(5) for _ in range(chance.randrange(5))])
            case 2:
                return array.T
            case 3:
                return np.full_like(array, value)
            case 4 if array.ndim > 0 and array.size > 0:
                array[chance.randrange(len(array))] = value
            case _ if array.size > 0:
                array.flat[chance.randrange(array.size)] = value
    return array


def changed_file(file, chance):
    metadata, tensors = dict(file.metadata), {name: tensor.decode() for name, tensor in file.tensors.items()}
    values = tensors if chance.randrange(3) else metadata
    name = chance.choice(list(values))
    match chance.randrange(12):
        case 0:
            del values[name]
        case 1:
            values[name] = values[chance.choice(list(values))]
        case 2:
            values[atheris.Mutate(name.encode(), len(name.encode()) + 4).decode(errors="replace")] = values.pop(name)
        case _ if isinstance(values[name], str | list):
            values[name] = chance.choice(["", "\0", "a/\n", ["", "\0"], [], np.arange(2), 7])
        case _:
            changed = changed_array(values[name], chance)
            values[name] = changed if values is tensors else changed[()]
    gguf.write(SCRATCH / "changed", metadata, tensors)
    return (SCRATCH / "changed").read_bytes()


def mutated(data, max_size, seed):
    """Mostly one key or tensor changes, so that the file stays readable."""
    chance = random.Random(seed)
    if data.startswith(b"GGUF") and chance.randrange(4):
        with suppress(llama.LlamaError, ValueError, TypeError, IndexError):
            return changed_file(gguf.read(written(data), all_parts=False), chance)[:max_size]
    return atheris.Mutate(data, max_size)


def main():
    run, places = {"imatrix": run_imatrix, "trace": run_trace}[FLAGS["target"]], set()

    def run_and_go_on(data):
        """Reports each place that raises once, as the other targets do."""
        try:
            run(data)
        except Exception as error:  # noqa: BLE001
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := f"{Path(frame.filename).name}:{frame.lineno}") not in places:
                places.add(place)
                traceback.print_exc()
                (path := WORK / "findings" / FLAGS["target"] / f"exception-{zlib.crc32(data)}").write_bytes(data)
                print(f"SUMMARY: {place}: {error!r}\nTest unit written to {path}", file=sys.stderr)

    warnings.simplefilter("error")
    logging.disable()
    atheris.Setup(sys.argv, run_and_go_on, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
