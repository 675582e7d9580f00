"""JSON schemas, regular expressions and grammars, as Python users meet them."""

import datetime as dt
import enum
import gc
import json
import random
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest

import llama
from grammar.harness import CALL, END, N_VOCAB, OTHER_END, PIECES, THINK, UNUSED
from grammar.schemas import random_schema
from grammar.statement import random_expression, written
from llama.constraints import Constraint
from llama.model import handle_of
from support.scripted_models import SENTENCEPIECE
from support.tiny_models import write_tiny_model

ONE_OF_EACH = [{"grammar": 'root ::= "x" [0-9]'}, {"regex": r"x\d"}, {"json_schema": {"enum": [10, 11]}}]


def babble(model, seed=0, **constraint):
    """What random logits write. They favour what closes a value, and more so as the text grows."""
    rng, sampler, text = np.random.default_rng(seed), llama.Sampler(model, temperature=0, **constraint), b""
    closers = [token for token in range(model.n_vocab) if model.is_eog(token) or token in list(b'"]},')]
    for step in range(3000):
        logits = rng.gumbel(size=model.n_vocab)
        logits[closers] += min(step / 10, 5)
        if model.is_eog(token := sampler.sample(logits)):
            return text.decode()
        text += handle_of(model).piece(token)
    raise AssertionError(f"it never ends: {text}")


def takes(stage, tokens):
    stage = stage.clone()
    try:
        for token in tokens:
            stage.accept(token)
    except llama.GrammarError:
        return False
    return True


def allows(model, schema, value):
    return takes(llama.Sampler(model, json_schema=schema), [*json.dumps(value, ensure_ascii=False).encode(), END])


def validate(text, schema):
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(json.loads(text))


@pytest.mark.parametrize("n_schemas", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_generations_satisfy_their_schemas(model, n_schemas):
    rng, texts = random.Random(n_schemas), set()
    for seed in range(n_schemas):
        schema = random_schema(rng)
        texts.add(text := babble(model, seed, json_schema=schema))
        validate(text, schema)
    assert len(texts) > n_schemas * 0.7


@pytest.mark.network
def test_200_replies_of_a_real_model_satisfy_their_schemas():
    check_replies(llama.Model("HuggingFaceTB/SmolLM2-135M-Instruct"), range(200))


def check_replies(model, seeds):
    """What closes a value gains as a reply grows, since a small model may write one string or number for ever."""
    quote, comma, *closers = (model.tokenize(closer, add_special=False)[0] for closer in '",]}')
    closers += filter(model.is_eog, range(model.n_vocab))
    commas = [token for token in range(model.n_vocab) if b"," in handle_of(model).piece(token) and token != comma]
    messages = [{"role": "user", "content": "Write a very short example in JSON."}]

    def hurry(ids, logits):
        gain = max(len(ids) - n_prompt - 8, 0)
        logits[commas] -= gain
        if np.isfinite(logits).sum() > 1000:  # It is in a string.
            logits[quote] += gain
        else:
            logits[closers] += 2 * gain
            logits[comma] += gain

    def check(seed):
        schema = random_schema(random.Random(seed))
        sampler = llama.Sampler(model, json_schema=schema, seed=seed, logits_processors=[hurry])
        reply = engine.chat(messages, sampler, max_tokens=400)
        assert reply.finish_reason == "stop", (schema, reply.text)
        validate(reply.text, schema)

    with llama.Engine(model, n_ctx=8192, n_threads=1) as engine, ThreadPoolExecutor(16) as pool:
        n_prompt = engine.chat(messages, max_tokens=1).usage.prompt_tokens
        list(pool.map(check, seeds))


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour | None = None


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=8)
    secret: pydantic.SecretStr
    born: dt.date
    keys: tuple[pydantic.UUID1, pydantic.UUID4]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[float, bool]
    friend: "Owner | None" = None


@pytest.mark.parametrize("seed", range(5))
def test_pydantic_reads_what_its_models_allow(model, seed):
    Owner.model_validate_json(babble(model, seed, json_schema=Owner))
    pets = pydantic.TypeAdapter(list[Cat])
    pets.validate_json(babble(model, seed, json_schema=pets))


