"""Tiny embedders and rerankers, made from the families' cases. A byte is a token, except in "th" and "the"."""

import json

import gguf

from families.case import all_cases, read_fixture
from llama.convert import convert
from support.checkpoints import change_config


def write_modules(folder, pooling, kinds=("Transformer", "Pooling", "Normalize")):
    modules = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def write_case(folder, name, pooling=None, shapes=(), **settings):
    """A checkpoint. `shapes` adds or replaces tensors, and None removes one."""
    merged = read_fixture(name)["shapes"] | dict(shapes)
    all_cases()[name].write_checkpoint(folder, {tensor: shape for tensor, shape in merged.items() if shape})
    change_config(folder, **settings)
    if pooling:
        write_modules(folder, {"pooling_mode": pooling})
    return folder


def converted(folder):
    return convert(folder, folder.with_suffix(".gguf"), "f32", progress=False)


def rewritten(path, keys=(), edit=lambda _: None):
    """A copy with other keys, where None removes one, and with the {name: values} of its tensors edited."""
    reader, target = gguf.GGUFReader(path), path.with_stem(f"{path.stem}-rewritten")
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name not in keys and name != "general.architecture" and not name.startswith("GGUF."):
            writer.add_key_value(name, field.contents(), field.types[0], *field.types[1:])
    for name, value in dict(keys).items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    edit(tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
