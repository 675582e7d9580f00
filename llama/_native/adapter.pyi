from llama._native.model import ModelHandle

class AdapterHandle:
    model: ModelHandle
    def __init__(self, model: ModelHandle, path: bytes) -> None: ...