def test_regexes_write_what_re_matches(model):
    rng = random.Random(0)
    patterns = [written(random_expression(rng, 0, 2, 4), as_regex=True) for _ in range(60)]
    for seed, pattern in enumerate([*patterns, r"^\d+/\w\s\S\W$", '(?i)"é\\\\\n', ""]):
        assert re.fullmatch(pattern, babble(model, seed, regex=pattern), re.ASCII * ("(?i)" not in pattern)), pattern


def test_a_nested_max_length_is_exact(model):
    schema = {"properties": {"a": {"type": "array", "items": {"type": "string", "maxLength": 2000}}}}
    assert [allows(model, schema, {"a": ["é" * length]}) for length in (2000, 2001)] == [True, False]


A, B = ({"type": "object", "properties": {name: {"type": "integer"}}} for name in "ab")


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({"type": "object", "properties": {}}, {}, {"a": 1}),
        ({"type": "object"}, {"a": [1]}, []),
        ({"properties": {"a": True}}, {"a": 1}, 1),
        (A, {"a": 1}, {"a": 1, "b": 2}),
        (A | {"additionalProperties": True}, {"a": 1, "b": 2}, {"a": ""}),
        (A | {"required": ["b"]}, {"a": 1, "b": 2}, {"a": 1}),
        ({"anyOf": [A, B]}, {"b": 2}, {"a": 1, "b": 2}),
        ({"allOf": [{"$ref": "#/$defs/a"}, B], "$defs": {"a": A}}, {"a": 1, "b": 2}, {"a": ""}),
        (A | {"anyOf": [B]}, {"a": 1, "b": 2}, {"b": ""}),
        ({"type": "array", "uniqueItems": False, "maxItems": 2.0}, [1, 1], [1, 1, 1]),
        ({"type": "integer", "maximum": 1e300}, 2**53 - 1, 2**53),
        ({"properties": {"not": {"const": {"format": "path"}}}}, {"not": {"format": "path"}}, {"not": {}}),
        ('\ufeff{\r\n"type": "null"}', None, 1),
        (A | {"$defs": {"unused": B | {"required": True}, "too": {"allOf": 1}}}, {"a": 1}, {"b": 2}),
        ({"type": "integer", "x-guidance": {"lenient": True}}, 1, 0.5),
    ],
)
def test_schemas_mean_what_users_expect(model, schema, allowed, refused):
    assert allows(model, schema, allowed)
    assert not allows(model, schema, refused)


def test_dates_and_times_are_those_of_the_calendar(model):
    years = [0, 1, 4, 100, 400, 1900, 1996, 2000, 2023, 2024]
    days = [f"{year:04}-{day}" for year in years for day in ("01-31", "02-28", "02-29", "02-30", "04-31", "12-09")]
    times = ["23:59:59Z", "23:59:60Z", "00:00:00.5+01:00"]
    moments = [f"{day}T{time}" for day in days[::4] for time in times]
    for name, kind, texts in ("date", dt.date, days), ("time", dt.time, times), ("date-time", dt.datetime, moments):
        sampler = llama.Sampler(model, json_schema={"type": "string", "format": name})
        for text in texts:
            if takes(sampler, f'"{text}"'.encode()):
                kind.fromisoformat(text)
            else:
                with pytest.raises(ValueError, match=r"range|must be"):
                    kind.fromisoformat(text)


def test_whitespace_is_bounded(model):
    sampler = llama.Sampler(model, json_schema=True)
    assert takes(sampler, [*json.dumps({"a": [1, {"b": 2}]}, indent=4).encode(), END])
    assert not any(takes(sampler, text) for text in (b" ", b"{  ", b"{\n\n", b"{\n" + b" " * 41, b"{} "))


