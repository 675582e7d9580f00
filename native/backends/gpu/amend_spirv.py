"""Small changes to the SPIR-V that Slang writes. An instruction is a list of words, with its opcode in the first."""

import struct
from enum import IntEnum

Instruction = list[int]

HEADER_WORDS = 5
ALIGNED = 2  # a memory operand
PHYSICAL_STORAGE_BUFFER = 5349  # a storage class
RESTRICT_POINTER, ALIASED_POINTER = 5355, 5356  # decorations


class Op(IntEnum):
    SOURCE = 3
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_ARRAY = 28
    TYPE_POINTER = 32
    TYPE_FORWARD_POINTER = 39
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    ACCESS_CHAIN = 65
    PTR_ACCESS_CHAIN = 67
    DECORATE = 71
    CONVERT_U_TO_PTR = 120
    BITCAST = 124


def parts(instruction: Instruction) -> list[int]:
    return [instruction[0] & 0xFFFF, *instruction[1:]]


def align_vectors(code: list[Instruction]) -> None:
    """Promises the alignment of a whole vector, where Slang states an element's, so that its loads stay wide."""
    sizes: dict[int, int] = {}  # of a scalar or vector type, and of what a pointer or a pointer type points at
    for instruction in code:
        match parts(instruction):
            case [Op.TYPE_INT | Op.TYPE_FLOAT, result, bits, *_]:
                sizes[result] = bits // 8
            case [Op.TYPE_VECTOR, result, element, 2 | 4 as count] if element in sizes:
                sizes[result] = min(sizes[element] * count, 16)
            case [Op.TYPE_POINTER, result, _, pointee] if pointee in sizes:
                sizes[result] = sizes[pointee]
            case [Op.BITCAST | Op.CONVERT_U_TO_PTR | Op.ACCESS_CHAIN | Op.PTR_ACCESS_CHAIN, kind, result, *_]:
                if kind in sizes:
                    sizes[result] = sizes[kind]
            case [Op.LOAD, _, _, pointer, access, stated] | [Op.STORE, pointer, _, access, stated] if access == ALIGNED:
                instruction[-1] = sizes.get(pointer, stated)


def declare_aliasing(code: list[Instruction]) -> None:
    """Says of each variable that holds a pointer that it may alias others, which older validation layers require."""
    pointers, holders, declared, additions = set(), set(), set(), []
    for instruction in code:
        match parts(instruction):
            case [Op.DECORATE, target, decoration] if decoration in (RESTRICT_POINTER, ALIASED_POINTER):
                declared.add(target)
            case [Op.TYPE_POINTER | Op.TYPE_FORWARD_POINTER, result, storage, *_] if storage == PHYSICAL_STORAGE_BUFFER:
                pointers.add(result)
            case [Op.TYPE_ARRAY, result, element, _] if element in pointers:
                pointers.add(result)
            case [Op.TYPE_POINTER, result, _, pointee] if pointee in pointers:
                holders.add(result)
            case [Op.VARIABLE, kind, result, *_] if kind in holders and result not in declared:
                additions.append([3 << 16 | Op.DECORATE, result, ALIASED_POINTER])
    first = next(i for i, instruction in enumerate(code) if parts(instruction)[0] == Op.DECORATE)
    code[first:first] = additions


def amended(module: bytes) -> list[int]:
    words = struct.unpack(f"<{len(module) // 4}I", module)
    code, at = [], HEADER_WORDS
    while at < len(words):
        length = words[at] >> 16
        # Older validation layers refuse a source language that they do not know.
        if words[at] & 0xFFFF != Op.SOURCE:
            code.append(list(words[at : at + length]))
        at += length
    align_vectors(code)
    declare_aliasing(code)
    return [*words[:HEADER_WORDS], *(word for instruction in code for word in instruction)]
