"""The items of a conversation, as a request gives them. Every item that a response writes is one of these."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter

from llama.server.bodies import Body, Many
from llama.server.responses.tools import Tool


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    input_audio: dict[str, Any] | None = None
    file_id: str | None = None

    @property
    def words(self) -> str | None:
        return self.refusal if self.text is None else self.text


def _as_parts(content: object) -> object:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content or []


Content = Annotated[Many[Part], BeforeValidator(_as_parts)]


class Message(Body):
    type: Literal["message"]
    role: Literal["user", "assistant", "system", "developer"]
    content: Content


class Reasoning(Body):
    type: Literal["reasoning"]
    content: Content = Field(default_factory=list)
    summary: Content = Field(default_factory=list)


class FunctionCall(Body):
    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str
    status: str | None = None


class CustomCall(Body):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    input: str
    status: str | None = None


class CallOutput(Body):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Content


class McpFailure(Body):
    content: object = None
    message: str | None = None


class McpCall(Body):
    type: Literal["mcp_call"]
    id: str
    server_label: str
    name: str
    arguments: str
    approval_request_id: str | None = None
    output: str | None = None
    error: str | McpFailure | None = None
    status: str | None = None


class McpMedia(Body):
    """The images and audio in a call's result, which OpenAI's item has no place for. No response shows it."""

    type: Literal["mcp_call_media"] = "mcp_call_media"
    call_id: str
    urls: Many[str]


class ApprovalRequest(Body):
    type: Literal["mcp_approval_request"]
    id: str
    server_label: str
    name: str
    arguments: str


class ApprovalResponse(Body):
    type: Literal["mcp_approval_response"]
    approval_request_id: str
    approve: bool
    reason: str | None = None


class McpList(Body):
    type: Literal["mcp_list_tools"]
    server_label: str


class MoreTools(Body):
    type: Literal["additional_tools"]
    tools: Many[Tool]


class Reference(Body):
    type: Literal["item_reference"]
    id: str


def _with_type(item: object) -> object:
    if isinstance(item, dict) and item.get("type") is None:
        return item | {"type": "item_reference" if item.keys() - {"type"} == {"id"} else "message"}
    return item


Item = Annotated[
    Message
    | Reasoning
    | FunctionCall
    | CustomCall
    | CallOutput
    | McpCall
    | McpMedia
    | ApprovalRequest
    | ApprovalResponse
    | McpList
    | MoreTools
    | Reference,
    Field(discriminator="type"),
    BeforeValidator(_with_type),
]

ITEMS: TypeAdapter[list[Item]] = TypeAdapter(list[Item])
