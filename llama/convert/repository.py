"""A set of model files, in a folder or on the Hub."""

import hashlib
from abc import ABC, abstractmethod
from pathlib import Path

from llama.convert.files import accessing, quote, read_json_object
from llama.convert.sentence_modules import MODULE_FILES, POOLING_FOLDER
from llama.errors import LlamaError, ModelFormatError, ModelNotFoundError, UnsupportedModelError

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "tekken.json",
    "rwkv_vocab_v20230424.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    *MODULE_FILES,
    *PROCESSOR_FILES,
)
TEMPLATE_FOLDER = "additional_chat_templates/"
WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"


class Repository(ABC):
    label: str  # for messages
    name: str  # the model's
    files: list[str]  # relative paths
    outage: LlamaError | None = None  # if set, why `files` has only those that were downloaded before

    @abstractmethod
    def fetch(self, file: str) -> Path:
        """Where one of the files is on this machine, once it is."""

    @abstractmethod
    def revision(self) -> str:
        """A hexadecimal string that changes whenever the checkpoint does."""

    def read_range(self, file: str, start: int, size: int) -> bytes:
        """Fewer bytes only at the file's end."""
        path = self.fetch(file)
        with accessing(path), path.open("rb") as opened:
            opened.seek(start)
            return opened.read(size)

    def has_checkpoint(self) -> bool:
        return "config.json" in self.files and bool(self._safetensors())

    def require_checkpoint(self) -> None:
        if self.has_checkpoint():
            return
        if "adapter_config.json" in self.files:
            raise UnsupportedModelError(
                f"'{self.label}' is an adapter, not a whole model: pass it as llama.Adapter or --lora"
            )
        if self._safetensors():
            raise ModelNotFoundError(f"'{self.label}' has safetensors files, but no config.json")
        if any(file.lower().endswith(".gguf") for file in self.files):
            raise ModelNotFoundError(f"'{self.label}' has no safetensors checkpoint, only GGUF files")
        if any(file.endswith((".bin", ".pt", ".pth")) for file in self.files):
            raise UnsupportedModelError(f"'{self.label}' has only PyTorch weights: save them as safetensors first")
        raise ModelNotFoundError(f"'{self.label}' holds no model: it has neither GGUF nor safetensors files")

    def settings_files(self) -> list[str]:
        """What a conversion reads, but for the weights."""
        wanted = SETTINGS_FILES if WEIGHTS in self.files else (*SETTINGS_FILES, WEIGHT_INDEX)
        return [file for file in self.files if file in wanted or _is_named_template(file)]

    def weight_files(self) -> list[str]:
        if WEIGHTS in self.files:
            return [WEIGHTS]
        if WEIGHT_INDEX not in self.files:
            return self._safetensors()
        weight_map = read_json_object(self.fetch(WEIGHT_INDEX)).get("weight_map")
        if not isinstance(weight_map, dict) or not all(isinstance(shard, str) for shard in weight_map.values()):
            raise ModelFormatError(f"the {WEIGHT_INDEX} of '{self.label}' has no weight_map from tensors to files")
        shards = sorted(set(weight_map.values()))
        # This also keeps an index from naming a file elsewhere.
        if absent := sorted(set(shards) - set(self.files)):
            raise ModelNotFoundError(f"'{self.label}' lacks {quote(absent[0])}, which its {WEIGHT_INDEX} names")
        return shards

    def checkpoint_files(self) -> list[str]:
        return self.settings_files() + self._safetensors()

    def _safetensors(self) -> list[str]:
        return [file for file in self.files if file.endswith(".safetensors") and "/" not in file]


def _is_named_template(file: str) -> bool:
    return file.startswith(TEMPLATE_FOLDER) and file.endswith(".jinja")


class Folder(Repository):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)
        self.name = _model_name(path.resolve())
        with accessing(path):
            found = [*path.iterdir(), *path.glob(f"{TEMPLATE_FOLDER}*"), *path.glob(f"{POOLING_FOLDER}/*")]
            # Hidden files include the "._" twins that macOS leaves beside copies.
            visible = [file for file in found if not file.name.startswith(".") and file.is_file()]
        self.files = sorted(file.relative_to(path).as_posix() for file in visible)

    def fetch(self, file: str) -> Path:
        return self.path / file

    def revision(self) -> str:
        with accessing(self.path):
            stats = {file: self.fetch(file).stat() for file in self.settings_files() + self.weight_files()}
        identity = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ino) for file, stat in stats.items()]
        return hashlib.sha256(ascii(identity).encode()).hexdigest()


def _model_name(folder: Path) -> str:
    # The Hub's cache has models--org--name/snapshots/revision.
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name
