"""Each API that a model may speak."""

from shaketable.core.dialect import Dialect
from shaketable.core.model import Api
from shaketable.wire.openai_chat import OpenAIChat

DIALECTS: dict[Api, Dialect] = {"openai-chat": OpenAIChat()}