@pytest.mark.parametrize(
    ("part", "keyword", "cause"),
    [
        ({"not": {"type": "null"}}, "not", "not"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems", "uniqueItems"),
        ({"if": {"type": "null"}}, "if", "if"),
        ({"type": "string", "format": "colour"}, "format", "colour"),
        ({"type": "string", "pattern": "(?=a)", "minLength": 1}, "pattern", "look-around"),
        ({"type": "string", "minLength": -1}, "minLength", "-1"),
        ({"type": "text"}, "type", "text"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf", "several of its branches"),
        ({"oneOf": [A | {"required": ["a"]}, B]}, "oneOf", "several of its branches"),
        ({"$ref": "#/$defs/absent"}, "$ref", "does not exist"),
        ({"$ref": "other.json"}, "$ref", "other.json"),
        ({"type": "object", "minProperties": 2}, "minProperties", "repeating"),
        ({"enum": [[2**53 + 1]]}, "enum", "exact"),
        ({"properties": 5}, "properties", "object"),
        ({"required": 5}, "required", "array"),
    ],
)
def test_what_cannot_be_enforced_is_named_by_its_path(model, part, keyword, cause):
    sound = {"oneOf": [{"type": "integer", "format": "int32"}, {"type": "null"}]}
    schema = {
        "$defs": {"unused": {"contains": {}}},
        "properties": {"first": sound, "a/b": {"type": "array", "items": {"anyOf": [A, part]}}, "last": sound},
    }
    path = re.escape(f"#/properties/a~1b/items/anyOf/1/{keyword}")
    with pytest.raises(llama.GrammarError, match=f"^{path} in the JSON schema cannot be enforced: .*{cause}.*$"):
        llama.Sampler(model, json_schema=schema)


@pytest.mark.parametrize("n_schemas", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_damaged_schema_is_refused_or_enforced(model, n_schemas):
    rng, n_enforced = random.Random(1), 0
    keywords = ["type", "properties", "required", "items", "allOf", "oneOf", "$ref", "enum", "minimum", "format"]
    keywords += ["minProperties", "maxLength", "additionalProperties", "discriminator", "$defs", "pattern"]
    values = [None, True, -1, 1.5, "a", "#", [], ["a"], [[]], [{}], {}, {"a": 1}, {"a": {}}]
    for seed in range(n_schemas):
        schema = {keyword: rng.choice(values) for keyword in rng.sample(keywords, rng.randint(1, 2))}
        try:
            text = babble(model, seed, json_schema=schema)
        except llama.GrammarError:
            continue
        if jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA).is_valid(schema):
            validate(text, schema)
            n_enforced += 1
    assert n_enforced > n_schemas / 20


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "json_schema", "json_schema": {"name": "a", "schema": A}}, 'give its ["json_schema"]["schema"]'),
        ({"name": "a", "description": "An a.", "strict": True, "schema": A}, 'give its ["schema"]'),
        ({"type": "json_object", "schema": A}, 'give its ["schema"]'),
        ({"type": "json_object"}, 'give {"type": "object"}'),
        ({"name": "string"}, "# in the JSON schema has 'name', which is no keyword"),
        ({"title": "Person", "name": "Their name"}, "'name'"),
        ({"title": {"type": "string"}}, "'title'"),
        ({"type": "object", "name": {"type": "string"}, "required": ["name"]}, "'name'"),
        ({"type": "object", "propertys": A["properties"]}, "'propertys'"),
        ({"properties": {"home": {"street": "string"}}}, "#/properties/home in the JSON schema has 'street'"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"typ": "string"}}}, "#/$defs/a in the JSON schema has 'typ'"),
    ],
)
def test_what_would_constrain_nothing_by_mistake_is_refused(model, schema, cause):
    with pytest.raises(llama.GrammarError, match=re.escape(cause)):
        llama.Sampler(model, json_schema=schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"title": "Any", "description": "string", "default": 1, "$comment": "", "x-order": {"type": "null"}},
        {"properties": {"a": {"description": "Anything.", "optional": True}}},
        {"type": "object", "name": "Settings", "example": {"type": "string"}, "meta": {"version": 1}},
        {"$ref": "#/schema", "schema": A, "$defs": {"unused": {"name": "string"}}},
    ],
)
def test_a_schema_may_be_loose_on_purpose(model, schema):
    assert allows(model, schema, {"a": 1})


def nested(depth):
    return {"items": nested(depth - 1)} if depth > 1 else {}


