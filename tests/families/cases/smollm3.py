from families.case import SMALL, Case

CASES = {"smollm3": Case(SMALL | {"model_type": "smollm3", "num_hidden_layers": 4}, [{"no_rope_layers": [1] * 4}])}
