"""Each API that a model may speak."""

from shaketable.core.dialect import Dialect
from shaketable.core.model import Api
from shaketable.wire.anthropic_messages import AnthropicMessages
from shaketable.wire.openai_chat import OpenAIChat
from shaketable.wire.openai_responses import OpenAIResponses

DIALECTS: dict[Api, Dialect] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": AnthropicMessages(),
}