def chained(length, reference="#/$defs/{}"):
    links = {f"d{i}": {"$anchor": f"d{i}", "$ref": reference.format(f"d{i + 1}")} for i in range(length - 2)}
    return {"$ref": reference.format("d0"), "$defs": links | {f"d{length - 2}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"grammar": 'root ::= "a"', "regex": "a"}, ValueError, "only one of"),
        ({"grammar": b"root"}, TypeError, "grammar must be a str"),
        ({"grammar": ""}, llama.GrammarError, "empty"),
        ({"grammar": "root ::= a"}, llama.GrammarError, "line 1, column 10"),
        ({"grammar": '\nroot ::= "a"\0"b"'}, llama.GrammarError, "line 2, column 13 .*NUL"),
        ({"regex": "\ud800"}, llama.GrammarError, "surrogate"),
        ({"regex": "a("}, llama.GrammarError, "^the regex cannot be enforced: unclosed group$"),
        ({"regex": r"(a)\1"}, llama.GrammarError, "backreferences"),
        ({"regex": r"[^\s\S]"}, llama.GrammarError, "no token can continue"),
        ({"regex": "(" * 5000 + ")" * 5000}, llama.GrammarError, "nest"),
        ({"json_schema": 5}, TypeError, "not int"),
        ({"json_schema": list[int]}, TypeError, r"give pydantic.TypeAdapter\(list\[int\]\)"),
        ({"json_schema": Colour}, TypeError, r"give pydantic.TypeAdapter\(Colour\)"),
        ({"json_schema": Cat()}, TypeError, "not Cat: give the class"),
        ({"json_schema": "{"}, llama.GrammarError, "not valid JSON"),
        ({"json_schema": False}, llama.GrammarError, "no value satisfies"),
        ({"json_schema": {"const": {1}}}, llama.GrammarError, "set"),
        ({"json_schema": {"maximum": float("inf")}}, llama.GrammarError, "cannot be read"),
        ({"json_schema": nested(121)}, llama.GrammarError, "more than 120 deep"),
        ({"json_schema": chained(401)}, llama.GrammarError, "references lead more than 400"),
        ({"json_schema": chained(3000, "#{}")}, llama.GrammarError, "references lead more than 400"),
        ({"json_schema": {"properties": dict.fromkeys(range(2001), True)}}, llama.GrammarError, "#/properties .*2000"),
        ({"json_schema": {"required": list(map(str, range(2001)))}}, llama.GrammarError, "#/required .*2000"),
        ({"json_schema": {"allOf": [A] * 501}}, llama.GrammarError, "#/allOf .*more than 500"),
        ({"json_schema": {"allOf": [{"allOf": [A] * 30}] * 30}}, llama.GrammarError, "#/allOf .*more than 500"),
        ({"json_schema": {"allOf": [{"format": "date", "allOf": [{}]}] * 251}}, llama.GrammarError, "more than 500"),
        ({"json_schema": {"patternProperties": dict.fromkeys(range(101), True)}}, llama.GrammarError, "100 patterns"),
        ({"json_schema": {"pattern": "a?" * 5001}}, llama.GrammarError, "#/pattern .*5000 repetitions"),
        ({"json_schema": {"patternProperties": {"a?" * 5001: {}}}}, llama.GrammarError, "#/patternProperties .*5000"),
        ({"regex": "(a|)" * 5001}, llama.GrammarError, "5000 groups"),
        ({"regex": "a?" * 5001}, llama.GrammarError, "5000 repetitions"),
        ({"json_schema": {"title": "a" * 2**22}}, llama.GrammarError, "the limit is 4194304"),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, llama.GrammarError, "#/m.*Unsatisfiable"),
    ],
)
def test_mistakes_are_named(model, options, error, cause):
    with pytest.raises(error, match=cause):
        llama.Sampler(model, **options)


def test_a_schema_may_nest_up_to_the_limit(model):
    assert allows(model, nested(120), [[1]])
    assert allows(model, chained(400), None)
    assert allows(model, {"allOf": [{"type": "null"}] * 500}, None)


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": '"a{1000000000}'},
        {"regex": '"((a{1000}){1000}){1000}'},
        {"json_schema": {"type": "string", "pattern": "^a*$", "minLength": 10**9}},
    ],
)
def test_a_text_that_is_forced_for_ever_starts_at_once(model, constraint):
    sampler = llama.Sampler(model, temperature=0, **constraint)
    assert bytes(sampler.sample(np.zeros(N_VOCAB)) for _ in range(3)) == b'"aa'


