"""The body of a request."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from llama.chat.calls import ChatOptions
from llama.server.bodies import Body, Many
from llama.server.errors import ApiError
from llama.server.sampling import ResponseFormat, SamplingFields
from llama.server.thinking import thinking_options

Count = Annotated[int, Field(ge=0)]


def _as_blocks(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Text(Body):
    type: Literal["text"]
    text: str


Texts = Annotated[Many[Text], BeforeValidator(_as_blocks)]


class Source(Body):
    type: str
    data: str = ""
    content: Texts = Field(default_factory=list)


class Document(Body):
    type: Literal["document"]
    source: Source
    title: str | None = None
    context: str | None = None


class SearchResult(Body):
    type: Literal["search_result"]
    source: str
    title: str
    content: Texts


class Image(Body):
    type: Literal["image"]
    source: dict[str, Any]


class ToolReference(Body):
    type: Literal["tool_reference"]
    tool_name: str


Readable = Text | Document | SearchResult | Image | ToolReference


class Thought(Body):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""
    signature: str | None = None


class ToolUse(Body):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResult(Body):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[Many[Annotated[Readable, Field(discriminator="type")]], BeforeValidator(_as_blocks)] = Field(
        default_factory=list
    )
    is_error: bool | None = None


Block = Annotated[Readable | Thought | ToolUse | ToolResult, Field(discriminator="type")]


class Message(Body):
    role: Literal["user", "assistant", "system"]
    content: Annotated[Many[Block], BeforeValidator(_as_blocks)]


class Tool(Body):
    type: str | None = None
    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None

    def definition(self) -> dict[str, Any]:
        if self.type not in (None, "custom"):
            raise ApiError(400, f"tools: this server has no built-in tools, such as {self.type}")
        if self.input_schema is None:
            raise ApiError(400, f"tools: {self.name} has no input_schema")
        function = {"name": self.name, "description": self.description or "", "parameters": self.input_schema}
        return {"type": "function", "function": function | ({"strict": True} if self.strict else {})}


class ToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def for_chat(self) -> str | dict[str, Any]:
        if self.type != "tool":
            return "required" if self.type == "any" else self.type
        if self.name is None:
            raise ApiError(400, "tool_choice of the type tool needs a name")
        return {"type": "function", "function": {"name": self.name}}


class Thinking(Body):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count | None = None
    display: str | None = None


class OutputConfig(Body):
    effort: str | None = None
    format: ResponseFormat | None = None


class PromptFields(Body):
    model: str | None = None
    messages: Annotated[Many[Message], Field(min_length=1, examples=[[{"role": "user", "content": "Hello"}]])]
    system: Texts = Field(default_factory=list)
    tools: Many[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    mcp_servers: Many[Any] | None = None

    def chat_options(self, defaults: ChatOptions) -> ChatOptions:
        if self.mcp_servers:
            raise ApiError(400, "mcp_servers: this server connects to no address that a request gives")
        choice, effort = self.tool_choice or ToolChoice(), self.output_config.effort if self.output_config else None
        # Clients that did not ask for it take the first block for text.
        thinks = self.thinking.type in ("enabled", "adaptive") if self.thinking else defaults.get("thinking") or False
        return thinking_options(self.chat_template_kwargs, effort, by_default=thinks) | ChatOptions(
            tools=[tool.definition() for tool in self._loaded_tools()],
            tool_choice=choice.for_chat(),
            parallel_tool_calls=not choice.disable_parallel_tool_use,
            thinking_budget=self.thinking.budget_tokens if self.thinking else None,
        )

    def _loaded_tools(self) -> list[Tool]:
        """A deferred tool stays out of the prompt until the client's own search has referred to it."""
        results = (block for message in self.messages for block in message.content if isinstance(block, ToolResult))
        found = {part.tool_name for result in results for part in result.content if isinstance(part, ToolReference)}
        return [tool for tool in self.tools or () if not tool.defer_loading or tool.name in found]


class MessagesRequest(PromptFields, SamplingFields):
    max_tokens: Count
    stop_sequences: Many[str] | None = None
    stream: bool | None = None
    output_format: ResponseFormat | None = None
    """The earlier place of output_config.format."""

    @property
    def answer_schema(self) -> dict[str, Any] | bool | None:
        form = (self.output_config and self.output_config.format) or self.output_format
        if form is None:
            return None
        if form.type == "json_schema" and form.schema_ is None:
            raise ApiError(400, "output_config.format needs a schema")
        return form.to_schema()
