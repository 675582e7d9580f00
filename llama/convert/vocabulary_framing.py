"""Reads the post-processor in a tokenizer.json: the special tokens that go around one text, and around two."""

from llama.convert.vocabulary_parts import FIRST_TEXT, SECOND_TEXT, Json, Slot, Vocabulary, expect, member, objects
from llama.convert.vocabulary_rules import refuse, steps, unsupported


def read_framing(spec: Json, vocabulary: Vocabulary) -> None:
    single, pair = _templates(spec)
    match [slot.token for slot in single]:
        case [bos, text, eos] if text == FIRST_TEXT:
            roles = {"bos": bos, "eos": eos}
        case [bos, text] if text == FIRST_TEXT:
            roles = {"bos": bos}
        case [text, eos] if text == FIRST_TEXT:
            roles = {"eos": eos}
        case [text] if text == FIRST_TEXT:
            roles = {}
        case _:
            refuse("post-processor", spec["post_processor"])
    vocabulary.add_bos = "bos" in roles
    vocabulary.add_eos = "eos" in roles

    tokens = [slot.token for slot in pair]
    if [token for token in tokens if token < 0] == [FIRST_TEXT, SECOND_TEXT] and len(tokens) > 2:
        vocabulary.pair = pair
        match tokens[tokens.index(FIRST_TEXT) + 1 : tokens.index(SECOND_TEXT)]:
            case [eos, sep] if eos == roles.get("eos"):
                roles["sep"] = sep
                vocabulary.add_sep = True
    if vocabulary.model == "bert" and "eos" in roles:  # llama.cpp ends WordPiece's texts with the separator.
        roles.setdefault("sep", roles["eos"])
    vocabulary.roles |= roles
    vocabulary.fixed_roles |= set(roles)


def _templates(spec: Json) -> tuple[list[Slot], list[Slot]]:
    processors = [step for step in steps(spec, "post_processor", "processors") if step.get("type") != "ByteLevel"]
    match processors:
        case []:
            return [Slot(FIRST_TEXT)], []
        case [{"type": "RobertaProcessing" | "BertProcessing" as kind, "cls": [_, cls_id], "sep": [_, sep_id]}]:
            sep = _checked_id(sep_id)
            single = [Slot(_checked_id(cls_id)), Slot(FIRST_TEXT), Slot(sep)]
            if kind == "BertProcessing":
                return single, [*single, Slot(SECOND_TEXT, 1), Slot(sep, 1)]
            return single, [*single, Slot(sep), Slot(SECOND_TEXT), Slot(sep)]
        case [{"type": "TemplateProcessing"} as template]:
            return _slots(template, "single"), _slots(template, "pair")
    raise unsupported("post-processor", processors)


def _slots(template: Json, name: str) -> list[Slot]:
    specials = member(template, "special_tokens", Json())
    slots = []
    for item in objects(template, name):
        match item:
            case {"Sequence": {"id": "A" | "B" as text} as entry}:
                tokens = [FIRST_TEXT if text == "A" else SECOND_TEXT]
            case {"SpecialToken": {"id": str(special)} as entry} if special in specials:
                tokens = list(map(_checked_id, member(member(specials, special, Json()), "ids", list[object]())))
            case _:
                refuse("post-processor", template[name])
        slots += [Slot(token, _checked_id(member(entry, "type_id", 0))) for token in tokens]
    return slots


def _checked_id(value: object) -> int:
    if not 0 <= (number := expect(value, int, "a post-processor's id")) < 2**31:
        refuse("id in its post-processor", number)
    return number