def test_forced_text_is_cut_up_as_the_tokenizer_would(model):
    sampler = llama.Sampler(model, temperature=0, regex="xbaxx")
    assert [sampler.sample(np.zeros(N_VOCAB)) for _ in range(4)] == model.tokenize("xbaxx") != list(b"xbaxx")


@pytest.mark.parametrize("constraint", ONE_OF_EACH)
def test_a_sampler_can_be_corrected_cloned_and_reset(model, constraint):
    first = ord("1" if "json_schema" in constraint else "x")
    sampler = llama.Sampler(model, temperature=0, **constraint)
    sampler.accept(first)
    for wrong in ord("y"), END, CALL, UNUSED, 0xFF:
        with pytest.raises(llama.GrammarError, match=f"not allow token {wrong}"):
            sampler.accept(wrong)
    twin, logits = sampler.clone(), -np.arange(N_VOCAB)
    assert [twin.sample(logits) for _ in range(3)] == [ord("0"), END, END]
    assert takes(sampler, [ord("1"), OTHER_END])
    sampler.reset()
    assert sampler.sample(logits) == first


@pytest.mark.parametrize("constraint", ONE_OF_EACH)
def test_nothing_keeps_a_model_after_its_samplers(vocab_path, constraint):
    model = llama.Model(vocab_path, vocab_only=True)
    handle, sampler = weakref.ref(handle_of(model)), llama.Sampler(model, **constraint)
    model.close()
    assert sampler.sample(np.zeros(N_VOCAB)) in b"x1"
    sampler.close()
    gc.collect()
    assert handle() is None


def test_forced_text_gets_no_space_from_sentencepiece(tmp_path):
    with llama.Model(write_tiny_model(tmp_path / "spm.gguf", metadata=SENTENCEPIECE)) as model:
        assert babble(model, regex="a a▁é") == "a a▁é"
        with llama.Context(model, n_threads=1) as context:
            for constraint in {"regex": " a"}, {"grammar": 'root ::= " a"'}:
                sampler = llama.Sampler(model, **constraint)
                assert context.chat([{"role": "user", "content": "Hi"}], sampler).text == " a"


def test_lark_reads_control_tokens_by_id_and_others_by_their_text(model):
    stage = Constraint.from_lark(handle_of(model), f'start: /(?s:.*)/ <[{CALL}]> "</think>"').stage()
    assert takes(stage, [THINK, *b"<call>", CALL, THINK, END])
    assert not takes(stage, [*b"<call>", THINK, END])


def test_a_grammar_can_wait_for_a_marker(model):
    answer = Constraint.from_options(handle_of(model), grammar='root ::= before0\nbefore0 ::= "1" # the end')
    by_token = answer.after(CALL, spaces=2).stage()
    assert takes(by_token, [*b"2<call>", CALL, *b"\n\n1", END])
    assert not any(takes(by_token, tokens) for tokens in ([END], [CALL, *b"2"], [CALL, *b"\n\n\n"]))
    assert takes(answer.after(CALL, required=False).stage(), [*b"2", END])

    by_text = answer.after("aab>", spaces=1).stage()
    assert takes(by_text, [*b"ab>2aaab", PIECES.index(b">\n"), *b"1", END])
    assert not any(takes(by_text, [*b"aaab", last]) for last in (END, PIECES.index(b">x")))


@pytest.mark.parametrize(("marker", "tokens"), [(CALL, [CALL]), ("x", b"x")])
def test_a_grammar_that_waits_may_start_with_a_bom_and_end_in_an_empty_branch(model, marker, tokens):
    stage = Constraint.from_options(handle_of(model), grammar='\ufeffroot ::= "1" |').after(marker).stage()
    assert [takes(stage, [*tokens, *answer, END]) for answer in (b"1", b"", b"2")] == [True, True, False]
