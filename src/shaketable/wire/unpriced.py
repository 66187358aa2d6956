"""Request fields that would let a call cost more than its tokens at the listed rates."""

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

UNPRICED_FIELDS = frozenset(
    {
        # Another model, or a dearer way to serve this one.
        *("models", "route", "preset", "fallbacks", "service_tier", "speed", "prompt_cache_retention"),
        # Work that the provider does, and bills, by itself.
        *("plugins", "web_search_options", "search_parameters", "mcp_servers", "container"),
        *("context_management", "background"),
        # Input that the request doesn't hold.
        *("previous_response_id", "conversation", "prompt"),
        # Output that the limit doesn't bound.
        *("best_of", "prediction", "modalities", "audio"),
    }
)
